"""A rank's calls, from preparing their buffers to checking them.

A call alone is prepared, made, waited for and checked in turn. In a stretch, all calls are prepared first and
checked last, so that nothing of ours comes between them.
"""

import contextlib
import dataclasses
import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace

from conformance.adapter.interface import Group, Request
from conformance.data.elements import Array, differ, show
from conformance.data.programs import streams_of
from conformance.generate.buffers import bytes_needed, source_of
from conformance.generate.calls import (
    as_made_by,
    bytes_of,
    determinism_clause,
    form_of,
    has_gradient,
    method_of,
    operator_of,
    works_in_place,
)
from conformance.generate.keys import case_key
from conformance.protocol import messages as m
from conformance.rank.accelerator import FreeingCall, Graph, StreamCall
from conformance.rank.backward import GradientCall
from conformance.rank.checked_call import CheckedCall, as_list
from conformance.rank.contexts import ContextCall
from conformance.rank.guarded_tensor import bits_of
from conformance.rank.invoke import RankCall, invoke
from conformance.rank.late_writes import FinishedCall
from conformance.rank.library import Raised, lacking, library, method, note_error
from conformance.rank.memory import Storage, abandon_stream, finish_stream
from conformance.rank.objects import ObjectCall
from conformance.rank.waiting import check_done, wait_again, wait_for
from conformance.rank.world import World
from conformance.spec.apis import APIS
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import Allocate, Check, Stretch, Wait

AnyCall = CheckedCall | ObjectCall


class _Abandon(Exception):
    """Leaves a coalescing block, as an error in the caller's own code would."""


@dataclass
class _Made:
    """A call that has been prepared."""

    call: Call
    outcome: m.Outcome
    checked: AnyCall
    group: Group
    #: What the library returned: a handle until the call has been waited for.
    result: Any = None
    #: The handle that has been waited for, until it has been asked whether it is complete.
    waited: Any = None


