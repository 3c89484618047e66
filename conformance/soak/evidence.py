"""What the rounds of a soak have shown so far. Only durations on one rank's own clock are used."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, median_low
from typing import Any, NamedTuple

from msgspec.structs import replace

from conformance.judge.judgement import Problem
from conformance.protocol.messages import Outcome
from conformance.protocol.trace import Trace
from conformance.soak.latencies import Latencies, OverTime
from conformance.spec.axes import WORLD, Call

Pair = tuple[int, int]
#: A rank is late for a call if it hands it over this many seconds later than the median rank.
LATE = 0.001
#: How many different sets of ranks are counted as the possible causes of a wrong result.
_CAUSES = 1000


class Cause(NamedTuple):
    """Who may have caused one wrong call. `how` is `input` or `output` where that is certain, for one rank."""

    ranks: frozenset[int]
    how: str = ""


@dataclass
class Timed:
    latencies: Latencies = field(default_factory=Latencies)
    wrong: int = 0
    rounds: int = 0


@dataclass
class Arrivals:
    """For one collective: how many calls were watched, and by how much each rank was late where it was."""

    calls: int = 0
    late: dict[int, Latencies] = field(default_factory=lambda: defaultdict(Latencies))


class Evidence:
    def __init__(self, world_size: int, seconds: float) -> None:
        self.world_size = world_size
        self.hosts: list[str] = []
        self.calls = self.wrong = 0
        #: By the id of the round.
        self.series: dict[str, Timed] = defaultdict(Timed)
        self.over_time: dict[str, OverTime] = defaultdict(lambda: OverTime(seconds))
        #: By the call, as it is made on any pair, and then by the pair.
        self.pairs: dict[Call, dict[Pair, Timed]] = defaultdict(lambda: defaultdict(Timed))
        self.arrivals: dict[str, Arrivals] = defaultdict(Arrivals)
        self.causes: Counter[Cause] = Counter()
        #: By `hang` and `crash`: how many there were, and how often each rank was the missing one.
        self.stops: Counter[str] = Counter()
        self.missing: Counter[tuple[str, int]] = Counter()

    def add(self, trace: Trace, problems: Sequence[Problem], at: float) -> None:
        """`problems` are the round's unexpected ones, and `at` the seconds since the soak began."""
        case = trace.case
        self.hosts = [trace.hosts.get(rank, "") for rank in range(self.world_size)]
        by_step: dict[int, dict[int, Outcome]] = defaultdict(dict)
        for answer in (
            answer for phase in trace.phases if phase.what == "run" for answer in phase.answers.values()
        ):
            for outcome in (each for each in answer.outcomes if each.end and not each.error):
                by_step[outcome.step][answer.process] = outcome
        wrong = {problem.step for problem in problems if problem.verdict == "fail" and not problem.elsewhere}
        touched = {}
        for index in sorted(by_step.keys() | wrong):
            if not isinstance(call := case.steps[index], Call):
                continue
            members, outcomes = case.ranks(call.group), by_step.get(index, {})
            self.calls += 1
            if index in wrong:
                self._add_wrong(call, members, outcomes)
            if not call.inputs:
                continue
            timed = (
                self.series[case.id]
                if call.group == WORLD
                else self.pairs[_bare(call)][members[0], members[1]]
            )
            touched[id(timed)] = timed
            timed.wrong += index in wrong
            if len(outcomes) == len(members):
                timed.latencies.add(latency := fmean(each.end - each.start for each in outcomes.values()))
                if call.group == WORLD:
                    self.over_time[case.id].add(at, latency)
                    self._add_arrivals(call, outcomes, by_step.get(index - 1, {}))
        for timed in touched.values():
            timed.rounds += 1
        self._add_stops(trace, {problem.verdict for problem in problems})

    def _add_arrivals(self, call: Call, outcomes: dict[int, Outcome], before: dict[int, Outcome]) -> None:
        """From the end of its last call, how long each rank takes to hand the next one over to the library."""
        if len(before) < len(outcomes) or len(outcomes) < 2 or call.mode != "async":
            return
        delays = {rank: outcome.issued - before[rank].end for rank, outcome in outcomes.items()}
        arrivals, usual = self.arrivals[call.op], median_low(delays.values())
        arrivals.calls += 1
        for rank, delay in delays.items():
            if delay - usual > max(LATE, 2 * usual):
                arrivals.late[rank].add(delay - usual)

    def _add_wrong(self, call: Call, members: tuple[int, ...], outcomes: dict[int, Outcome]) -> None:
        self.wrong += 1
        found = [
            (rank, each)
            for rank, outcome in outcomes.items()
            for each in outcome.violations
            if each.mismatches
        ]
        changed = {rank for rank, each in found if each.clause == "buffers.inputs"}
        wrong = {rank for rank, _ in found}
        alike = call.collective.identical or call.collective.from_root or call.op == "allgather"
        if len(changed) == 1:
            cause = Cause(frozenset(changed), "input")
        elif alike and len(wrong) == 1 and len(members) > 2 and call.op != "scatter":
            cause = Cause(frozenset(wrong), "output")
        else:
            origins = {rank for _, each in found for rank in each.origins}
            cause = Cause(
                frozenset(members if call.group != WORLD else origins | (wrong if len(wrong) == 1 else set()))
            )
        self.causes[cause if cause in self.causes or len(self.causes) < _CAUSES else Cause(frozenset())] += 1

    def _add_stops(self, trace: Trace, verdicts: set[Any]) -> None:
        for verdict in verdicts & {"hang", "crash", "error"}:
            self.stops[verdict] += 1
            self.missing.update((verdict, rank) for rank in missing_ranks(trace) if verdict != "error")


def _bare(call: Call) -> Call:
    return replace(call, group=WORLD, root=0, inputs="", outputs="")


def missing_ranks(trace: Trace) -> list[int]:
    """Those that died. Or, in a hang: those that show no stack, or are behind and elsewhere than most."""
    if dead := [answer.process for answer in trace.answers if answer.state == "died"]:
        return dead if len(dead) < trace.case.world_size else []
    hung = [answer for answer in trace.answers if answer.state == "hung"]
    if len(hung) < 2:
        return [answer.process for answer in hung]
    first = min(answer.step for answer in hung)
    behind = [answer.process for answer in hung if answer.step == first]
    places = {answer.process: tuple(re.findall(r'File "[^\n]*', answer.stack)[:1]) for answer in hung}
    usual = Counter(places.values()).most_common(1)[0][0]
    for odd in (
        [answer.process for answer in hung if not answer.stack],
        [rank for rank in behind if places[rank] != usual] if len(hung) > 2 else [],
        # Of several that are behind, one may only be waiting for another, as a broadcast's root does.
        behind if len(behind) == 1 else [],
    ):
        if 0 < 2 * len(odd) <= trace.case.world_size and len(odd) < len(hung):
            return odd
    return []
