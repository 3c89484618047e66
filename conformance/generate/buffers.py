"""Where a call's tensors lie in their buffers, and how data flows from call to call through live buffers."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from conformance.generate.calls import layout_of, plan_of, works_in_place
from conformance.spec.axes import Call
from conformance.spec.case import NO_OP, Allocate, Case, Check, Pause, Step, Stretch, Wait
from conformance.spec.collectives.plan import Shape
from conformance.spec.dtypes import DTYPES
from conformance.spec.layouts import place, span

#: Bytes of guard cells around a tensor. Tensors that have buffers to themselves start at multiples of the second.
GUARD_BYTES = 512
ALIGNMENT = 64
#: Elements between `gapped` views.
_GAP = 3


class Cells(NamedTuple):
    """The cells of a buffer that belong to one tensor, its guards included. In elements."""

    start: int
    #: The guard cells before the tensor's own storage, and all cells.
    lead: int
    length: int


@lru_cache(maxsize=1024)
def slots(shapes: tuple[Shape, ...], layout: str, views: str, itemsize: int) -> tuple[Cells, ...]:
    """One for each tensor of a list that shares a buffer."""
    guard, found, start = GUARD_BYTES // itemsize, {}, 0
    order = list(range(len(shapes)))[:: -1 if views == "reversed" else 1]
    for index in order:
        cells, alone = span(shapes[index], place(layout, shapes[index])), views == "separate"
        lead = guard if alone or index == order[0] else 0
        trail = guard if alone or index == order[-1] else _GAP if views == "gapped" else 0
        found[index] = Cells(start, lead, lead + cells + trail)
        start += lead + cells + trail
        start += -start % max(ALIGNMENT // itemsize, 1) if alone else 0
    return tuple(found[index] for index in range(len(shapes)))


def slots_of_side(call: Call, side: str, rank: int, size: int) -> tuple[Cells, ...]:
    shapes = tuple(buffer.shape for buffer in getattr(plan_of(call, rank, size), side))
    return slots(shapes, layout_of(call, side, rank, size), call.views, DTYPES[call.dtype].itemsize)


def bytes_needed(case: Case) -> dict[str, int]:
    """What each live buffer must hold for the largest call on any rank."""
    needed: dict[str, int] = defaultdict(lambda: GUARD_BYTES)
    for call in set(case.calls):
        for side in (side for side in ("inputs", "outputs") if getattr(call, side)):
            size = _bytes_of_side(replace(call, inputs="", outputs=""), side, len(case.ranks(call.group)))
            needed[getattr(call, side)] = max(needed[getattr(call, side)], size)
    return needed


@lru_cache(maxsize=256)
def _bytes_of_side(call: Call, side: str, size: int) -> int:
    ends = (
        each.start + each.length for rank in range(size) for each in slots_of_side(call, side, rank, size)
    )
    return max(ends, default=0) * DTYPES[call.dtype].itemsize


def result_buffer(call: Call) -> str:
    return call.inputs if works_in_place(call) else call.outputs


def source_of(steps: Sequence[Step], index: int) -> int | None:
    """For a chained call, the step of its stretch whose result is its input."""
    call = steps[index]
    assert isinstance(call, Call)
    for earlier in range(index - 1, -1, -1):
        if isinstance(step := steps[earlier], Stretch):
            break
        if isinstance(step, Call) and result_buffer(step) == call.inputs:
            return earlier
    return None


def without(case: Case, removed: Collection[int]) -> tuple[Step, ...]:
    """The steps without some of them, and without the calls that need those."""
    gone = set(removed)
    for index, step in enumerate(case.steps) if gone else ():
        if isinstance(step, Call) and (
            step.like in gone or (step.chained and source_of(case.steps, index) in gone)
        ):
            gone.add(index)
    return tuple(NO_OP if index in gone else step for index, step in enumerate(case.steps))


def why_no_program(case: Case) -> tuple[int, str] | None:
    """The first step that misuses a live buffer or a stretch, and how; or None."""
    allocated: set[str] = set()
    #: The buffers of this stretch's calls, or None outside a stretch.
    taken: set[str] | None = None
    for index, step in enumerate(case.steps):
        if isinstance(step, Stretch | Check):
            if (taken is None) != isinstance(step, Stretch):
                return index, "stretches and checks must take turns"
            taken = set() if taken is None else None
        elif taken is not None and not isinstance(step, Call | Wait | Pause):
            return index, "a stretch has only calls, waits and pauses"
        elif isinstance(step, Allocate):
            allocated.add(step.buffer)
        elif isinstance(step, Call):
            if problem := _misuse(case, index, step, allocated, taken):
                return index, problem
            if taken is not None:
                taken |= {step.inputs, step.outputs} - {""}
    return None if taken is None else (len(case.steps) - 1, "the last stretch is never checked")


def _misuse(case: Case, index: int, call: Call, allocated: set[str], taken: set[str] | None) -> str | None:
    if missing := {call.inputs, call.outputs} - allocated - {""}:
        return f"the buffer {min(missing)} has not been allocated"
    if taken is None and (call.chained or call.joined != "alone" or call.graph):
        return "a call is chained, joined or captured only in a stretch"
    if taken and (call.outputs in taken or (call.inputs in taken and not call.chained)):
        return "a buffer cannot be refilled in a stretch"
    if call.like is not None and not (0 <= call.like < index and isinstance(case.steps[call.like], Call)):
        return f"step {call.like} is no earlier call"
    if not call.chained:
        return None
    if (source := source_of(case.steps, index)) is None:
        return f"no call of this stretch leaves a result in {call.inputs}"
    before, size = case.steps[source], len(case.ranks(call.group))
    assert isinstance(before, Call)
    for rank in range(size):
        given, wanted = plan_of(before, rank, size).outputs, plan_of(call, rank, size).inputs
        alike = (before.dtype, before.group, len(given)) == (call.dtype, call.group, 1)
        if not alike or [prod(each.shape) for each in given] != [prod(each.shape) for each in wanted]:
            return f"the result of step {source} does not fit its input"
    return None
