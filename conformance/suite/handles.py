"""Handles: the ways to wait, and many operations in flight."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from conformance.generate.programs import EVERY_OP, MIXED, own_world, series, stretch, usual
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.axes import Call
from conformance.spec.case import Abort, Case, Fault, FreeGroup, MakeGroup, Pause, Step, Sync, Tolerate, Wait
from conformance.spec.collectives import COLLECTIVES

_SIZES = {
    "same": ("n30",),
    "varied": ("n1000", "n1", "64kib", "n30", "empty"),
    "large": ("1mib", "n30", "1mib"),
}


def _handle(world: int, op: str, how: Any) -> list[Step] | None:
    """One rank comes late, so the others' handles cannot be complete yet. The last pause shows late writes."""
    call = usual(op, world, 0, mode="async", handle=1, form="plain" if COLLECTIVES[op].point_to_point else "")
    return [Pause(0, 0.02), call, Wait(1, how), Pause(world - 1, 0.02)] if call else None


def _in_flight(world: int, op: str, count: str, sizes: str, order: str) -> list[Step] | None:
    calls = []
    for turn, call in enumerate(series(op, world, int(count), mode="async")):
        size = _SIZES[sizes][turn % len(_SIZES[sizes])] if COLLECTIVES[call.op].has_data else call.size
        calls.append(replace(call, handle=turn + 1, size=size))
    handles = [call.handle for call in calls]
    waits = {
        "forward": handles,
        "backward": handles[::-1],
        "shuffled": sorted(handles, key=lambda h: h * 37 % 11),
    }
    # With one rank late, everything is queued on the others before anything can finish.
    return [Pause(world - 1, 0.01), *calls, *(Wait(handle) for handle in waits[order])] if calls else None


def _mishandled(world: int, op: str, how: str) -> list[Step] | None:
    """What programs do to a call in flight, though no library promises to bear it. One rank is late."""
    form = "plain" if COLLECTIVES[op].point_to_point else ""
    call = usual(op, world, 0, form=form, mode="async", handle=1)
    if not call or world < 2:
        return None
    late, everyone = Pause(world - 1, 0.1), tuple(range(world))
    steps: dict[str, list[Step]] = {
        # The allreduce tells each rank that all have dropped theirs and given it time.
        "dropped": [
            Tolerate("async.dropped", True),
            *stretch(late, call, Wait(1, "drop"), Call("allreduce")),
        ],
        "impatient": [Tolerate("async.timeout"), late, call, Wait(1, "short")],
        "destroyed": [
            *(MakeGroup(1, everyone), Tolerate("groups.in_flight")),
            *(late, replace(call, group=1), FreeGroup(1), Wait(1)),
        ],
        "aborted": [Tolerate("groups.in_flight"), late, call, Pause(0, 0.02), Abort(), Wait(1)],
        "failing": [call, Wait(1), Fault("kill", (0,), "pending"), call, Wait(1, "future"), Sync()],
    }
    return [own_world(world), *steps[how]]


MISHANDLED = Scenario(
    "mishandled",
    {"op": EVERY_OP, "wait": ("dropped", "impatient", "destroyed", "aborted", "failing")},
    _mishandled,
    "A handle is dropped, times out or loses its group; or its future's call fails.",
)
HANDLE = Scenario(
    "handle",
    {"op": EVERY_OP, "wait": ("wait", "twice", "poll", "future", "callback", "timeout")},
    _handle,
    "Each way to wait for an async call, while one rank is late.",
)
IN_FLIGHT = Scenario(
    "inflight",
    {
        "op": (MIXED, *EVERY_OP),
        "count": ("2", "10", "70", "300"),
        "sizes": tuple(_SIZES),
        "wait": ("forward", "backward", "shuffled"),
    },
    _in_flight,
    "Many async calls in flight at once, waited for in different orders.",
)
SCENARIOS = (HANDLE, IN_FLIGHT, MISHANDLED)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from HANDLE.cases(tier, tier.near(2))
        yield from HANDLE.cases(tier, tier.near(3), wait=["wait"])
        yield from IN_FLIGHT.cases(tier, tier.near(3), count=["10"], sizes=["same"], wait=["backward"])
        yield from IN_FLIGHT.cases(tier, tier.near(2), count=["10"], sizes=["same"], wait=["forward"])
    elif tier.level == DEFAULT:
        yield from MISHANDLED.cases(
            tier, tier.near(2), op=["allreduce", "allgather", "broadcast", "sendrecv"]
        )
        yield from IN_FLIGHT.cases(tier, tier.near(2), count=["2", "10"], sizes=["same", "varied"])
        yield from IN_FLIGHT.cases(tier, tier.near(4), count=["10"], wait=["shuffled"])
        yield from IN_FLIGHT.cases(tier, tier.near(2), count=["70"], sizes=["same"], wait=["shuffled"])
    else:
        yield from HANDLE.cases(tier, tier.worlds)
        yield from MISHANDLED.cases(tier, tier.near(3))
        yield from IN_FLIGHT.cases(tier, tier.near(2, 3, 8), count=["2", "10", "70"])
        yield from IN_FLIGHT.cases(tier, tier.near(3), count=["300"], sizes=["same"])
