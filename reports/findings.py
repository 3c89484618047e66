"""Hundreds of failing cases, grouped into the few faults behind them.

Failures are sorted by symptom, split where one collective shows two unrelated patterns, and joined across
collectives where one pattern explains both.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from reports import traits
from reports.frames import axes_frame
from reports.records import FAILING, CaseRecord
from reports.states import STATES
from reports.text import listing, natural, one_line, plural
from reports.traits import Conditions, Rows

_HARM = ("silent wrong answer", "broken rule", "crash", "hang", "error", "advisory")
_SILENT_TOPICS = ("values", "buffers", "gradients", "refusal")
# Beyond this many groups of one symptom there is no pattern to find, and comparing them all is quadratic.
_MAX_CANDIDATES = 50


@dataclass(frozen=True)
class Finding:
    #: `unexpected`, `known` or `advisory`.
    state: str
    harm: str
    #: Commonest first; empty for a crash, a hang or an error that broke no clause.
    clauses: list[str]
    ops: list[str]
    #: Smallest first.
    cases: list[CaseRecord]
    #: What these cases share and the passing ones lack; empty if nothing does.
    traits: str
    #: How many passing cases share it too.
    spared: int
    reason: str

    @property
    def smallest(self) -> CaseRecord:
        return self.cases[0]

    @property
    def title(self) -> str:
        return one_line(f"{self.harm} in {listing(self.ops, limit=6)}")

    @property
    def extent(self) -> str:
        if self.spared:
            return f"{len(self.cases):,} of {len(self.cases) + self.spared:,} such cases"
        return plural(len(self.cases), "case")


class _Symptom(NamedTuple):
    state: str
    verdict: str
    reason: str
    #: How a rank died or what it raised: two exceptions are two faults.
    sign: str
    clause: str


@dataclass(frozen=True)
class _Piece:
    """Failures of one collective that have one symptom and one pattern."""

    symptom: _Symptom
    rows: Rows
    passing: Rows
    conditions: Conditions
    #: The share of the cases that meet the conditions that fail.
    rate: float


def smallness(record: CaseRecord) -> tuple[bool, int, bool, int, int, int, str]:
    """A sort key. A search's find and an empty buffer come last: neither shows a reader much."""
    found = record.counterexample is not None
    return (
        found,
        record.steps,
        not record.bytes,
        record.world_size,
        record.bytes,
        len(record.case),
        record.case,
    )


def findings(records: Sequence[CaseRecord]) -> list[Finding]:
    """The findings among one column's records: unexpected ones first, then by harm and by extent."""
    buckets: dict[tuple[_Symptom, str], list[int]] = defaultdict(list)
    for row, record in enumerate(records):
        for symptom in _symptoms(record):
            buckets[symptom, record.op].append(row)
    if not buckets:
        return []
    space = traits.space_of(axes_frame(records))
    passes = _passes(records)
    pieces = []
    for (symptom, op), rows in buckets.items():
        passing = _comparable(passes.get(op, {}), symptom.clause)
        # Whoever wrote a known failure's reason has already said what the fault is.
        for part in [np.array(rows)] if symptom.reason else traits.separate(space, np.array(rows), passing):
            conditions = traits.shared(space, part, passing)
            pieces.append(_Piece(symptom, part, passing, conditions, _rate(space, conditions, part, passing)))
    found = [_finding(space, records, group) for group in _joined(space, pieces)]
    return sorted(found, key=lambda f: (list(STATES).index(f.state), _HARM.index(f.harm), -len(f.cases)))


def _symptoms(record: CaseRecord) -> Iterator[_Symptom]:
    if record.verdict in FAILING:
        state, reason = ("unexpected", "") if record.unexpected else ("known", record.reason)
        yield _Symptom(state, record.verdict, reason, "" if reason else _sign(record), record.clause or "")
    else:
        for clause in dict.fromkeys(record.advisories):
            yield _Symptom("unexpected" if record.required else "advisory", "advisory", "", "", clause)


