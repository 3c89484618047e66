"""Cases with a symptom, grouped by the pattern that explains them.

Cases are sorted by symptom, split where one collective shows two unrelated patterns, and joined across
collectives where one pattern explains both.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from reports.analysis import traits
from reports.analysis.axes import NON_CONTIGUOUS, call_of, ordered
from reports.analysis.frames import axes_frame
from reports.analysis.patterns import Pattern, pattern_of
from reports.analysis.traits import Conditions, Rows
from reports.records import FAILING, CaseRecord
from reports.text import listing, one_line, plural

# Beyond this many groups of one symptom there is no pattern to find, and comparing them all is quadratic.
_MAX_CANDIDATES = 50
# A pattern covers another collective if it predicts failures there nearly as well as that one's own.
_NEARLY = 0.6
# But not if they are far rarer there than where the pattern was found.
_FAR_RARER = 0.1
_MOST = 0.8
_SMALL_BYTES = 512


class Symptom(NamedTuple):
    #: Cases of different kinds are never grouped.
    kind: tuple[str, ...]
    clause: str
    #: Why the failure is known. Whoever wrote it has already said what the fault is.
    reason: str = ""
    #: True where the kind alone names one fault, as an advisory's narrow clause does.
    indivisible: bool = False


@dataclass(frozen=True)
class Group:
    symptom: Symptom
    #: Commonest first; empty for a crash, a hang or an error that broke no clause.
    clauses: list[str]
    #: Smallest first.
    cases: list[CaseRecord]
    #: What these cases share and the controls lack.
    pattern: Pattern

    @property
    def smallest(self) -> CaseRecord:
        return self.cases[0]

    @cached_property
    def ops(self) -> str:
        return one_line(listing(ordered("op", map(call_of, self.cases)), limit=6))

    @property
    def extent(self) -> str:
        if self.pattern.spared:
            return f"{len(self.cases):,} of {len(self.cases) + self.pattern.spared:,} similar cases"
        return plural(len(self.cases), "case")

    @property
    def scope(self) -> str:
        """`40 of 52 similar cases, with dtype uint8, in both world sizes tried`."""
        spread = self.pattern.spread and f"in {self.pattern.spread}"
        return ", ".join(filter(None, [self.extent, self.pattern.when, spread]))


@dataclass(frozen=True)
class _Piece:
    """Cases of one collective that have one symptom and one pattern."""

    symptom: Symptom
    rows: Rows
    controls: Rows
    conditions: Conditions


# Rows of one collective, by the clause families that they checked and the advisories that they drew.
_Controls = dict[tuple[frozenset[str], frozenset[str]], list[int]]


def group(
    records: Sequence[CaseRecord], affected: Mapping[Symptom, list[int]], unaffected: Sequence[int]
) -> list[Group]:
    """Group the `affected` positions of `records`, using the `unaffected` ones as controls. Largest first."""
    if not affected:
        return []
    space = traits.space_of(axes_frame(records))
    controls = _controls(records, unaffected)
    calls = list(map(call_of, records))
    pieces = []
    for symptom, rows in affected.items():
        by_op: dict[str, list[int]] = defaultdict(list)
        for row in rows:
            by_op[calls[row]].append(row)
        for op, own in by_op.items():
            others = _comparable(controls[op], symptom.clause)
            parts = (
                [np.array(own)]
                if symptom.reason or symptom.indivisible
                else traits.separate(space, np.array(own), others)
            )
            pieces += [_Piece(symptom, part, others, traits.shared(space, part, others)) for part in parts]
    failures: dict[str, list[int]] = defaultdict(list)
    for row, record in enumerate(records):
        if record.verdict in FAILING:
            failures[calls[row]].append(row)
    groups = [_group(space, records, joined, failures) for joined in _joined(space, pieces)]
    return sorted(groups, key=lambda each: -len(each.cases))


def family(clause: str) -> str:
    """A clause's topic. One stride bug breaks a values clause or a buffers clause, as the layout has it."""
    topic = clause.partition(".")[0]
    return "values" if topic == "buffers" else topic


def smallness(record: CaseRecord) -> tuple[object, ...]:
    # A search's find and an empty buffer come last: neither shows a reader much.
    found, name = record.counterexample is not None, record.case
    size = record.steps, not record.bytes, record.world_size, max(record.bytes, _SMALL_BYTES)
    # An id spells out each axis that is not at its default, so the one with fewest parts is the plainest.
    return found, *size, name.count("-"), record.bytes, len(name), name


def _controls(records: Sequence[CaseRecord], unaffected: Sequence[int]) -> dict[str, _Controls]:
    alike: dict[tuple[str, tuple[str, ...], tuple[str, ...]], list[int]] = defaultdict(list)
    for row in unaffected:
        alike[call_of(records[row]), tuple(records[row].checked), tuple(records[row].advisories)].append(row)
    controls: dict[str, _Controls] = defaultdict(lambda: defaultdict(list))
    for (op, checked, advisories), rows in alike.items():
        controls[op][frozenset(map(family, checked)), frozenset(advisories)] += rows
    return controls


