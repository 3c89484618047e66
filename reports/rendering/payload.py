"""The data that the page's script reads: an index of every result, and evidence in chunks.

Both are gzipped JSON in base64. That keeps a large page small, lets the browser unpack only the evidence
that a reader opens, and leaves no character that could end a script element.
"""

import base64
import gzip
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from reports.analysis.axes import is_ordinary
from reports.analysis.frames import axes_frame
from reports.analysis.history import repeats_summary
from reports.analysis.model import Assessment, Report
from reports.records import CaseRecord
from reports.states import STATES, broken_clauses, gravity, state_of

#: The data of a page stays within this many bytes for each 100,000 results, by leaving out evidence.
BUDGET = 7_000_000
_CHUNK_RECORDS = 200
_CHUNK_BYTES = 1_000_000
_SEARCHED_CHARACTERS = 160

_IN_THE_INDEX: dict[str, Any] = {
    "axes": {},
    "checked": [],
    "broken": [],
    "reason": "",
    "topic": "",
    "pool": "",
}

_T = TypeVar("_T", bound=Hashable)


@dataclass(frozen=True)
class Payload:
    index: str
    chunks: list[str]
    #: How many results have their evidence only in the results file.
    omitted: int


def payload(report: Report) -> Payload:
    position = {case: row for row, case in enumerate(report.cases)}
    records = list(report.cases.values())
    axes = axes_frame(records)
    index = {
        "states": [{"name": name, **vars(state)} for name, state in STATES.items()],
        "cases": list(report.cases),
        "axes": [
            {"name": name, "values": list(axes[name].cat.categories), "codes": axes[name].cat.codes.tolist()}
            for name in axes.columns
        ],
        "topics": _coded(record.topic for record in records),
        "ordinary": [int(is_ordinary(record)) for record in records],
        "columns": [_column(assessment, position) for assessment in report.assessments],
    }
    packed = _pack(msgspec.json.encode(index))
    results = sum(len(column.cases) for column in report.columns)
    chunks, places, omitted = _evidence(
        report, position, int(BUDGET * max(1, results / 100_000)) - len(packed)
    )
    # Which chunk holds which result is known only now, so it travels as a first chunk of its own.
    return Payload(packed, [_pack(msgspec.json.encode(places)), *chunks], omitted)


def _column(assessment: Assessment, position: dict[str, int]) -> dict[str, Any]:
    records = [assessment.column.cases.get(case) for case in position]
    return {
        "title": assessment.column.title,
        "outcomes": _coded(map(_outcome, records)),
        "messages": _coded(r.message.partition("\n")[0][:_SEARCHED_CHARACTERS] if r else "" for r in records),
        "milliseconds": [round(min(max(r.seconds, 0), 1e9) * 1000) if r else 0 for r in records],
        "findings": [sorted(position[r.case] for r in finding.cases) for finding in assessment.findings],
    }


def _outcome(record: CaseRecord | None) -> tuple[Hashable, ...]:
    """State, verdict, broken clauses, advisories, checked clauses and the reason for a known failure."""
    if record is None:
        return "absent", "", (), (), (), ""
    broken = broken_clauses(record)
    return (
        state_of(record),
        record.verdict,
        broken,
        tuple(record.advisories),
        tuple(record.checked),
        record.reason,
    )


def _coded(items: Iterable[_T]) -> dict[str, Any]:
    values: dict[_T, int] = {}
    codes = [values.setdefault(item, len(values)) for item in items]
    return {"values": list(values), "codes": codes}


def _has_evidence(record: CaseRecord) -> bool:
    timed = record.detection_seconds is not None or record.recovery_seconds is not None
    return (
        state_of(record) != "pass"
        or timed
        or bool(record.message or record.note or record.timeline or record.ranks)
    )


def _evidence(report: Report, position: dict[str, int], budget: int) -> tuple[list[str], list[Any], int]:
    """The chunks, the (column, row) pairs that each holds, and how many results did not fit."""
    wanted = []
    for number, assessment in enumerate(report.assessments):
        column = assessment.column
        smallest = {finding.smallest.case for finding in assessment.findings}
        wanted += [
            (-1 if case in smallest else gravity(record), number, record)
            for case, record in column.cases.items()
            if _has_evidence(record) or case in column.repeats
        ]
    wanted.sort(key=lambda item: item[0])
    columns = report.columns
    chunks: list[str] = []
    places: list[list[tuple[int, int]]] = []
    done = 0
    while done < len(wanted):
        items: list[bytes] = []
        held: list[tuple[int, int]] = []
        size = 0
        for _, number, record in wanted[done : done + _CHUNK_RECORDS]:
            replay, repeats = columns[number].replay(record), repeats_summary(columns[number], [record])
            shown = msgspec.structs.replace(record, replay=replay, **_IN_THE_INDEX)
            items.append(msgspec.json.encode((shown, repeats)))
            held.append((number, position[record.case]))
            if (size := size + len(items[-1])) > _CHUNK_BYTES:
                break
        chunk = _pack(b"[" + b",".join(items) + b"]")
        budget -= len(chunk) + 4 * len(held)
        if budget < 0:
            break
        chunks.append(chunk)
        places.append(held)
        done += len(held)
    return chunks, places, len(wanted) - done


def _pack(data: bytes) -> str:
    return base64.b64encode(gzip.compress(data, compresslevel=3, mtime=0)).decode("ascii")