def _sign(record: CaseRecord) -> str:
    if record.verdict == "crash":
        return min((rank.exit for rank in record.ranks if rank.outcome == "died"), default="")
    if record.verdict == "error":
        raised = (re.match(r"[A-Za-z_.]*", rank.detail) for rank in record.ranks if rank.outcome == "raised")
        return min((found[0] for found in raised if found), default="")
    return ""


def _family(clause: str) -> str:
    """A clause's topic. One stride bug breaks a values clause or a buffers clause, as the layout has it."""
    topic = clause.partition(".")[0]
    return "values" if topic == "buffers" else topic


# The rows that passed: by collective, then by the clause families they checked and the advisories they drew.
_Passes = dict[tuple[frozenset[str], frozenset[str]], list[int]]


def _passes(records: Sequence[CaseRecord]) -> dict[str, _Passes]:
    alike: dict[tuple[str, tuple[str, ...], tuple[str, ...]], list[int]] = defaultdict(list)
    for row, record in enumerate(records):
        if record.verdict == "pass":
            alike[record.op, tuple(record.checked), tuple(record.advisories)].append(row)
    passes: dict[str, _Passes] = defaultdict(lambda: defaultdict(list))
    for (op, checked, advisories), rows in alike.items():
        passes[op][frozenset(map(_family, checked)), frozenset(advisories)] += rows
    return passes


def _comparable(passes: _Passes, clause: str) -> Rows:
    """The passing cases that could have broken `clause`: one without gradients says nothing about them."""
    rows: list[int] = []
    for (families, advisories), each in passes.items():
        if clause not in advisories and (not clause or not families or _family(clause) in families):
            rows += each
    return np.array(rows, dtype=np.intp)


def _rate(space: traits.Space, conditions: Conditions, failing: Rows, passing: Rows) -> float:
    return len(failing) / (len(failing) + len(space.within(conditions, passing)))


def _joined(space: traits.Space, pieces: list[_Piece]) -> list[list[_Piece]]:
    kinds: dict[_Symptom, list[list[_Piece]]] = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: -len(piece.rows)):
        symptom = piece.symptom
        spans_clauses = symptom.verdict != "advisory" and (
            symptom.reason or _family(symptom.clause) == "values"
        )
        groups = kinds[symptom._replace(clause=_family(symptom.clause)) if spans_clauses else symptom]
        home = next((g for g in groups[:_MAX_CANDIDATES] if _same_fault(space, g[0], piece)), None)
        if home is None:
            groups.append([piece])
        else:
            home.append(piece)
    return [group for groups in kinds.values() for group in groups]


def _same_fault(space: traits.Space, first: _Piece, other: _Piece) -> bool:
    if first.symptom.reason:
        return True
    if all(traits.is_about_contiguity(space, piece.conditions) for piece in (first, other)):
        return True
    if not first.conditions and first.symptom.clause != other.symptom.clause:
        return False
    fits = len(space.within(first.conditions, other.rows)) == len(other.rows)
    return fits and _rate(space, first.conditions, other.rows, other.passing) >= 0.6 * other.rate


def _finding(space: traits.Space, records: Sequence[CaseRecord], group: list[_Piece]) -> Finding:
    rows = np.concatenate([piece.rows for piece in group])
    passing = np.unique(np.concatenate([piece.passing for piece in group]))
    cases = sorted((records[row] for row in rows.tolist()), key=smallness)
    clauses: Counter[str] = Counter()
    for piece in group:
        clauses[piece.symptom.clause] += len(piece.rows)
    symptom = group[0].symptom
    harm = symptom.verdict
    if harm == "fail":
        silent = _family(symptom.clause) in _SILENT_TOPICS or any(case.mismatches for case in cases)
        harm = "silent wrong answer" if silent else "broken rule"
    description, spared = traits.describe(space, rows, passing)
    return Finding(
        state=symptom.state,
        harm=harm,
        clauses=[clause for clause, _ in clauses.most_common() if clause],
        ops=sorted({case.op for case in cases}, key=natural),
        cases=cases,
        traits=description,
        spared=spared,
        reason=symptom.reason,
    )
