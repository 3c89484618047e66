"""A case as a program that needs only torch and the library, for a bug report.

The library's side of it comes from `Adapter.script`: the source text of each call.
"""

import re
import textwrap
from pathlib import Path

from conformance.errors import UsageError as UsageError
from conformance.options import Options
from conformance.pool.target import Target
from conformance.replay.script.calls import CallWriter as CallWriter
from conformance.replay.script.frame import FRAME
from conformance.replay.script.steps import StepWriter
from conformance.replay.script.writer import Writer
from conformance.spec.apis import APIS as APIS
from conformance.spec.axes import CALL_AXES as CALL_AXES
from conformance.spec.axes import Call as Call
from conformance.spec.case import Case
from conformance.spec.case import FreeGroup as FreeGroup
from conformance.spec.case import MakeGroup as MakeGroup
from conformance.spec.case import Pause as Pause
from conformance.spec.case import Query as Query
from conformance.spec.case import Step as Step
from conformance.spec.case import Sync as Sync
from conformance.spec.case import Wait as Wait
from reports.records import CaseRecord


def write_script(path: Path, case: Case, record: CaseRecord, target: Target, options: Options) -> None:
    writer = Writer(case, record.seed, target)
    body = StepWriter(writer).lines()
    library = target.description.library
    about = [
        f"{case.id} on {library.name} {library.version}: {record.verdict}",
        *record.message.splitlines()[:2],
    ]
    about.append("It prints what is wrong, and exits non-zero, for as long as the fault exists.")
    preloads = [
        f"import runpy; runpy.run_path({name!r})" if name.endswith(".py") else f"import {name}"
        for name in options.preload
    ]
    exclusive = "torch.device({!r}, index)" if target.capabilities.exclusive_devices else "torch.device({!r})"
    source = FRAME.format(
        # A backend's message must stay a comment, whatever line breaks and encoding declarations it has.
        header="\n".join(f"# {re.sub('[^ -~]|(?<=coding)[:=]', ' ', line)}" for line in about),
        imports="\n".join([writer.text("imports"), *preloads]),
        world=case.world_size,
        timeout=10 if case.disruptive else 100,
        device=exclusive.format(case.device),
        body=textwrap.indent("\n".join(body), "    "),
    )
    path.write_text(source, encoding="utf-8")
