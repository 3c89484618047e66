"""Will my training run? What became of each workload on one backend."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from reports.analysis.axes import ordered
from reports.analysis.findings import is_silent
from reports.analysis.grouping import smallness
from reports.analysis.vocabulary import word
from reports.reading.columns import Column
from reports.records import CaseRecord
from reports.states import gravity, is_failure, is_torchs, state_of
from reports.text import listing, one_line

#: What a workload can do, gravest first: said of one, and of several.
_VERBS = {
    "wrong": ("gives wrong results", "give wrong results"),
    "crash": ("crashes", "crash"),
    "hang": ("hangs", "hang"),
    "error": ("raises an error", "raise errors"),
    "fail": ("breaks a rule", "break a rule"),
    "unsupported": ("cannot run", "cannot run"),
    "pass": ("runs", "run"),
    "torch": ("meets a fault of torch's own", "meet faults of torch's own"),
    "skipped": ("was skipped", "were skipped"),
}
_MAX_WORKLOADS = 40
_MAX_MISSING = 3


@dataclass(frozen=True)
class Outcome:
    """The cases of one workload that ended in one way."""

    kind: str
    #: The gravest first, and then the smallest.
    cases: list[CaseRecord]
    #: How many cases of the workload the backend has.
    total: int

    @property
    def verb(self) -> str:
        return _VERBS[self.kind][0]

    @property
    def share(self) -> str:
        """`2 of 8 cases`, or "" if all ended so."""
        return f"{len(self.cases):,} of {self.total:,} cases" if len(self.cases) < self.total else ""

    @property
    def state(self) -> str:
        return "pass" if self.kind == "pass" else state_of(self.cases[0])

    @property
    def missing(self) -> dict[str, CaseRecord]:
        """Why the workload cannot run, each reason with a case."""
        reasons: dict[str, CaseRecord] = {}
        for record in self.cases if self.kind in ("unsupported", "skipped") else ():
            reasons.setdefault(one_line(record.message.partition("\n")[0], 300), record)
        return dict([each for each in reasons.items() if each[0]][:_MAX_MISSING])


#: By workload, its outcomes, gravest first.
Workloads = dict[str, list[Outcome]]


def workloads(column: Column, names: Mapping[str, str]) -> Workloads:
    """`names` has the workload of each case that is one: a backend that did not connect records none."""
    found: dict[str, dict[str, list[CaseRecord]]] = defaultdict(lambda: defaultdict(list))
    for case, name in names.items():
        if record := column.cases.get(case):
            found[name][_kind(record)].append(record)
    return {
        name: [
            Outcome(kind, sorted(cases, key=_telling), sum(map(len, found[name].values())))
            for kind in _VERBS
            if (cases := found[name].get(kind))
        ]
        for name in ordered("workload", found)[:_MAX_WORKLOADS]
    }


def in_a_line(found: Workloads) -> str:
    """`FSDP2 (1 of 4 cases) cannot run; DDP runs`. One that the backend ever let down is not said to run."""
    named: dict[str, list[str]] = defaultdict(list)
    for name, outcomes in found.items():
        title = one_line(word("workload", name), 40)
        tried = [each for each in outcomes if each.kind != "skipped"]
        if [each.kind for each in tried] == ["pass", "torch"]:
            named["pass"].append(f"{title} (apart from torch's own faults)")
            continue
        for each in [each for each in tried if each.kind != "pass"] or tried or outcomes:
            named[each.kind].append(f"{title} ({each.share})" if each.share else title)
    return "; ".join(
        f"{listing(named[kind], limit=12)} {verbs[len(named[kind]) > 1]}"
        for kind, verbs in _VERBS.items()
        if kind in named
    )


def _kind(record: CaseRecord) -> str:
    if is_torchs(record):
        return "torch"
    if is_silent(record):
        return "wrong"
    return "fail" if is_failure(record) and record.verdict in ("pass", "unsupported") else record.verdict


def _telling(record: CaseRecord) -> tuple[object, ...]:
    return gravity(record), smallness(record)
