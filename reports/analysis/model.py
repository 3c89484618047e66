"""What every rendering shows, worked out once from the runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reports.analysis.axes import OWN, is_ordinary, ordered, scenario_of
from reports.analysis.changes import Diff
from reports.analysis.conclusions import Conclusion, Since, conclude
from reports.analysis.findings import Finding, findings
from reports.analysis.frames import Matrix, matrix
from reports.analysis.history import Point, Unsteady, series, unsteady
from reports.analysis.notices import Notice, is_whole, notices
from reports.analysis.soaks import Soak, soaks
from reports.analysis.sweeps import Sweep, sweeps
from reports.analysis.workloads import Workloads, in_a_line, workloads
from reports.reading.columns import Column, in_order, merge
from reports.reading.files import Run
from reports.records import CaseRecord
from reports.states import STATES, State, state_of
from reports.text import listing, plural


@dataclass(frozen=True)
class Assessment:
    column: Column
    counts: Counter[str]
    findings: list[Finding]
    #: Of all builds of this backend, if this is the latest.
    unsteady: list[Unsteady]
    partial: bool
    since: Since | None
    conclusion: Conclusion
    workloads: Workloads

    @property
    def workloads_line(self) -> str:
        return f"Workloads: {in_a_line(self.workloads)}." if self.workloads else ""

    @property
    def failures(self) -> int:
        return self.counts["unexpected"] + self.counts["known"]

    @property
    def regressed(self) -> int:
        return self.since.regressed if self.since else 0

    @property
    def has_news(self) -> bool:
        return bool(self.regressed) or any(finding.state == "unexpected" for finding in self.findings)

    @property
    def faults(self) -> str:
        """`18 faults, 14 of them silent wrong answers; 2 faults of torch's own`."""
        torchs = sum(finding.is_torchs for finding in self.findings)
        return self._own_faults + f"; {plural(torchs, 'fault')} of torch's own" * bool(torchs)

    @property
    def _own_faults(self) -> str:
        count = sum(finding.state != "advisory" and not finding.is_torchs for finding in self.findings)
        silent = sum(finding.is_silent for finding in self.findings)
        if not silent:
            return plural(count, "fault") if count else "no faults"
        if count == 1:
            return "1 fault, a silent wrong answer"
        what = "silent wrong answers" if silent > 1 else "a silent wrong answer"
        return f"{count:,} faults, {silent:,} of them {what}"


@dataclass(frozen=True)
class Shared:
    """Cases on which the columns can be compared like for like."""

    #: What the page's filter calls them, and what a reader does.
    name: str
    words: str
    cases: set[str]
    #: For each of the columns that are compared.
    counts: list[Counter[str]]


@dataclass(frozen=True)
class Report:
    runs: Sequence[Run]
    assessments: list[Assessment]
    notices: list[Notice]
    #: Every case of any column, in order of id, with a record that gives its axes.
    cases: dict[str, CaseRecord]
    #: The nights of each backend that has several.
    trends: dict[str, list[Point]]
    #: The ids of the ordinary calls.
    ordinary: set[str]

    @property
    def columns(self) -> list[Column]:
        return [assessment.column for assessment in self.assessments]

    @cached_property
    def conformance(self) -> list[Assessment]:
        """Without the soaks, which have conclusions of their own."""
        return [each for each in self.assessments if not each.column.build.soak]

    @property
    def states(self) -> dict[str, State]:
        """Those that a key or a table of counts lists. Most reports have no fault of torch's to explain."""
        torchs = any(each.counts["torch"] for each in self.assessments)
        return {name: state for name, state in STATES.items() if torchs or name != "torch"}

    @cached_property
    def soaks(self) -> list[Soak]:
        return soaks(self.columns)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        return sweeps(self.columns)

    @cached_property
    def prefixes(self) -> dict[str, str]:
        """By a column's title, the start that it shares with the other columns of its sweep."""
        return {column.title: sweep.prefix for sweep in self.sweeps for column in sweep.columns}

    @property
    def workloads(self) -> list[str]:
        return ordered("workload", (name for each in self.conformance for name in each.workloads))

    @cached_property
    def scenarios(self) -> dict[str, str]:
        """What each scenario tries, in the latest run's wording."""
        lines = {name: line for run in in_order(self.runs) for name, line in run.header.scenarios.items()}
        own = (scenario_of(record) for case, record in self.cases.items() if case.startswith(OWN))
        return dict.fromkeys(own, lines.get("user", "")) | lines

    @cached_property
    def matrices(self) -> tuple[Matrix, Matrix]:
        """Single calls by collective, and the other cases by scenario."""
        scenarios = {case: scenario_of(record) for case, record in self.cases.items()}
        parts: tuple[list[tuple[str, str, str]], ...] = ([], [])
        for column in (each.column for each in self.conformance):
            for case, record in column.cases.items():
                parts[bool(scenarios[case])].append(
                    (scenarios[case] or record.op, column.title, state_of(record))
                )
        return matrix(parts[0]), matrix(parts[1])

    @cached_property
    def compared(self) -> list[Column]:
        """The columns to compare like for like. A filtered run may share next to nothing with the others."""
        columns = [each.column for each in self.conformance]
        unfiltered = [
            column for column in columns if not all(night.runs[0].header.filters for night in column.nights)
        ]
        return unfiltered if len(unfiltered) > 1 else columns

    @property
    def uncompared(self) -> str:
        compared = {column.title for column in self.compared}
        return listing([each.column.title for each in self.conformance if each.column.title not in compared])

    @cached_property
    def shared(self) -> list[Shared]:
        """The cases that all of `compared` ran, and those that all accepted; each only if that is not all of them."""
        found: list[Shared] = []
        cases = {case for each in self.conformance for case in each.column.cases}
        for name, words, verdict in (
            ("ran", "all ran", "skipped"),
            ("accepted", "all accepted", "unsupported"),
        ):
            fewer = cases.intersection(
                *({c for c, r in each.cases.items() if r.verdict != verdict} for each in self.compared)
            )
            if len(self.compared) > 1 and len(fewer) < len(cases):
                counts = [Counter(state_of(column.cases[case]) for case in fewer) for column in self.compared]
                found.append(Shared(name, words, fewer, counts))
            cases = fewer
        return found


