"""A case as a program that needs only torch and the library, for a bug report.

The library's side of it comes from `Adapter.script`: the source text of each call.
"""

import re
import textwrap
from pathlib import Path

from conformance.errors import UsageError
from conformance.options import Options
from conformance.pool.target import Target
from conformance.replay.script.calls import CallWriter
from conformance.replay.script.frame import FRAME
from conformance.replay.script.writer import Writer
from conformance.spec.apis import APIS
from conformance.spec.axes import CALL_AXES, Call
from conformance.spec.case import Case, FreeGroup, MakeGroup, Pause, Query, Step, Sync, Wait
from reports.records import CaseRecord


def _can_write(call: Call) -> bool:
    plain = all(axis.scripted or getattr(call, axis.name) == axis.default for axis in CALL_AXES)
    return plain and not call.thread and APIS[call.api].has_tensors


def _step(writer: Writer, index: int, step: Step) -> list[str]:
    everyone = tuple(range(writer.case.world_size))
    match step:
        case Call() if _can_write(step):
            return CallWriter(writer, index, step).lines()
        case Wait() if step.handle in writer.pending:
            called, ranks, checks = writer.pending.pop(step.handle)
            return writer.only(ranks, [*writer.waiting(called), *checks])
        case Wait():
            return []
        case Pause():
            return writer.only((step.rank,), [f"time.sleep({step.seconds})"]) if step.seconds else []
        case MakeGroup():
            made = writer.text("new_group", ranks=list(step.ranks), members_only=step.members_only)
            return writer.only(step.ranks if step.members_only else everyone, [f"group{step.group} = {made}"])
        case FreeGroup():
            return [writer.text("free_group", group=f"group{step.group}")]
        case Query():
            told = writer.text("rank", group=f"group{step.group}")
            members = writer.members(step.group)
            return writer.only(
                members, [f'check("rank", torch.tensor({told}), torch.tensor({members}.index(rank)))']
            )
        case Sync():
            return ["meet.wait()"]
    raise UsageError(
        f"--script covers calls on tensors, handles and groups; step {index} of this case is none"
    )


def write_script(path: Path, case: Case, record: CaseRecord, target: Target, options: Options) -> None:
    writer = Writer(case, record.seed, target)
    body = writer.text("connect").splitlines()
    for index, step in enumerate(case.steps):
        body += _step(writer, index, step)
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
        device=exclusive.format(case.device),
        body=textwrap.indent("\n".join(body), "    "),
    )
    path.write_text(source, encoding="utf-8")
