"""The data that the page's script reads: an index of every result, and evidence in chunks.

Both are gzipped JSON in base64. That keeps a large page small, lets the browser unpack only the evidence
that a reader opens, and leaves no character that could end a script element.
"""

import base64
import gzip
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from reports.analysis.axes import scenario_of
from reports.analysis.frames import axes_frame
from reports.analysis.history import Point, repeats_summary
from reports.analysis.model import Assessment, Report
from reports.analysis.timings import Spread, Untimed, detection, recovery
from reports.analysis.vocabulary import phrase, word
from reports.reading.columns import Column
from reports.records import CaseRecord
from reports.states import STATES, broken_clauses, gravity, is_failure, state_of

#: The data of a page stays within this many bytes for each 100,000 results, by leaving out evidence.
BUDGET = 7_000_000
#: How many findings, flaky cases or regressed cases a list spells out.
MAX_LISTED = 200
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
    "diagnoses": [],
}

_T = TypeVar("_T", bound=Hashable)


@dataclass(frozen=True)
class Payload:
    index: str
    chunks: list[str]
    #: How many results have their evidence only in the results file.
    omitted: int


def payload(report: Report, timed: Sequence[Spread]) -> Payload:
    """`timed` are the rows of the timing plots, which the page links to by their place."""
    position = {case: row for row, case in enumerate(report.cases)}
    records = list(report.cases.values())
    frame = axes_frame(records)
    axes = {
        name: {"values": list(frame[name].cat.categories), "codes": frame[name].cat.codes.tolist()}
        for name in frame.columns
    }
    axes |= {
        "scenario": _coded(map(scenario_of, records)),
        "topic": _coded(record.topic for record in records),
    }
    compared = {column.title for column in report.compared}
    index = {
        "states": [{"name": name, **vars(state)} for name, state in STATES.items()],
        "cases": list(report.cases),
        "axes": [
            {"name": name, "words": [word(name, value) for value in axis["values"]], **axis}
            for name, axis in axes.items()
        ],
        "scenarios": list(report.scenarios.items()),
        "ordinary": [int(case in report.ordinary) for case in report.cases],
        "timed": [
            (f"timed with {phrase('fault', [row.fault])}", [position[record.case] for record in row.cases])
            for row in timed
        ],
        "columns": [
            _column(each, position)
            | {
                "compared": each.column.title in compared,
                "prefix": report.prefixes.get(each.column.title, ""),
            }
            for each in report.assessments
        ],
    }
    packed = _pack(msgspec.json.encode(index))
    results = sum(len(column.cases) for column in report.columns)
    chunks, places, omitted = _evidence(
        report, position, int(BUDGET * max(1, results / 100_000)) - len(packed)
    )
    # Which chunk holds which result is known only now, so it travels as a first chunk of its own.
    return Payload(packed, [_pack(msgspec.json.encode(places)), *chunks], omitted)


def _column(assessment: Assessment, position: dict[str, int]) -> dict[str, Any]:
    column = assessment.column
    records = [column.cases.get(case) for case in position]
    nights = {case: number for number, night in enumerate(column.nights[1:], 1) for case in night.cases}
    return {
        "title": column.title,
        "profile": column.profile,
        "soak": column.build.soak,
        "lacks": any(assessment.counts[name] for name in ("unsupported", "skipped", "absent")),
        "wrong": assessment.conclusion.wrong if assessment.conclusion.is_wrong else "",
        "nights": {
            "values": [night.when for night in column.nights],
            "codes": [nights.get(case, 0) for case in position] if nights else [],
        },
        "outcomes": _coded(map(_outcome, records)),
        "messages": _coded(r.message.partition("\n")[0][:_SEARCHED_CHARACTERS] if r else "" for r in records),
        "milliseconds": [round(min(max(r.seconds, 0), 1e9) * 1000) if r else 0 for r in records],
        "findings": [
            {"title": finding.title, "rows": sorted(position[r.case] for r in finding.cases)}
            for finding in assessment.findings
        ],
    }


def _outcome(record: CaseRecord | None) -> tuple[Hashable, ...]:
    """State, verdict, broken clauses, advisories, checked clauses, a known failure's reason, `unexpected`."""
    if record is None:
        return "absent", "", (), (), (), "", False
    broken = broken_clauses(record)
    return (
        state_of(record),
        record.verdict,
        broken,
        tuple(record.advisories),
        tuple(record.checked),
        record.reason,
        record.unexpected,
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


def _earlier(report: Report) -> Iterator[tuple[Point, str]]:
    """The results that the history links to and a later run has replaced, each as its night and its case."""
    linked = [(each.failed_in, each.case) for a in report.assessments for each in a.unsteady[:MAX_LISTED]]
    for points in report.trends.values():
        linked += [
            (point, case)
            for point in points
            if point.column.build.soak
            for case, record in point.night.cases.items()
            if is_failure(record)
        ]
        linked += [
            (point, new.case) for point in points[::-1] for _, new in (point.regressed or [])[:MAX_LISTED]
        ]
    for point, case in {(id(point), case): (point, case) for point, case in linked}.values():
        if point.night.cases[case] is not point.column.cases[case]:
            yield point, case


def _wanted(report: Report) -> list[tuple[int, int, CaseRecord, Point | None]]:
    """The results that have evidence, the most needed first: each with its column, and its night if earlier."""
    wanted: list[tuple[int, int, CaseRecord, Point | None]] = []
    for number, assessment in enumerate(report.assessments):
        column = assessment.column
        smallest = {finding.smallest.case for finding in assessment.findings}
        wanted += [
            (-2 if case in smallest else gravity(record), number, record, None)
            for case, record in column.cases.items()
            if _has_evidence(record) or case in column.repeats
        ]
    numbers = {column.build: number for number, column in enumerate(report.columns)}
    wanted += [
        (-1, numbers[point.column.build], point.night.cases[case], point) for point, case in _earlier(report)
    ]
    return sorted(wanted, key=lambda item: item[0])


def _item(column: Column, record: CaseRecord, earlier: Point | None) -> bytes:
    """A record, the summary of its repeats, and for an earlier one its run and its outcome."""
    shown = msgspec.structs.replace(record, replay=column.replay(record), **_IN_THE_INDEX)
    if record.recovery_seconds is not None and isinstance(recovery(record), Untimed):
        shown.recovery_seconds = None
    if record.detection_seconds is not None and isinstance(detection(record), Untimed):
        shown.detection_seconds = None
    if earlier:
        return msgspec.json.encode((shown, "", earlier.night.when, _outcome(record)))
    return msgspec.json.encode((shown, repeats_summary(column, [record])))


def _evidence(report: Report, position: dict[str, int], budget: int) -> tuple[list[str], list[Any], int]:
    """The chunks, the (column, row) pairs that each holds, and how many results did not fit."""
    wanted, columns = _wanted(report), report.columns
    chunks: list[str] = []
    places: list[list[tuple[int, int]]] = []
    done = 0
    while done < len(wanted):
        items: list[bytes] = []
        held: list[tuple[int, int]] = []
        size = 0
        for _, number, record, earlier in wanted[done : done + _CHUNK_RECORDS]:
            items.append(_item(columns[number], record, earlier))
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