def _comparable(controls: _Controls, clause: str) -> Rows:
    """The controls that could have broken `clause`: a case without gradients says nothing about them."""
    clean = [
        (families, rows) for (families, advisories), rows in controls.items() if clause not in advisories
    ]
    relevant = [rows for families, rows in clean if family(clause) in families]
    # Any call can be refused, though no pass lists that among its checks.
    if not relevant or family(clause) == "refusal":
        relevant = [rows for _, rows in clean]
    return np.fromiter(chain.from_iterable(relevant), dtype=np.intp)


def _joined(space: traits.Space, pieces: list[_Piece]) -> list[list[_Piece]]:
    kinds: dict[Symptom, list[list[_Piece]]] = defaultdict(list)
    # The best explained go first, since the others are measured against them.
    for piece in sorted(pieces, key=lambda piece: -len(piece.rows) * _rate(space, piece.conditions, piece)):
        symptom = piece.symptom
        spans_clauses = symptom.reason or family(symptom.clause) == "values"
        groups = kinds[symptom._replace(clause=family(symptom.clause)) if spans_clauses else symptom]
        home = next((each for each in groups[:_MAX_CANDIDATES] if _same_fault(space, each[0], piece)), None)
        if home is None:
            groups.append([piece])
        else:
            home.append(piece)
    return [each for groups in kinds.values() for each in groups]


def _same_fault(space: traits.Space, first: _Piece, other: _Piece) -> bool:
    if first.symptom.reason or first.symptom.indivisible:
        return True
    strided = traits.strided_axis(space, first.conditions)
    if strided and NON_CONTIGUOUS.issuperset(space.named(strided, space.count(strided, other.rows) > 0)):
        return True
    same_clause = first.symptom.clause == other.symptom.clause
    if not first.conditions and not same_clause:
        return False
    # Collectives share their reduction kernels, whatever else narrows the fault down in each.
    if same_clause and all(_agree_on(axis, first, other) for axis in ("dtype", "operator")):
        return True
    if len(space.within(first.conditions, other.rows)) < len(other.rows):
        return False
    predicted = _rate(space, first.conditions, other)
    own, usual = _rate(space, other.conditions, other), _rate(space, first.conditions, first)
    return predicted >= _NEARLY * own and predicted >= _FAR_RARER * usual


def _agree_on(axis: str, first: _Piece, other: _Piece) -> bool:
    both = axis in first.conditions and axis in other.conditions
    return both and np.array_equal(first.conditions[axis], other.conditions[axis])


def _rate(space: traits.Space, conditions: Conditions, piece: _Piece) -> float:
    """How many of the cases that meet `conditions` in a piece's collective have its symptom."""
    return len(piece.rows) / (len(piece.rows) + len(space.within(conditions, piece.controls)))


def _group(
    space: traits.Space,
    records: Sequence[CaseRecord],
    pieces: list[_Piece],
    failures: Mapping[str, list[int]],
) -> Group:
    rows, _ = _pooled(pieces)
    clauses: Counter[str] = Counter()
    for piece in pieces:
        clauses[piece.symptom.clause] += len(piece.rows)
    cases = sorted((records[row] for row in rows.tolist()), key=smallness)
    named = [clause for clause, _ in clauses.most_common() if clause]
    if all(case.verdict == "unsupported" and pieces[0].symptom.clause in case.advisories for case in cases):
        # The controls are passes, so all that they could explain is why these calls were refused.
        return Group(pieces[0].symptom, named, cases, Pattern())
    failed = np.array([row for op in set(map(call_of, cases)) for row in failures[op]], dtype=np.intp)
    return Group(pieces[0].symptom, named, cases, _pattern(space, pieces, failed))


def _pooled(pieces: list[_Piece]) -> tuple[Rows, Rows]:
    rows, controls = zip(*((piece.rows, piece.controls) for piece in pieces), strict=True)
    return np.unique(np.concatenate(rows)), np.unique(np.concatenate(controls))


def _pattern(space: traits.Space, pieces: list[_Piece], failed: Rows) -> Pattern:
    """What the cases share; or what most share, if that says far more."""
    rows, controls = _pooled(pieces)
    pattern = pattern_of(space, rows, controls, failed)
    if pattern.spared > len(rows):
        main: list[_Piece] = []
        for piece in sorted(pieces, key=lambda piece: -len(piece.rows)):
            if sum(len(each.rows) for each in main) < _MOST * len(rows):
                main.append(piece)
        most, theirs = _pooled(main)
        narrower = pattern_of(space, most, theirs, failed) if len(main) < len(pieces) else pattern
        if narrower.when and narrower.spared <= len(most):
            return Pattern(when=f"mostly {narrower.when}", theme=f"mostly {narrower.theme}")
    return pattern
