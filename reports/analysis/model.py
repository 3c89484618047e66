"""What every rendering shows, worked out once from the runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reports.analysis.findings import Finding, findings
from reports.analysis.frames import Matrix, matrix
from reports.analysis.history import Unsteady, unsteady
from reports.analysis.notices import Notice, is_whole, notices
from reports.reading.columns import Column, merge
from reports.reading.files import Run
from reports.records import CaseRecord
from reports.states import STATES, state_of


@dataclass(frozen=True)
class Assessment:
    column: Column
    counts: Counter[str]
    findings: list[Finding]
    unsteady: list[Unsteady]
    partial: bool


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]
    assessments: list[Assessment]
    notices: list[Notice]
    #: Every case of any column, in order of id, with a record that gives its axes.
    cases: dict[str, CaseRecord]

    @property
    def columns(self) -> list[Column]:
        return [assessment.column for assessment in self.assessments]

    @property
    def states(self) -> list[str]:
        """The states that occur, and `unexpected` always, since a zero there is the headline."""
        occurring = {name for each in self.assessments for name, count in each.counts.items() if count}
        return [name for name in STATES if name in occurring or name == "unexpected"]

    @cached_property
    def by_collective(self) -> Matrix:
        results = [
            (r.op, column.title, state_of(r)) for column in self.columns for r in column.cases.values()
        ]
        return matrix(results)


def assess(runs: Sequence[Run]) -> Report:
    columns = merge(runs)
    cases: dict[str, CaseRecord] = {}
    for column in columns:
        # A failure carries the axes of the call that failed; a pass carries those of the case itself.
        cases.update(
            {case: r for case, r in column.cases.items() if r.verdict == "pass" or case not in cases}
        )
    assessments = []
    for column in columns:
        records = list(column.cases.values())
        counts = Counter(map(state_of, records))
        counts["absent"] = len(cases) - len(records)
        partial = not is_whole(column.nights[-1])
        assessments.append(Assessment(column, counts, findings(records), unsteady(column), partial))
    return Report(runs, assessments, notices(runs, columns), {case: cases[case] for case in sorted(cases)})
