"""Running a range of a case's steps on one rank."""

import queue
import threading
import time
from collections.abc import Callable
from itertools import groupby
from typing import Any

import numpy as np
import torch

from conformance.adapter.interface import GroupRequest
from conformance.protocol import messages as m
from conformance.rank.calls import Calls
from conformance.rank.library import Raised, Unholdable, library, note_error
from conformance.rank.training import train
from conformance.rank.workload import run_workload
from conformance.rank.world import World
from conformance.spec.axes import Call
from conformance.spec.case import (
    Abort,
    Allocate,
    Check,
    FreeGroup,
    MakeGroup,
    Pause,
    Query,
    Step,
    Stretch,
    Train,
    Wait,
    Workload,
)

#: Far below any deadline, which each message extends.
_MESSAGE_SECONDS = 0.05


class Program:
    def __init__(self, world: World, run: m.Run, send: Callable[[m.FromProcess], None]) -> None:
        self.world, self.command, self.send, self.rank = world, run, send, run.rank
        self.calls = Calls(world, run, send)
        self.outcomes: list[m.Outcome] = []
        self._next_message, self._bad_news = 0.0, False

    def run(self) -> m.Report:
        run = self.command
        steps = list(enumerate(run.case.steps[run.start : run.stop], run.start))
        report = m.Report()
        if run.start == 0:
            library(self.world.adapter.begin_case)
            self.world.buffers = {}
            self.world.replaced.clear()
        try:
            for threaded, stretch in groupby(
                steps, lambda each: isinstance(each[1], Call) and each[1].thread > 0
            ):
                share = list(stretch)
                if not (self._run_threads(share, report) if threaded else self._run_steps(share)):
                    break
        except Unholdable as error:
            report.skipped = str(error)
        # An error may have ended a stretch early.
        self.outcomes += self.calls.end_stretch()
        # A library may be unable to shut down while a graph holds its calls.
        self.world.graphs.clear()
        if run.case.disruptive:
            self.calls.late += self.world.finished.rest()
        elif len(steps) > 1:
            self.calls.late += self.world.finished.of(run.case)
        own = [late for late in self.calls.late if late.case is run.case]
        self.outcomes += [m.Outcome(late.step, violations=[late.violation]) for late in own]
        report.late = [late for late in self.calls.late if late.case is not run.case]
        self.world.abandoned += self.calls.in_flight.values()
        self._unmark()
        report.outcomes = self.outcomes
        report.unfinished |= bool(self.calls.in_flight) or self.calls.stuck
        return report

    def _unmark(self) -> None:
        if self.world.mark:
            self.world.mark(-1)

    def _run_steps(self, steps: list[tuple[int, Step]]) -> bool:
        for index, step in steps:
            if len(self.command.case.steps) > 1:
                self._announce(index)
            if not self.calls.in_stretch:
                self.calls.late += self.world.finished.due()
            outcomes = self._step(index, step)
            self.outcomes += outcomes
            self._bad_news |= any(outcome.violations or outcome.error for outcome in outcomes)
            persist = self.command.persist and not isinstance(step, MakeGroup)
            if not persist and any(outcome.error for outcome in outcomes):
                return False
        return True

    def _announce(self, index: int) -> None:
        """Say that a step begins. Where a mark can say so, a message goes only now and then, or with bad news."""
        mark, now = self.world.mark, time.monotonic()
        if mark:
            mark(index)
        if self.calls.timed or (mark and now < self._next_message and not self._bad_news):
            return
        self.send(m.Progress(index, self.outcomes))
        self.outcomes, self._bad_news = [], False
        # A fault is injected at a moment that the messages tell.
        self._next_message = now if self.calls.disruptive else now + _MESSAGE_SECONDS

    def _run_threads(self, steps: list[tuple[int, Step]], report: m.Report) -> bool:
        lanes: dict[int, list[tuple[int, Step]]] = {}
        for index, step in steps:
            assert isinstance(step, Call)
            lanes.setdefault(step.thread, []).append((index, step))
        self._unmark()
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
                outcomes = self._step(index, step)
                for outcome in outcomes:
                    results.put(outcome)
                if any(outcome.error for outcome in outcomes):
                    break
        except Exception as error:
            results.put(error)
        results.put(None)

    def _step(self, index: int, step: Step) -> list[m.Outcome]:
        """The outcomes of what the step brings to an end: none if it is not this rank's, or is still in flight."""
        match step:
            case Call():
                return self.calls.make(index, step)
            case Wait():
                return self.calls.wait(step)
            case Check():
                return self.calls.end_stretch()
            case Stretch():
                self.calls.begin_stretch(index)
            case Allocate():
                self.calls.allocate(step)
            case Pause() if step.rank == self.rank:
                time.sleep(step.seconds)
            case MakeGroup() | FreeGroup() | Query() | Train() | Abort() | Workload():
                outcome = m.Outcome(index, time.monotonic())
                try:
                    if isinstance(step, Workload):
                        run_workload(
                            self.world, step, self.rank, self.command.world_size, sum(self.calls.key), outcome
                        )
                    else:
                        outcome.violations = self._manage(index, step)
                except Raised as raised:
                    note_error(outcome, raised, self.world.adapter.is_disconnection)
                outcome.end = time.monotonic()
                return [outcome]
        return []

    def _manage(self, index: int, step: Step) -> list[m.Violation]:
        world = self.world
        if isinstance(step, MakeGroup):
            if (step.members_only or step.how == "shrunk") and self.rank not in step.ranks:
                return []
            request = GroupRequest(step.ranks, world.groups[step.parent], world.timeout, step.members_only)
            world.groups[step.group] = library(getattr(world.adapter, step.method), request)
            world.live.append(step.group)
        elif isinstance(step, FreeGroup) and step.group in world.live:
            world.live.remove(step.group)
            library(world.adapter.free_group, world.groups[step.group])
            # A library may keep a group's sockets for as long as anything refers to it.
            if not any(
                getattr(later, "group", 0) == step.group for later in self.command.case.steps[index + 1 :]
            ):
                del world.groups[step.group]
        elif isinstance(step, Abort):
            library(world.adapter.abort)
        elif isinstance(step, Query) and step.group in world.groups:
            return self._query(step.group)
        elif isinstance(step, Train) and self.rank in (members := self.calls.members(step.group)):
            seed = sum(self.calls.key) + index
            return train(world.groups[step.group], members, self.rank, step.dtype, seed, world.device)
        return []

    def _query(self, group: int) -> list[m.Violation]:
        members, asked = self.calls.members(group), self.world.groups[group]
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
