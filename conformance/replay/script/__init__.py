"""A case as a program that needs only torch and the library, for a bug report.

The library's side of it comes from `Adapter.script`: the source text of each call.
"""

import re
import textwrap
from pathlib import Path

from conformance.errors import UsageError as UsageError
from conformance.options import Options
from conformance.pool.target import Target
from conformance.record.replay_command import absolute_spec
from conformance.replay.script import through_adapter
from conformance.replay.script.calls import CallWriter as CallWriter
from conformance.replay.script.frame import FORKED_START, FRAME
from conformance.replay.script.steps import StepWriter
from conformance.replay.script.writer import NoSourceText, Writer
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


def write_script(path: Path, case: Case, record: CaseRecord, target: Target, options: Options) -> str:
    """Returns a notice if the script needs more than the library."""
    try:
        writer, start, notice = Writer(case, record.seed, target, target.description.script), FORKED_START, ""
        body = StepWriter(writer).lines()
    except NoSourceText:
        writer = Writer(case, record.seed, target, through_adapter.source_text(absolute_spec(target.spec)))
        body, start, notice = StepWriter(writer).lines(), through_adapter.START, through_adapter.NOTICE
    library = target.description.library
    about = [
        f"{case.id} on {library.name} {library.version}: {record.verdict}"
        + "".join(f", advisory {clause}" for clause in record.advisories),
        *record.message.splitlines()[:2],
    ]
    about.append("It prints what is wrong, and exits non-zero, for as long as the fault exists.")
    about += [notice] if notice else []
    settings = [f"os.environ[{name!r}] = {value!r}" for name, value in library.settings.items()]
    preloads = [
        f"import runpy; runpy.run_path({name!r})" if name.endswith(".py") else f"import {name}"
        for name in options.preload
    ]
    exclusive = "torch.device({!r}, index)" if target.capabilities.exclusive_devices else "torch.device({!r})"
    source = FRAME.format(
        # A backend's message must stay a comment, whatever line breaks and encoding declarations it has.
        header="\n".join(f"# {re.sub('[^ -~]|(?<=coding)[:=]', ' ', line)}" for line in about),
        imports="\n".join([*settings, *preloads, writer.text("imports"), writer.definitions]),
        start=start,
        world=case.world_size,
        timeout=10 if case.disruptive else 100,
        device=exclusive.format(case.device),
        body=textwrap.indent("\n".join(body), "    "),
    )
    path.write_text(source, encoding="utf-8")
    return notice
