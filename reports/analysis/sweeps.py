"""The columns of one backend under several settings or implementations, and where they differ."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reports.analysis.axes import call_of, ordered
from reports.analysis.grouping import smallness
from reports.reading.columns import Build, Column
from reports.records import CaseRecord
from reports.states import STATES, gravity, is_failure, is_torchs, state_of
from reports.text import listing, one_line, plural

#: Said of one case, and of several.
_VERBS = {
    "failed": ("fails", "fail"),
    "refused": ("is refused", "are refused"),
    "unexpected": ("fails everywhere, but unexpectedly", "fail everywhere, but unexpectedly"),
}


@dataclass(frozen=True)
class Difference:
    """Cases that fail, or are refused, in the same columns of a sweep, and not in the others that ran them."""

    columns: list[Column]
    #: Their labels.
    where: str
    #: As they ended in the first of `columns`; the gravest first, and then the smallest.
    cases: list[CaseRecord]
    #: One of `_VERBS`.
    how: str

    @property
    def state(self) -> str:
        records = (column.cases[record.case] for column in self.columns for record in self.cases)
        return state_of(min(records, key=gravity))

    @property
    def what(self) -> str:
        """`12 cases of allreduce fail`."""
        ops = one_line(listing(ordered("op", map(call_of, self.cases)), limit=5), 120)
        verbs = _VERBS[self.how]
        return f"{plural(len(self.cases), 'case')} of {ops} {verbs[len(self.cases) > 1]}"


@dataclass(frozen=True)
class Sweep:
    backend: str
    columns: list[Column]
    #: How all of their titles start, such as `nccl (NCCL_ALGO=`.
    prefix: str
    #: What tells each column from the others, by its title.
    labels: dict[str, str]
    differences: list[Difference]
    #: How many cases ran in two columns or more.
    compared: int

    @property
    def conclusion(self) -> str:
        columns = f"{len(self.columns)} columns of {one_line(self.backend, 80)}"
        if not self.compared:
            return f"The {columns} have no case in common."
        count = len({record.case for each in self.differences for record in each.cases})
        cases = plural(self.compared, "case")
        if not count:
            return f"The {columns} fail and refuse the same cases, of {self.compared:,} compared."
        return f"The {columns} differ in {count:,} of the {cases} compared."


def sweeps(columns: Sequence[Column]) -> list[Sweep]:
    families: dict[Build, list[Column]] = defaultdict(list)
    for column in columns:
        build = column.build
        if not build.soak:
            families[replace(build, backend=build.family, implementation="", settings="")].append(column)
    return [
        _sweep(build.backend, own)
        for build, own in families.items()
        if len({(column.build.backend, column.build.implementation) for column in own}) > 1
    ]


def _sweep(backend: str, columns: list[Column]) -> Sweep:
    labels = {column.title: _label(column, columns) for column in columns}
    results: dict[str, dict[int, CaseRecord]] = defaultdict(dict)
    for number, column in enumerate(columns):
        for case, record in column.cases.items():
            if record.verdict != "skipped" and not is_torchs(record):
                results[case][number] = record
    found: dict[tuple[str, tuple[int, ...]], list[CaseRecord]] = defaultdict(list)
    for ran in results.values():
        for how, numbers in _ways(ran).items():
            if 0 < len(numbers) < len(ran):
                found[how, numbers].append(ran[numbers[0]])
    differences = [
        Difference(
            [columns[number] for number in numbers],
            listing([labels[columns[number].title] for number in numbers], limit=12),
            sorted(cases, key=lambda record: (gravity(record), smallness(record))),
            how,
        )
        for (how, numbers), cases in found.items()
    ]
    differences.sort(key=lambda each: (list(STATES).index(each.state), -len(each.cases), each.where))
    compared = sum(len(ran) > 1 for ran in results.values())
    return Sweep(
        backend, columns, _prefix([column.title for column in columns]), labels, differences, compared
    )


def _prefix(titles: list[str]) -> str:
    starts = (titles[0][: found.end()] for found in re.finditer("[(=]|, ", titles[0]))
    return max((start for start in starts if all(t.startswith(start) for t in titles)), key=len, default="")


def _ways(ran: dict[int, CaseRecord]) -> dict[str, tuple[int, ...]]:
    """The columns in which one case ended in each way. A known failure may hide a new one in some of them."""
    failed = tuple(number for number, record in ran.items() if is_failure(record))
    if len(failed) == len(ran):
        return {"unexpected": tuple(number for number in failed if ran[number].unexpected)}
    return {"failed": failed, "refused": tuple(n for n, r in ran.items() if state_of(r) == "unsupported")}


def _label(column: Column, columns: list[Column]) -> str:
    several = len({each.build.implementation for each in columns}) > 1
    parts = column.build.variant, column.build.implementation * several
    return one_line(", ".join(filter(None, parts)) or "its defaults")
