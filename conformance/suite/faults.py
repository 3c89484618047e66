"""When a peer fails, a survivor gets the right data or an error, in time, then and on every later call."""

from collections.abc import Iterator
from itertools import cycle

from msgspec.structs import replace

from conformance.generate.programs import own_world, usual
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.axes import Call
from conformance.spec.case import Case, Fault, FormWorld, Leave, MakeGroup, Step, Sync, Wait
from conformance.spec.collectives import CORE
from conformance.spec.faults import FAULTS

OPS = (*CORE, "barrier")
MOMENTS = ("formation", "first", "between", "transfer", "inflight", "recovery")
VICTIMS = ("root", "leaf", "rank0", "two")


def _victims(victim: str, world: int) -> tuple[int, ...] | None:
    """The root is rank 1, so that it is not also rank 0."""
    if world < (3 if victim == "two" else 2):
        return None
    return {"root": (1,), "leaf": (world - 1 if world > 2 else 0,), "rank0": (0,), "two": (1, world - 1)}[
        victim
    ]


def _fault(world: int, op: str, name: str, moment: str, victim: str) -> list[Step] | None:
    kind, victims, call = FAULTS[name], _victims(victim, world), usual(op, world)
    timing = {"first": "idle", "between": "idle", "transfer": "transfer"}.get(moment, "pending")
    if (
        not victims
        or not call
        or timing not in kind.timings
        or (moment == "transfer" and not call.has_tensors)
    ):
        return None
    if kind.needs_world and moment in ("formation", "recovery"):
        return None
    fault, form = Fault(name, victims, timing), own_world(world)  # type: ignore[arg-type]
    lead_up: list[Step]
    if moment == "formation":
        lead_up = [fault, form, call]
    elif moment == "recovery":
        # One more process was in the first world, and is lost before the one that this fault is injected into.
        first: list[Step] = [
            FormWorld(tuple(range(world + 1))),
            Fault("kill", (world,)),
            Call("allreduce", optional=True),
            Sync(),
        ]
        lead_up = [*first, fault, form, call]
    elif moment == "transfer":
        large = replace(call, size="16mib")
        lead_up = [form, large, fault, large]
    elif moment == "inflight":
        flights = [replace(call, mode="async", handle=handle) for handle in (1, 2)]
        lead_up = [form, call, fault, *flights, Wait(1), Wait(2)]
    else:
        lead_up = [form, *([call] if moment == "between" else []), fault, call]
    later = [call] if op == "allreduce" else [call, Call("allreduce", optional=True)]
    return [*lead_up, Sync(), *later, Leave()]


def _isolation(world: int, op: str, name: str, order: str) -> list[Step] | None:
    """A group without the victim is used, either before or after the world has noticed the fault."""
    call = usual(op, world - 1, group=1) if world >= 3 else None
    if not call:
        return None
    calls = [call, Call("allreduce", optional=True), call] if order == "around" else [call]
    start: list[Step] = [own_world(world), MakeGroup(1, tuple(range(world - 1))), call]
    return [*start, Fault(name, (world - 1,)), *calls, Leave()]


def _in_group(world: int, op: str, name: str, moment: str) -> list[Step] | None:
    """A member of a sub-group fails. Many libraries connect a group only in its first call."""
    if world < 3 or not (call := usual(op, world - 1, group=1)):
        return None
    start: list[Step] = [own_world(world), MakeGroup(1, tuple(range(1, world)))]
    return [*start, *([call] if moment == "between" else []), Fault(name, (world - 1,)), call, Leave()]


IN_GROUP = Scenario(
    "member",
    {"op": OPS, "fault": ("kill", "stop"), "moment": ("first", "between")},
    _in_group,
    "A member of a sub-group fails. The others must get the right data or an error, in time.",
)
FAULT = Scenario(
    "fault",
    {"op": OPS, "fault": tuple(FAULTS), "moment": MOMENTS, "victim": VICTIMS},
    _fault,
    "A rank dies, stalls or is cut off. The others must get the right data or an error, in time.",
)
ISOLATION = Scenario(
    "isolation",
    {"op": OPS, "fault": ("kill", "stop", "partition"), "moment": ("after", "around")},
    _isolation,
    "A rank fails, and a group that does not contain it must keep working.",
)
SCENARIOS = (FAULT, ISOLATION, IN_GROUP)

#: The default profile's sample of moments. A fault that is noticed at once costs little, so those have more.
_SAMPLE = {
    "kill": MOMENTS,
    "exit": ("first", "inflight"),
    "exception": ("between",),
    "stop": ("formation", "transfer", "inflight"),
    "freeze": ("between", "transfer"),
    "pause": ("transfer", "first"),
    "skip": ("first", "between"),
    "late": ("between", "inflight"),
    "straggler": ("formation", "between", "inflight"),
    "abort": ("between", "inflight"),
    "shutdown": ("between",),
    "partition": ("between", "transfer"),
    "blip": ("between", "transfer"),
    "storeloss": ("formation", "between"),
    "reset": ("between", "transfer", "inflight"),
}


def cases(tier: Tier) -> Iterator[Case]:
    def some(world: int, op: str, fault: str, moment: str, victim: str) -> Iterator[Case]:
        return FAULT.cases(tier, tier.near(world), op=[op], fault=[fault], moment=[moment], victim=[victim])

    if tier.level == SMOKE:
        yield from some(3, "allreduce", "kill", "between", "leaf")
        yield from some(3, "allreduce", "kill", "first", "leaf")
        yield from ISOLATION.cases(tier, tier.near(3), op=["allreduce"], fault=["kill"])
        yield from some(2, "allreduce", "late", "between", "root")
        yield from some(2, "allreduce", "straggler", "between", "root")
    elif tier.level == DEFAULT:
        ops, victims = cycle(CORE), cycle(VICTIMS)
        for fault, moments in _SAMPLE.items():
            for moment, op, victim in zip(moments, ops, victims, strict=False):
                yield from some(4 if victim == "two" else 3, op, fault, moment, victim)
        # Each collective has its own way to swallow an error, and its own way to miss a timeout.
        for op in OPS:
            yield from some(3, op, "kill", "between", "root")
            yield from some(3, op, "kill", "transfer", "root")
            yield from some(2, op, "stop", "between", "root")
        # Where data flows one way, only the send itself can notice that its peer has stalled.
        for op in ("broadcast", "sendrecv"):
            yield from some(2, op, "stop", "transfer", "leaf")
        yield from some(3, "allreduce", "kill", "transfer", "leaf")
        yield from some(3, "allreduce", "kill", "inflight", "rank0")
        yield from some(3, "broadcast", "kill", "between", "leaf")
        yield from IN_GROUP.cases(tier, tier.near(3), op=["allreduce"])
    else:
        yield from FAULT.cases(tier, tier.near(3))
        yield from ISOLATION.cases(tier, tier.near(4))
        yield from IN_GROUP.cases(tier, tier.near(4))