class Calls:
    """Each method returns the outcomes of the calls that it has brought to an end."""

    def __init__(self, world: World, run: m.Run, send: Callable[[m.FromProcess], None]) -> None:
        self.world, self.command, self.send = world, run, send
        self.case, self.rank, self.key = run.case, run.rank, case_key(run.seed, run.case.id)
        self.in_flight: dict[int, _Made] = {}
        self.late: list[m.LateWrite] = []
        #: A second wait has gone wrong, and may still be under way.
        self.stuck = False
        #: It is in a stretch whose calls are timed.
        self.timed = False
        #: In a stretch: its calls by step, and those that are over and await the check.
        self._stretch: dict[int, _Made] = {}
        self._unchecked: list[_Made] | None = None
        calls = run.case.calls
        self._several_handles = sum(call.handle > 0 for call in calls) > 1
        #: The results that later calls must repeat, by step.
        self._results: dict[int | None, Array | None] = dict.fromkeys(call.like for call in calls)
        self.disruptive = run.case.disruptive

    @cached_property
    def _buffer_sizes(self) -> dict[str, int]:
        return bytes_needed(self.case)

    @property
    def in_stretch(self) -> bool:
        return self._unchecked is not None

    def members(self, group: int) -> tuple[int, ...]:
        capabilities = self.world.adapter.capabilities
        if self.world.left and capabilities.serial_after_shutdown:
            return (self.rank,)
        return (
            tuple(range(self.command.world_size))
            if group == WORLD
            else self.case.members(group, capabilities.group_order)
        )

    def allocate(self, step: Allocate) -> None:
        if self.rank in step.ranks or not step.ranks:
            self.late += self.world.finished.using(step.buffer)
            old = self.world.buffers.get(step.buffer)
            size = len(old.image) if old else self._buffer_sizes[step.buffer]
            self.world.buffers[step.buffer] = Storage(
                size, self.world.device, old if step.same_address else None
            )
            self.world.replaced.extend([old] if old and not step.same_address else [])

    def begin_stretch(self, start: int) -> None:
        stretch = self.case.steps[start]
        self._unchecked, self.timed = [], isinstance(stretch, Stretch) and stretch.timed
        for index, step in takewhile(
            lambda each: not isinstance(each[1], Check), islice(enumerate(self.case.steps), start, None)
        ):
            if isinstance(step, Call) and self.rank in self.members(step.group):
                self._stretch[index] = self._prepare(index, step)

    def end_stretch(self) -> list[m.Outcome]:
        over, self._unchecked, self._stretch = self._unchecked or [], None, {}
        self.timed = False
        return self._check(over)

    def _prepare(self, index: int, call: Call) -> _Made:
        members, world = self.members(call.group), self.world
        self.late += world.finished.using(call.inputs, call.outputs)
        rank, size = members.index(self.rank) if self.rank in members else 0, len(members)
        crowded = self.in_flight or (call.handle and self._several_handles)
        clause = "groups.isolated" if call.thread else "async.independent" if crowded else ""
        own = as_made_by(replace(call, root=0) if size == 1 else call, rank, size)
        device = torch.device("cpu") if call.trial == "misplaced" else world.device
        streams = (
            streams_of(self.case.steps, index, size, self.key)
            if call.chained or call.like is not None
            else None
        )
        promoted = world.adapter.capabilities.result_dtype(operator_of(call), call.dtype)
        where = members, rank, self.rank, (*self.key, index), device
        part = RankCall(
            own, *where, clause, world.buffers, streams, promoted if promoted != call.dtype else ""
        )
        return _Made(call, m.Outcome(index), self._checker(part), world.groups[call.group])

    def _checker(self, part: RankCall) -> AnyCall:
        call = part.call
        if call.trial in ("producer", "consumer", "freed"):
            return FreeingCall(part) if call.trial == "freed" else StreamCall(part)
        if not APIS[call.api].has_tensors:
            return ObjectCall(part)
        if has_gradient(call):
            return GradientCall(
                part, self.world.adapter.capabilities.gradient_scale(call.op, len(part.members))
            )
        return CheckedCall(part) if call.context == "default" else ContextCall(part)

    def make(self, index: int, call: Call) -> list[m.Outcome]:
        members = self.members(call.group)
        if self.rank not in members:
            return [self._call_as_non_member(self._prepare(index, call))] if call.outsiders else []
        made = self._stretch.get(index) or self._prepare(index, call)
        if call.joined != "alone" or call.graph:
            # The first of them has made them all.
            return (
                [] if made.outcome.start else self._replay(index) if call.graph else self._make_joined(index)
            )
        if self._needs_no_help(call):
            return [] if made.outcome.start else self._make_in_a_row(index)
        if call.chained:
            self._feed(index, made)
        watched = self.disruptive and bytes_of(call, len(members)) >= 2**22
        freeze = (lambda: self.send(m.Frozen())) if self.command.freeze else None
        with self.world.transfers.watch(freeze) if watched else contextlib.nullcontext():
            made.outcome.start = time.monotonic()
            try:
                made.result = made.checked.start(made.group)
            except Raised as raised:
                return [self._fail(made, raised)]
        if self.timed and call.mode == "async":
            made.outcome.issued = time.monotonic()
        if call.mode == "async" and call.handle:
            self.in_flight[call.handle] = made
            return []
        return self._finish(made, "wait" if call.mode == "async" else "")

    def _needs_no_help(self, call: Call) -> bool:
        """Whether it is a timed call that is one method of the adapter, with nothing to wait for or ask afterwards."""
        swallows = self.world.adapter.capabilities.fault_model == "swallows"
        return self.timed and call.mode == "blocking" and not (call.collective.point_to_point or swallows)

    def _make_in_a_row(self, start: int) -> list[m.Outcome]:
        """Make this call and those like it in a bare loop. Any work of ours between them would delay the peers."""
        later = (made for index, made in self._stretch.items() if index >= start)
        row = list(takewhile(lambda made: self._needs_no_help(made.call), later))
        mark, device, over = self.world.mark, self.world.device, self._unchecked or []
        self._unchecked, before, queued = over, len(over), device.type != "cpu"

        def loop(functions: list[Callable[[Request], Any]]) -> None:
            for made, function in zip(row, functions, strict=True):
                if mark:
                    mark(made.outcome.step)
                made.outcome.start = time.monotonic()
                made.result = function(made.checked.request)
                if queued:
                    finish_stream(device)
                made.outcome.end = time.monotonic()
                over.append(made)

        try:
            library(loop, [method(made.group, method_of(made.call)) for made in row])
        except Raised as raised:
            return [self._fail(row[len(over) - before], raised)]
        return []

    def _feed(self, index: int, made: _Made) -> None:
        source = self._stretch[source_of(self.case.steps, index) or 0]
        assert isinstance(source.checked, CheckedCall) and isinstance(made.checked, CheckedCall)
        made.checked.feed(library(source.checked.result, source.result))
        source.checked.superseded = works_in_place(made.call)

    def _start_together(self, start: int, axis: str) -> list[_Made]:
        """A call of the stretch, and those after it that have the same value on this axis."""
        later, value = (
            (made for index, made in self._stretch.items() if index >= start),
            getattr(self._stretch[start].call, axis),
        )
        together = list(takewhile(lambda made: getattr(made.call, axis) == value, later))
        for made in together:
            made.outcome.start = time.monotonic()
        return together

    def _replay(self, start: int) -> list[m.Outcome]:
        """Replay the graph of this call and its neighbours, after capturing it if it is new."""
        together, graphs = self._start_together(start, "graph"), self.world.graphs

        def make_calls() -> list[Any]:
            results = [made.checked.start(made.group) for made in together]
            return [
                library(each.wait) if made.call.mode == "async" else each
                for made, each in zip(together, results, strict=True)
            ]

        try:
            if (calls := tuple(made.call for made in together)) not in graphs:
                graphs[calls] = Graph(self.world.device, make_calls)
            graphs[calls].replay()
        except Raised as raised:
            raised.midway = not raised.absent
            return [self._fail(together[0], raised)]
        for made, result in zip(together, graphs[calls].results, strict=True):
            made.result = result
        return [outcome for made in together for outcome in self._finish(made, "")]

    def _make_joined(self, start: int) -> list[m.Outcome]:
        """Make this call and its joined neighbours as one. If that raises, it is the first one's error."""
        joined = self._start_together(start, "joined")
        first, requests = joined[0], [made.checked.request for made in joined]
        try:
            returned = self._fuse(first, requests) if first.call.joined == "fused" else self._block(joined)
            if requests[0].asynchronous and returned is not None:
                returned = library(returned.wait)
        except Raised as raised:
            if isinstance(raised.error, _Abandon):
                # Whether these calls were made is up to the library.
                self.world.abandoned += joined
                return []
            return [self._fail(first, raised)]
        results = iter(as_list(returned))
        for made, request in zip(joined, requests, strict=True):
            made.result = None if returned is None else list(islice(results, len(request.outputs)))
        return [outcome for made in joined for outcome in self._finish(made, "")]

    def _fuse(self, first: _Made, requests: list[Request]) -> Any:
        inputs, outputs = (
            [tensor for each in requests for tensor in getattr(each, side)] for side in ("inputs", "outputs")
        )
        if form_of(first.call).method == "allgather_coalesced":
            # Its outputs are ordered by rank first.
            count, ranks = form_of(first.call).tensors, range(len(requests[0].members))
            outputs = [t for rank in ranks for each in requests for t in each.outputs[rank * count :][:count]]
        return invoke(
            first.group, first.checked.part, dataclasses.replace(requests[0], inputs=inputs, outputs=outputs)
        )

    def _block(self, joined: list[_Made]) -> Any:
        first = joined[0]
        if not (block := getattr(first.group, "block", None)):
            raise lacking("coalescing block")
        functions = [method(made.group, method_of(made.call)) for made in joined]

        def body() -> None:
            for function, made in zip(functions, joined, strict=True):
                function(dataclasses.replace(made.checked.request, asynchronous=False))
            if first.call.joined == "abandoned":
                raise _Abandon

        return library(block, first.checked.request, body)

    def _call_as_non_member(self, made: _Made) -> m.Outcome:
        """A non-member's call may raise or do nothing."""
        with contextlib.suppress(Raised):
            result = made.checked.start(made.group)
            if made.checked.request.asynchronous:
                library(result.wait)
        made.outcome.violations = made.checked.touched("groups.outsiders")
        return made.outcome

    def wait(self, step: Wait) -> list[m.Outcome]:
        made = self.in_flight.pop(step.handle, None)
        return self._finish(made, step.how) if made else []

    def _finish(self, made: _Made, how: str) -> list[m.Outcome]:
        outcome, checked, scale, handle = made.outcome, made.checked, self.command.timeout_scale, made.result
        try:
            if how == "drop":
                made.result = handle = None
                gc.collect()
                # Nothing tells when the call is over, so its buffers are left alone for long enough.
                time.sleep(0.3 * scale)
            elif how:
                snapshot = checked.snapshot if self.world.device.type == "cpu" else list
                with checked.waiting():
                    made.result = wait_for(handle, how, self.rank, snapshot, scale, outcome)
                made.waited = handle
            if self.timed and self.world.device.type != "cpu":
                library(finish_stream, self.world.device)
            outcome.end = time.monotonic()
            if self.world.device.type == "cpu":
                self._ask_whether_over(made)
        except Raised as raised:
            raised.midway = True
            return [self._fail(made, raised)]
        if self._unchecked is not None:
            self._unchecked.append(made)
            return []
        self._check([made], watch=how != "twice")
        if how == "twice" and not outcome.error:
            harm = wait_again(handle, self.rank, checked.written_since, scale)
            outcome.violations += harm
            self.stuck |= bool(harm)
        return [outcome]

    def _ask_whether_over(self, made: _Made) -> None:
        handle, made.waited = made.waited, None
        if handle is not None:
            check_done(handle, self.rank, made.outcome)
        swallows = self.world.adapter.capabilities.fault_model == "swallows"
        if swallows and (hidden := library(made.group.error)) is not None:
            raise Raised(hidden)

    def _settle(self, made: _Made) -> None:
        """On an accelerator a call that has returned is only queued. It is over when the stream has got past it."""
        if self.world.device.type != "cpu":
            # A consumer must read its output first, or there would be no race to lose.
            if isinstance(made.checked, StreamCall):
                made.checked.consume()
            library(finish_stream, self.world.device)
            self._ask_whether_over(made)

    def _check(self, over: list[_Made], watch: bool = True) -> list[m.Outcome]:
        """Check calls that are over, overwrite their buffers, and with `watch` look for late writes to them."""
        wrong: set[int | None] = set()
        for made in over:
            outcome, checked = made.outcome, made.checked
            # What is wrong in a call's input says nothing about that call.
            if made.call.chained and source_of(self.case.steps, outcome.step) in wrong:
                wrong.add(outcome.step)
                continue
            try:
                self._settle(made)
                outcome.violations += checked.check(made.result) + self._compare_with_earlier(made)
            except Raised as raised:
                raised.midway = True
                self._fail(made, raised)
            outcome.digest, outcome.allocated = checked.digest, checked.allocated
            wrong.update([outcome.step] if any(each.mismatches for each in outcome.violations) else [])
        sound = [made for made in over if not made.outcome.error]
        for made in sound:
            made.checked.overwrite()
        for made in sound:
            outcome, checked, buffers = made.outcome, made.checked, (made.call.inputs, made.call.outputs)
            checked.remember()
            if watch and not outcome.violations:
                named = tuple(filter(None, buffers))
                self.world.finished.keep(
                    FinishedCall(
                        self.case,
                        self.command.seed,
                        outcome.step,
                        checked.written_since,
                        checked.size,
                        outcome.end,
                        named,
                    )
                )
        return [made.outcome for made in over]

    def _compare_with_earlier(self, made: _Made) -> list[m.Violation]:
        """Whether a call with the input values of an earlier one has the same result, as far as both go."""
        call, checked, index = made.call, made.checked, made.outcome.step
        if (call.like is None and index not in self._results) or not checked.request.outputs:
            return []
        assert isinstance(checked, CheckedCall)
        bits = self._results[index] = library(bits_of, checked.result(made.result), checked.dtype)
        earlier = None if call.like is None else self._results[call.like]
        if earlier is None or not len(
            changed := np.flatnonzero(differ(bits[: len(earlier)], earlier[: len(bits)]))
        ):
            return []
        first, before = changed[:1], self.case.steps[call.like or 0]
        assert isinstance(before, Call)
        now, then = (show(each[first], checked.dtype) for each in (bits, earlier))
        text = (
            f"rank {self.rank} output[{first[0]}] is {now}, but {then} from those inputs in step {call.like}"
        )
        return [m.Violation(determinism_clause(call, before), text)]

    def _fail(self, made: _Made, raised: Raised) -> m.Outcome:
        outcome = made.outcome
        outcome.end = time.monotonic()
        note_error(outcome, raised, self.world.adapter.is_disconnection)
        # A clean refusal has queued nothing, and earlier calls may still be under way on the current stream.
        if outcome.disconnection or raised.midway or self.command.persist:
            abandon_stream(self.world.device)
        outcome.violations += raised.violations + (
            [] if raised.optional else made.checked.touched("refusal.untouched")
        )
        if outcome.disconnection or self.command.persist or raised.optional:
            self.world.abandoned.append(made.checked)
        return outcome