def assess(runs: Sequence[Run], changes: Diff | None = None) -> Report:
    """`changes` compares the latest runs with a baseline, which then stands in for the run before them."""
    columns = merge(runs)
    cases: dict[str, CaseRecord] = {}
    for column in columns:
        # A failure carries the axes of the call that failed; a pass carries those of the case itself.
        cases.update(
            {
                case: r
                for case, r in column.cases.items()
                if r.verdict == "pass" or case not in cases or "workload" in r.axes
            }
        )
    nights = series(columns)
    ordinary = {case for case, record in cases.items() if is_ordinary(record)}
    names = {case: name for case, record in cases.items() if (name := record.axes.get("workload"))}
    comparable = len({case for column in columns if not column.build.soak for case in column.cases})
    assessments = []
    for column in columns:
        records = list(column.cases.values())
        counts = Counter(map(state_of, records))
        counts["absent"] = 0 if column.build.soak else comparable - len(records)
        partial = not is_whole(column.nights[-1])
        points = next(each for each in nights.values() if any(point.column is column for point in each))
        found, since = findings(records), _since(column, points, changes)
        flaky = unsteady(points) if points[-1].column is column else []
        now_passing = [
            each for each in flaky if each.failed_in.night.cases[each.case] is not column.cases.get(each.case)
        ]
        lapses = [each.failed_in.night.cases[each.case] for each in now_passing]
        conclusion = conclude(
            column, counts, found, partial=partial, since=since, lapses=lapses, ordinary=ordinary
        )
        assessments.append(
            Assessment(column, counts, found, flaky, partial, since, conclusion, workloads(column, names))
        )
    trends = {title: points for title, points in nights.items() if len(points) > 1}
    return Report(
        runs,
        assessments,
        notices(runs, columns),
        {case: cases[case] for case in sorted(cases)},
        trends,
        ordinary,
    )


def _since(column: Column, points: list[Point], changes: Diff | None) -> Since | None:
    for each in changes.comparisons if changes else ():
        if changes and each.new and each.new.build == column.build and each.compared:
            return Since(
                "the baseline", 0 if changes.accepted else each.regressions, each.compared, each.uncompared
            )
    place = max(index for index, point in enumerate(points) if point.column is column)
    if (regressed := points[place].regressed) is None:
        return None
    before, uncompared = points[place - 1], points[place].uncompared
    compared = before.counts.total() - before.counts["skipped"] - uncompared
    return Since(f"the run of {before.night.when}", len(regressed), compared, uncompared)
