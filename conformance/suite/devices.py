"""On an accelerator: order with the current stream, the lifetime of buffers, graphs, and connecting lazily."""

from collections.abc import Iterator

from msgspec.structs import replace

from conformance.generate.programs import core_calls, own_world, stretch, usual
from conformance.generate.topic import SMOKE, Scenario, Tier
from conformance.spec.axes import Call
from conformance.spec.case import Allocate, Case, Fault, Leave, Pause, Step, Tolerate
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.spec.collectives import COLLECTIVES, CORE

REPLAYS = 5


def _trial(world: int, op: str, trial: str, mode: str) -> list[Step] | None:
    # An input that is also the output cannot be dropped.
    if trial == "freed" and (mode == "blocking" or COLLECTIVES[op].in_place):
        return None
    call = usual(op, world, data="4mib", mode=mode, trial=trial)
    return [call] if call else None


def _graph(world: int, op: str, mix: str, size: str, mode: str) -> list[Step] | None:
    def on(name: str, op: str, graph: int = 0) -> Call | None:
        return usual(op, world, data=size, mode=mode, inputs=f"{name}_in", outputs=f"{name}_out", graph=graph)

    if not (first := on("a", op, 1)):
        return None
    graph = [first, on("b", "allreduce", 1)]
    other = {"alone": [], "eager": [on("c", op)], "graphs": [on("c", op, 2)]}[mix]
    steps: list[Step] = [Allocate(f"{name}_{side}") for name in "abc" for side in ("in", "out")]
    # A library may connect, or allocate, in its first call of a kind, and neither can be captured.
    steps += [replace(call, graph=0) for call in graph if call]
    for turn in range(REPLAYS):
        steps += stretch(Pause(turn % world, 0.005), *((*other, *graph) if turn % 2 else (*graph, *other)))
    return steps


def _lazy_connect(world: int, op: str, fault: str) -> list[Step] | None:
    if world < 2 or not (call := usual(op, world)):
        return None
    form = replace(own_world(world), lazy=True)
    if fault == "none":
        return [form, call, *core_calls(world), Leave()]
    return [form, Tolerate("faults.lazy_connect"), Fault(fault, (world - 1,)), call]


DEVICE = Scenario(
    "device",
    {"op": CORE, "trial": tuple(DEVICE_TRIALS), "mode": ("blocking", "async")},
    _trial,
    "Calls that must stay in order with the accelerator's streams, and keep their buffers.",
)
GRAPH = Scenario(
    "graph",
    {
        "op": CORE,
        "mix": ("alone", "eager", "graphs"),
        "sizes": ("n30", "4mib"),
        "mode": ("blocking", "async"),
    },
    _graph,
    "Calls are captured in a graph, and replayed with new contents among eager calls and other graphs.",
)
LAZY_CONNECT = Scenario(
    "lazy_connect",
    {"op": CORE, "fault": ("none", "kill", "stop")},
    _lazy_connect,
    "The library connects only at the first call, which must be right, and should time out if a peer is lost.",
)
SCENARIOS = (DEVICE, GRAPH, LAZY_CONNECT)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.device == "cpu":
        return
    if tier.level == SMOKE:
        yield from DEVICE.cases(tier, tier.near(2))
        yield from GRAPH.cases(tier, tier.near(2), sizes=["n30"], mode=["blocking"])
        yield from LAZY_CONNECT.cases(tier, tier.near(2), op=["allreduce"], fault=["none", "kill"])
    else:
        yield from DEVICE.cases(tier, tier.near(1, 2, 4))
        yield from GRAPH.cases(tier, tier.near(1, 2, 4))
        yield from LAZY_CONNECT.cases(tier, tier.near(2))
