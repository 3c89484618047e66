"""Running a range of a case's steps on one rank."""

import contextlib
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import groupby
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from conformance.adapter.interface import Adapter, Group, GroupRequest
from conformance.generate.calls import as_made_by, bytes_of, has_gradient
from conformance.generate.keys import case_key
from conformance.protocol import messages as m
from conformance.rank.accelerator import FreeingCall, StreamCall
from conformance.rank.backward import GradientCall
from conformance.rank.checked_call import CheckedCall
from conformance.rank.invoke import RankCall
from conformance.rank.late_writes import FinishedCall, LateWrites
from conformance.rank.library import Raised, Unholdable, library, note_error
from conformance.rank.objects import ObjectCall
from conformance.rank.training import train
from conformance.rank.transfer import TransferWatch
from conformance.rank.waiting import wait_again, wait_for
from conformance.spec.apis import APIS
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import FreeGroup, MakeGroup, Pause, Query, Step, Train, Wait

AnyCall = CheckedCall | ObjectCall


@dataclass
class World:
    """What a rank keeps from one command to the next."""

    adapter: Adapter
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    timeout: timedelta = timedelta()
    groups: dict[int, Group] = field(default_factory=dict)
    #: The sub-groups that have not been freed, oldest first.
    live: list[int] = field(default_factory=list)
    #: Buffers that the library may still write to, because their call failed.
    abandoned: list[AnyCall] = field(default_factory=list)
    transfers: TransferWatch = field(default_factory=TransferWatch)
    finished: LateWrites = field(default_factory=LateWrites)
    #: It has been shut down.
    left: bool = False

    def enter(self, group: Group) -> None:
        self.groups, self.live, self.left = {WORLD: group}, [], False

    def free_groups(self) -> None:
        while self.live:
            library(self.adapter.free_group, self.groups[self.live.pop()])
        self.enter(self.groups[WORLD])

    @staticmethod
    def identity(group: Group) -> tuple[int | None, int | None]:
        """The rank and size that a group reports. Both are None if the adapter does not say."""
        with contextlib.suppress(Raised):
            rank = library(group.rank)
            return (None, 0) if rank is None else (int(rank), int(library(group.size)))
        return None, None


@dataclass
class _InFlight:
    outcome: m.Outcome
    checked: AnyCall
    group: Group
    result: Any = None


