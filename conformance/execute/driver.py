"""One try at a case: split its steps into phases, send each to the ranks, and collect the trace."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from conformance.disturb.inject import Missed
from conformance.disturb.timing import run_with_fault
from conformance.execute.deadlines import Deadlines
from conformance.execute.prefetch import Prefetch
from conformance.generate.calls import form_of
from conformance.pool.pool import CannotRunHere, Pool
from conformance.protocol import messages as m
from conformance.protocol.trace import Answer, Condition, Phase, Trace
from conformance.spec.axes import Call
from conformance.spec.case import (
    Case,
    CountResources,
    Fault,
    FormWorld,
    Leave,
    MakeGroup,
    Sync,
    Tolerate,
    Wait,
)
from conformance.spec.faults import FAULTS

#: How far each count of a census may grow: well under one for each of the 20 cycles between two of them.
GROWTH = {"descriptors": 6, "threads": 4, "child processes": 1, "MiB of memory": 12, "pinned tensors": 6}


class _StopCase(Exception):
    """The remaining steps cannot be run."""


def _ranges(case: Case) -> Iterator[tuple[int, int]]:
    """Ranges of steps. The ranks run a whole range at once; a step that the driver takes is a range by itself."""
    start = 0
    for index, step in enumerate(case.steps):
        if isinstance(step, Sync | Fault | FormWorld | Leave | CountResources):
            if start < index:
                yield start, index
            yield index, index + 1
            start = index + 1
    if start < len(case.steps):
        yield start, len(case.steps)


class Driver:
    def __init__(
        self, pool: Pool, case: Case, seed: int, deadlines: Deadlines, prefetch: Prefetch | None = None
    ) -> None:
        self.pool, self.case, self.seed, self.deadlines = pool, case, seed, deadlines
        self._ahead = prefetch.calls(case.world_size) if prefetch and len(case.steps) == 1 else []
        self._begun: Phase | None = None
        self.trace = Trace(case, time.monotonic(), timeout=deadlines.timeout)
        self.disruptive = case.disruptive
        self.world = tuple(range(case.world_size))
        #: The processes that go on with the steps, and those that hold a world which could be reconfigured.
        self.active = list(self.world)
        self.holding: set[int] = set()
        self.condition: Condition = "healthy"
        #: The fault to inject in the next phase, and the one that was injected into this world.
        self.next_fault: Fault | None = None
        self.injected: Fault | None = None
        self.baseline: dict[int, dict[str, int]] = {}
        self.first_address = ""
        self.uuid = 0
        pool.measure_after = min(1.0, deadlines.timeout / 10)

    def begin(self) -> None:
        """Set the ranks of a formed world going on a case of one call. `run` then collects their answers."""
        self._begun = self._phase("run")
        for process in self.active:
            self.pool.send(self._begun, process, self._command(0, 1, process), 0)

    def run(self) -> Trace:
        try:
            if not self.disruptive and not self.pool.formed:
                self._form(FormWorld(self.world), -1)
            for start, stop in _ranges(self.case):
                self._take(start, stop)
        except _StopCase:
            pass
        except Missed as missed:
            self.trace.missed = str(missed)
            self.trace.phases[-1:-1] = [missed.phase] if missed.phase else []
        except CannotRunHere as reason:
            self.trace.skipped = str(reason)
        if not self.disruptive and self.intact and any(isinstance(s, MakeGroup) for s in self.case.steps):
            self._do("free_groups", len(self.case.steps), self.active, go_on=True)
        quiet = not self.disruptive and all(answer.quiet for answer in self.trace.answers)
        self.trace.output = self.pool.take_output(quiet)
        self.trace.hosts = {index: each.session.node.name for index, each in self.pool.processes.items()}
        return self.trace

    @property
    def intact(self) -> bool:
        """Every process has answered, and has nothing under way."""
        finished = all(answer.state == "done" and not answer.unfinished for answer in self.trace.answers)
        return finished and not self.trace.skipped and self.pool.formed

    def _take(self, start: int, stop: int) -> None:
        step = self.case.steps[start]
        if isinstance(step, Fault):
            self.next_fault = step
        elif isinstance(step, FormWorld):
            self._form(step, start)
        elif isinstance(step, Leave):
            self._do("disconnect", start, self.active)
            self.condition = "left"
        elif isinstance(step, CountResources):
            self._census(start)
        elif not isinstance(step, Sync):
            self._run(start, stop)

    def _phase(self, what: str, deadline: float | None = None) -> Phase:
        if deadline is None:
            lenient = self.condition in ("broken", "unformed", "misused", "left") or self._may_hang
            deadline = (
                self.deadlines.timeout + self.deadlines.slack
                if lenient and self.disruptive
                else self.deadlines.silence
            )
        self.trace.phases.append(Phase(what, self.condition, self.world, self.injected, deadline=deadline))
        return self.trace.phases[-1]

    @property
    def _may_hang(self) -> bool:
        return self.disruptive and any(
            isinstance(step, Tolerate)
            or (isinstance(step, Call) and bool(step.misuse or form_of(step).advisory))
            for step in self.case.steps
        )

    @property
    def _strict(self) -> bool:
        return self.condition in ("healthy", "harmless", "recovered") and not self._may_hang

    def _perform(
        self,
        what: str,
        processes: list[int],
        command: Callable[[int, bool], m.ToProcess],
        step: int,
        blocking: int,
    ) -> Phase:
        """Give each process its command, with the coming fault if there is one."""
        fault, self.next_fault = self.next_fault, None
        if fault:
            self.condition, self.injected = "harmless" if FAULTS[fault.kind].harmless else "broken", fault
        phase = self._phase(what, self.deadlines.startup if what != "run" and self._strict else None)

        def send(process: int, freeze: bool = False) -> None:
            self.pool.send(phase, process, command(process, freeze), step)

        if fault:
            try:
                at = run_with_fault(
                    self.pool, phase, fault, processes, send, blocking, self.deadlines.timeout
                )
            except NotImplementedError as absent:
                outcome = m.Outcome(step - 1, error=str(absent), absent=True)
                phase.condition, phase.answers = "healthy", {0: Answer(0, step, 0, [outcome], "done")}
                raise _StopCase from None
            self.trace.injections.append((fault, at))
            if FAULTS[fault.kind].part in ("never", "late"):
                self.active = [process for process in self.active if process not in fault.victims]
        else:
            for process in processes:
                send(process)
            self.pool.collect(phase, release=self._strict)
        return phase

    def _stop_if_failed(self, phase: Phase) -> None:
        """Stop if the phase went wrong; on a broken world, go on with the processes that can."""
        answers = phase.answers.values()
        if any(
            a.state in ("hung", "released") or (self._strict and (a.state == "died" or a.raised))
            for a in answers
        ):
            raise _StopCase
        self.active = [p for p in self.active if p not in phase.answers or phase.answers[p].state != "died"]

    def _command(self, start: int, stop: int, process: int, freeze: bool = False) -> m.Run:
        rank, size, scale = self.world.index(process), len(self.world), self.deadlines.scale
        ahead = self._ahead
        return m.Run(self.case, start, stop, self.seed, rank, size, scale, not self._strict, freeze, ahead)

    def _run(self, start: int, stop: int) -> None:
        if phase := self._begun:
            self.pool.collect(phase, release=True)
        else:
            first_wait = next((i for i in range(start, stop) if isinstance(self.case.steps[i], Wait)), start)
            phase = self._perform(
                "run", list(self.active), partial(self._command, start, stop), start, first_wait
            )
        self._stop_if_failed(phase)

    def _do(self, what: Any, step: int, processes: list[int], go_on: bool = False) -> Phase:
        phase = self._phase(what, self.deadlines.silence if what == "census" else None)
        for process in processes:
            limits = {name: count + GROWTH[name] for name, count in self.baseline.get(process, {}).items()}
            phase.limits[process] = limits if what == "census" else {}
            self.pool.send(phase, process, m.Do(what, step, phase.limits[process]), step)
        self.pool.collect(phase, release=False)
        if not go_on:
            self._stop_if_failed(phase)
        return phase

    def _census(self, step: int) -> None:
        for process, answer in self._do("census", step, self.active).answers.items():
            for outcome in answer.outcomes:
                self.baseline.setdefault(process, outcome.counts)

    def _form(self, form: FormWorld, step: int) -> None:
        pool, members, first = self.pool, list(form.processes), not self.pool.formed
        if form.style == "recreate" and (holders := [p for p in members if p in self.holding]):
            self._do("disconnect", step, holders)
        address = pool.rendezvous(len(members), self.deadlines.startup)
        self.first_address = self.first_address or address
        self.world, self.active, self.injected = form.processes, members, None
        self.condition = "healthy" if first else "recovered"
        if newcomers := [process for process in members if process not in pool.processes]:
            phase = self._phase("start", self.deadlines.startup)
            pool.spawn(newcomers, phase)
            pool.collect(phase, release=True)
            self._stop_if_failed(phase)
        self.uuid += not form.reuse_uuid
        if form.style == "recreate":
            phase = self._join("connect", form, step, members, address, [])
            if self._reconfigurable:
                self._follow_ranks(phase)
        elif fresh := [process for process in members if process not in self.holding]:
            coming, self.next_fault = self.next_fault, None
            self._join("prepare", form, step, fresh, self.first_address, [])
            self.next_fault = coming
        if form.style == "reconfigure":
            self._reconfigure(form, step, address)
        elif form.style == "prepare":
            self.condition = "unformed"
        pool.formed = True

    def _reconfigure(self, form: FormWorld, step: int, address: str) -> None:
        members, handles = list(form.processes), []
        if self.pool.target.capabilities.reconfigure == "handles":
            answers = self._do("handle", step, members).answers
            handles = [answers[process].outcomes[0].text for process in members]
        if form.reuse_uuid:
            self.condition = "misused"
        phase = self._join("reconfigure", form, step, members, address, handles)
        if form.reuse_uuid and not any(answer.raised for answer in phase.answers.values()):
            self.condition = "recovered"
        if not self._follow_ranks(phase) and not form.ordered:
            raise _StopCase

    def _follow_ranks(self, phase: Phase) -> bool:
        """Go on in the order that a library has made of its handles, if it has given each rank out once.

        An order that it had no right to choose breaks `faults.ranks`, and need not spoil every later call too.
        """
        ranks = {o.rank: process for process, answer in phase.answers.items() for o in answer.outcomes[:1]}
        if self.pool.target.capabilities.reconfigure != "handles" or set(ranks) != set(
            range(len(self.world))
        ):
            return False
        self.world = tuple(ranks[rank] for rank in range(len(ranks)))
        return True

    @property
    def _reconfigurable(self) -> bool:
        return any(isinstance(each, FormWorld) and each.style != "recreate" for each in self.case.steps)

    def _join(
        self, how: Any, form: FormWorld, step: int, processes: list[int], address: str, handles: list[str]
    ) -> Phase:
        def command(process: int, _: bool) -> m.Join:
            placed = self.pool.processes[process]
            place = form.processes.index(process), len(form.processes), address, self.deadlines.timeout
            where = placed.device, placed.session.node.host, process
            ways = form.ordered, self._reconfigurable, form.lazy, self.pool.shares_devices
            return m.Join(how, step, *place, *where, self.uuid, handles, *ways)

        phase = self._perform(how, processes, command, step, step)
        self.holding.update(phase.answers)
        self._stop_if_failed(phase)
        if how == "connect":
            # One whose connect raised has no group to make calls on.
            self.active = [p for p in self.active if p in phase.answers and not phase.answers[p].raised]
        return phase
