"""The columns of one backend under several settings or implementations, and where they differ."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from reports.analysis.axes import call_of, ordered
from reports.analysis.grouping import smallness
from reports.reading.columns import Build, Column
from reports.records import CaseRecord
from reports.states import STATES, gravity, is_failure, is_torchs, state_of
from reports.text import listing, one_line, plural


@dataclass(frozen=True)
class Difference:
    """Cases that fail in the same columns of a sweep, and not in the others that ran them."""

    failing: list[Column]
    #: Their labels.
    where: str
    #: As they ended in the first of `failing`; the gravest first, and then the smallest.
    cases: list[CaseRecord]

    @property
    def state(self) -> str:
        records = (column.cases[record.case] for column in self.failing for record in self.cases)
        return state_of(min(records, key=gravity))

    @property
    def what(self) -> str:
        """`12 cases of allreduce fail`."""
        ops = one_line(listing(ordered("op", map(call_of, self.cases)), limit=5), 120)
        in_torch = " in torch's own layer" * all(map(is_torchs, self.cases))
        return f"{plural(len(self.cases), 'case')} of {ops} fail{'s' * (len(self.cases) == 1)}{in_torch}"


@dataclass(frozen=True)
class Sweep:
    backend: str
    columns: list[Column]
    #: How all of their titles start, such as `nccl (NCCL_ALGO=`.
    prefix: str
    #: What tells each column from the others, by its title.
    labels: dict[str, str]
    differences: list[Difference]

    @property
    def conclusion(self) -> str:
        columns = f"{len(self.columns)} columns of {one_line(self.backend, 80)}"
        if not (count := sum(len(each.cases) for each in self.differences)):
            return f"No case fails in only some of the {columns}."
        return f"{plural(count, 'case')} fail{'s' * (count == 1)} in only some of the {columns}."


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
    shared = re.match(r".*(?:[(=]|, )", commonprefix([column.title for column in columns]))
    labels = {
        column.title: one_line(column.build.variant or column.build.implementation or "its defaults")
        for column in columns
    }
    found: dict[tuple[int, ...], list[CaseRecord]] = defaultdict(list)
    for case in sorted({case for column in columns for case, r in column.cases.items() if is_failure(r)}):
        ran = {n: r for n, c in enumerate(columns) if (r := c.cases.get(case)) and r.verdict != "skipped"}
        failing = tuple(number for number, record in ran.items() if is_failure(record))
        if 0 < len(failing) < len(ran):
            found[failing].append(ran[failing[0]])
    differences = [
        Difference(
            [columns[number] for number in failing],
            listing([labels[columns[number].title] for number in failing], limit=12),
            sorted(cases, key=lambda record: (gravity(record), smallness(record))),
        )
        for failing, cases in found.items()
    ]
    differences.sort(key=lambda each: (list(STATES).index(each.state), -len(each.cases)))
    return Sweep(backend, columns, shared[0] if shared else "", labels, differences)