class Program:
    def __init__(self, world: World, run: m.Run, send: Callable[[m.FromProcess], None]) -> None:
        self.world, self.command, self.send = world, run, send
        self.rank = run.rank
        self.flights: dict[int, _InFlight] = {}
        self.outcomes: list[m.Outcome] = []
        self.late: list[m.LateWrite] = []
        #: A second wait has gone wrong, and may still be under way.
        self.stuck = False
        self.disruptive = run.case.disruptive
        self.several_handles = sum(call.handle > 0 for call in run.case.calls) > 1
        self.key = case_key(run.seed, run.case.id)

    def run(self) -> m.Report:
        run = self.command
        steps = list(enumerate(run.case.steps[run.start : run.stop], run.start))
        report = m.Report()
        if run.start == 0:
            library(self.world.adapter.begin_case)
        try:
            for threaded, stretch in groupby(
                steps, lambda each: isinstance(each[1], Call) and each[1].thread > 0
            ):
                share = list(stretch)
                if not (self._run_threads(share, report) if threaded else self._run_steps(share)):
                    break
        except Unholdable as error:
            report.skipped = str(error)
        if self.disruptive:
            self.late += self.world.finished.rest()
        elif len(steps) > 1:
            self.late += self.world.finished.of(run.case)
        own = [late for late in self.late if late.case is run.case]
        self.outcomes += [m.Outcome(late.step, violations=[late.violation]) for late in own]
        report.late = [late for late in self.late if late.case is not run.case]
        self.world.abandoned += [flight.checked for flight in self.flights.values()]
        report.outcomes = self.outcomes
        report.unfinished |= bool(self.flights) or self.stuck
        return report

    def _run_steps(self, steps: list[tuple[int, Step]]) -> bool:
        for index, step in steps:
            if len(self.command.case.steps) > 1:
                self.send(m.Progress(index, self.outcomes))
                self.outcomes = []
            self.late += self.world.finished.due()
            if outcome := self._step(index, step):
                self.outcomes.append(outcome)
                if outcome.error and not self.command.persist:
                    return False
        return True

    def _run_threads(self, steps: list[tuple[int, Step]], report: m.Report) -> bool:
        lanes: dict[int, list[tuple[int, Step]]] = {}
        for index, step in steps:
            assert isinstance(step, Call)
            lanes.setdefault(step.thread, []).append((index, step))
        self.send(m.Progress(steps[0][0], self.outcomes))
        self.outcomes = []
        results: queue.SimpleQueue[m.Outcome | Exception | None] = queue.SimpleQueue()
        for lane in lanes.values():
            threading.Thread(target=self._run_lane, args=(lane, results), daemon=True).start()
        running = len(lanes)
        while running:
            result = results.get()
            if isinstance(result, Exception):
                raise result
            if result is None:
                running -= 1
                continue
            # At once, in case another thread then hangs.
            self.send(m.Progress(result.step, [result]))
            if result.error:
                report.unfinished = True
                return False
        return True

    def _run_lane(self, lane: list[tuple[int, Step]], results: "queue.SimpleQueue[Any]") -> None:
        np.seterr(all="ignore")
        try:
            if self.world.device.type != "cpu":
                torch.get_device_module(self.world.device).set_device(self.world.device.index)
            for index, step in lane:
                if outcome := self._step(index, step):
                    results.put(outcome)
                    if outcome.error:
                        break
        except Exception as error:
            results.put(error)
        results.put(None)

    def _members(self, group: int) -> tuple[int, ...]:
        if group == WORLD:
            return tuple(range(self.command.world_size))
        return self.command.case.members(group, self.world.adapter.capabilities.group_order)

    def _step(self, index: int, step: Step) -> m.Outcome | None:
        """None if the step is not this rank's, or is still in flight."""
        if isinstance(step, Pause):
            time.sleep(step.seconds if step.rank == self.rank else 0)
            return None
        if isinstance(step, Call):
            return self._call(index, step)
        if isinstance(step, Wait):
            flight = self.flights.pop(step.handle, None)
            return self._finish(flight, step.how) if flight else None
        outcome = m.Outcome(index, time.monotonic())
        try:
            outcome.violations = self._manage(index, step)
        except Raised as raised:
            note_error(outcome, raised, self.world.adapter.is_disconnection)
        outcome.end = time.monotonic()
        return outcome

    def _manage(self, index: int, step: Step) -> list[m.Violation]:
        world = self.world
        if isinstance(step, MakeGroup):
            if step.members_only and self.rank not in step.ranks:
                return []
            request = GroupRequest(step.ranks, world.groups[step.parent], world.timeout, step.members_only)
            world.groups[step.group] = library(world.adapter.new_group, request)
            world.live.append(step.group)
        elif isinstance(step, FreeGroup) and step.group in world.live:
            world.live.remove(step.group)
            library(world.adapter.free_group, world.groups[step.group])
            # A library may keep a group's sockets for as long as anything refers to it.
            if not any(
                getattr(later, "group", 0) == step.group for later in self.command.case.steps[index + 1 :]
            ):
                del world.groups[step.group]
        elif isinstance(step, Query) and step.group in world.groups:
            return self._query(step.group)
        elif isinstance(step, Train) and self.rank in (members := self._members(step.group)):
            seed = sum(self.key) + index
            return train(world.groups[step.group], members, self.rank, step.dtype, seed, world.device)
        return []

    def _query(self, group: int) -> list[m.Violation]:
        members, asked = self._members(group), self.world.groups[group]
        rank = library(asked.rank)
        actual = None if rank is None else (rank, library(asked.size))
        expected = (members.index(self.rank), len(members)) if self.rank in members else None
        if actual == expected:
            return []
        told, true = (
            f"rank {place[0]} of {place[1]}" if place else "no member" for place in (actual, expected)
        )
        text = f"rank {self.rank} is told that it is {told} in the group {list(members)}, expected {true}"
        return [m.Violation("groups.identity", text)]

    def _prepare(self, index: int, call: Call, members: tuple[int, ...]) -> AnyCall:
        rank = members.index(self.rank) if self.rank in members else 0
        clause = "groups.isolated" if call.thread else "async.independent" if self._crowded(call) else ""
        made = as_made_by(call, rank, len(members))
        device = torch.device("cpu") if call.trial == "misplaced" else self.world.device
        part = RankCall(made, members, rank, self.rank, (*self.key, index), device, clause)
        if call.trial in ("producer", "consumer", "freed"):
            return FreeingCall(part) if call.trial == "freed" else StreamCall(part)
        if not APIS[call.api].has_tensors:
            return ObjectCall(part)
        if has_gradient(call):
            return GradientCall(part, self.world.adapter.capabilities.gradient_scale(call.op, len(members)))
        return CheckedCall(part)

    def _crowded(self, call: Call) -> bool:
        return bool(self.flights) or (call.handle > 0 and self.several_handles)

    def _call(self, index: int, call: Call) -> m.Outcome | None:
        members = self._members(call.group)
        if self.world.left and self.world.adapter.capabilities.serial_after_shutdown:
            members, call = (self.rank,), replace(call, root=0)
        if self.rank not in members and not call.outsiders:
            return None
        flight = _InFlight(
            m.Outcome(index), self._prepare(index, call, members), self.world.groups[call.group]
        )
        if self.rank not in members:
            return self._call_as_non_member(flight)
        watched = self.disruptive and bytes_of(call, len(members)) >= 2**22
        freeze = (lambda: self.send(m.Frozen())) if self.command.freeze else None
        with self.world.transfers.watch(freeze) if watched else contextlib.nullcontext():
            flight.outcome.start = time.monotonic()
            try:
                flight.result = flight.checked.start(flight.group)
            except Raised as raised:
                return self._fail(flight, raised)
        if call.mode == "async" and call.handle:
            self.flights[call.handle] = flight
            return None
        return self._finish(flight, "wait" if call.mode == "async" else "")

    def _call_as_non_member(self, flight: _InFlight) -> m.Outcome:
        """A non-member's call may raise or do nothing."""
        with contextlib.suppress(Raised):
            result = flight.checked.start(flight.group)
            if flight.checked.request.asynchronous:
                library(result.wait)
        flight.outcome.violations = flight.checked.touched("groups.outsiders")
        return flight.outcome

    def _finish(self, flight: _InFlight, how: str) -> m.Outcome:
        outcome, checked, returned = flight.outcome, flight.checked, flight.result
        timeout_scale = self.command.timeout_scale
        try:
            if how:
                snapshot = checked.snapshot if self.world.device.type == "cpu" else list
                returned = wait_for(flight.result, how, self.rank, snapshot, timeout_scale, outcome)
            outcome.end = time.monotonic()
            swallows = self.world.adapter.capabilities.fault_model == "swallows"
            if swallows and (hidden := library(flight.group.error)) is not None:
                raise Raised(hidden)
            outcome.violations += checked.finish(returned)
        except Raised as raised:
            raised.midway = True
            return self._fail(flight, raised)
        outcome.digest, outcome.allocated = checked.digest, checked.allocated
        if how == "twice":
            harm = wait_again(flight.result, self.rank, checked.written_since, timeout_scale)
            outcome.violations += harm
            self.stuck |= bool(harm)
        elif not outcome.violations:
            run, size = self.command, checked.size
            self.world.finished.keep(
                FinishedCall(run.case, run.seed, outcome.step, checked.written_since, size, outcome.end)
            )
        return outcome

    def _fail(self, flight: _InFlight, raised: Raised) -> m.Outcome:
        outcome = flight.outcome
        outcome.end = time.monotonic()
        note_error(outcome, raised, self.world.adapter.is_disconnection)
        outcome.violations += raised.violations + flight.checked.touched("refusal.untouched")
        if outcome.disconnection or self.command.persist:
            self.world.abandoned.append(flight.checked)
        return outcome
