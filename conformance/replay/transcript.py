"""A case and its record, as text for a terminal."""

from collections.abc import Iterator
from textwrap import indent

from msgspec.structs import fields

from conformance.record.case_record import headline
from conformance.spec.case import Case
from conformance.spec.clauses import CLAUSES
from reports.records import CaseRecord
from reports.text import printable


def _steps(case: Case) -> Iterator[str]:
    for index, step in enumerate(case.steps[:60]):
        default = {field.name: field.default for field in fields(step)}
        shown = [
            f"{name}={getattr(step, name)!r}" for name in default if getattr(step, name) != default[name]
        ]
        yield f"  {index}: {type(step).__name__}({', '.join(shown)})"
    if len(case.steps) > 60:
        yield f"  and {len(case.steps) - 60} more"


def transcript(case: Case, record: CaseRecord) -> str:
    lines = [f"{case.world_size} ranks on {case.device}, seed {record.seed}:", *_steps(case), ""]
    for each in record.mismatches:
        lines.append(f"rank {each.rank} {each.where}: expected {each.expected}, actual {each.actual}")
    for event in record.timeline:
        who = "store" if event.rank is None else f"rank {event.rank}"
        lines.append(f"{event.start:8.3f} to {event.end:8.3f} s  {who}: {event.what} ({event.outcome})")
    for rank in record.ranks:
        lines.append(f"rank {rank.rank} on {rank.host}: {rank.outcome} {rank.exit}".rstrip())
        lines += [indent(text.rstrip(), "    ") for text in (rank.detail, rank.output, rank.stack) if text]
    lines += [f"{clause}: {CLAUSES[clause].rule}" for clause in (*record.broken, *record.advisories)]
    return printable("\n".join([*lines, ""])) + "\n" + headline(record)
