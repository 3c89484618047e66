"""Live buffers: used again, replaced, viewed, and passed from one call to the next."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from conformance.generate.buffers import result_buffer
from conformance.generate.calls import plan_of
from conformance.generate.covering import Factor
from conformance.generate.programs import DATA_OPS, everyday, stretch, usual
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.axes import AXES, Call
from conformance.spec.case import Allocate, Case, Pause, Step
from conformance.spec.collectives import COLLECTIVES, MIXED_OPS
from conformance.suite.values import MODE, ON, OPERATOR, ROOT, SIDE


def _reuse(world: int, op: str, how: str, size: str, mode: str) -> list[Step] | None:
    """The same call, turn after turn with new contents. What happens between two turns is `how`."""
    steps: list[Step] = [Allocate("in"), Allocate("out")]
    for first in everyday(op, world, data=size, mode=mode, inputs="in", outputs="out"):
        for turn in range(6):
            changes: dict[str, dict[str, Any]] = {
                "resized": {"size": ("n8", size, f"{size}_more" if size.endswith("b") else "n31")[turn % 3]},
                "retyped": {"dtype": ("float32", "int32", "float16")[turn % 3]},
                "swapped": {"inputs": "out", "outputs": "in"} if turn % 2 else {},
                "rerooted": {"root": turn % world} if first.collective.rooted else {},
            }
            # The first two turns are alike, since a library may remember a buffer only once it has seen it twice.
            if turn > 1 and how in ("new_in", "new_out", "address"):
                ranks = () if how == "address" else (turn % world,)
                names = ("in", "out") if how == "address" else (how.removeprefix("new_"),)
                steps += [Allocate(name, ranks, how == "address") for name in names]
            steps.append(replace(first, **changes.get(how, {})))
    idle = (how == "rerooted" and not COLLECTIVES[op].rooted) or (
        how == "new_out" and COLLECTIVES[op].in_place
    )
    return None if idle or len(steps) == 2 else steps


def _shared(world: int, op: str, size: str) -> list[Step] | None:
    """Each other collective is given the tensors that this one has just had."""
    live: dict[str, Any] = {"inputs": "in", "outputs": "out"}
    ours = everyday(op, world, data=size, **live)
    others = [
        call for other in MIXED_OPS if other in DATA_OPS for call in everyday(other, world, data=size, **live)
    ]
    return (
        [Allocate("in"), Allocate("out"), *(c for other in others for c in (ours[0], other))]
        if ours
        else None
    )


#: Calls whose blocks fit each other. A star marks one whose single block is a whole list of the others.
_CHAINS = {
    "sharded": ("reduce_scatter", "allgather", "reduce_scatter"),
    "routed": ("alltoall", "alltoall", "reduce_scatter"),
    "summed": ("allreduce", "allreduce", "broadcast"),
    "gathered": ("broadcast", "allgather", "*allreduce"),
    "passed": ("allreduce", "sendrecv", "sendrecv"),
}


def _chain(world: int, name: str, api: str, count: str, mode: str) -> list[Step] | None:
    """Each call's result is the next one's input, and nothing looks at it in between."""
    calls: list[Call] = []
    buffer = "b0"
    for turn, link in enumerate(_CHAINS[name], 1):
        op = link.lstrip("*")
        form = "single" if "single" in COLLECTIVES[op].forms else ""
        size = f"n{int(count) * (world if link != op else 1)}"
        call = usual(op, world, turn, size, form, api=api, mode=mode, values="whole", optional=True)
        if not call:
            return None
        calls.append(replace(call, inputs=buffer, outputs=f"b{turn}", chained=turn > 1))
        buffer = result_buffer(calls[-1])
    return [*(Allocate(f"b{n}") for n in range(len(calls) + 1)), *stretch(Pause(world - 1, 0.005), *calls)]


REUSE = Scenario(
    "reuse",
    {
        "op": DATA_OPS,
        "reuse": ("same", "new_in", "new_out", "address", "resized", "retyped", "swapped", "rerooted"),
        "sizes": ("n30", "64kib", "1mib", "16mib"),
        "mode": ("blocking", "async"),
    },
    _reuse,
    "The same buffers are used again with new contents, while some ranks replace theirs.",
)
CHAIN = Scenario(
    "chain",
    {
        "chain": tuple(_CHAINS),
        "api": ("plain", "functional"),
        "count": ("7", "1024", "65537"),
        "mode": ("blocking", "async"),
    },
    _chain,
    "One call's result is the next one's input, with nothing in between.",
)
SHARED = Scenario(
    "shared",
    {"op": DATA_OPS, "sizes": ("n30", "n16384")},
    _shared,
    "Different collectives take turns on the same tensors.",
)
SCENARIOS = (REUSE, SHARED, CHAIN)

_VIEWS = Factor("views", AXES["views"].values[1:])
_SIZE = Factor("size", ("n30", "n64", "n1", "s3x5", "64kib", "1mib_more"))


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from REUSE.cases(
            tier, tier.near(2), reuse=["same", "new_in", "resized"], sizes=["n30"], mode=["blocking"]
        )
        yield from CHAIN.cases(tier, tier.near(3), count=["7"], mode=["blocking"])
    elif tier.level == DEFAULT:
        yield from REUSE.cases(tier, tier.near(3), sizes=["n30", "64kib"], mode=["blocking"])
        yield from REUSE.cases(tier, tier.near(2), sizes=["1mib"], mode=["blocking"])
        yield from REUSE.cases(tier, tier.near(4), reuse=["same", "address"], sizes=["64kib"], mode=["async"])
        yield from CHAIN.cases(tier, tier.near(2, 4))
        yield from SHARED.cases(tier, tier.near(2))
    else:
        yield from REUSE.cases(tier, tier.near(2, 4, 8), sizes=["n30", "64kib", "1mib"])
        yield from REUSE.cases(tier, tier.near(2), sizes=["16mib"], mode=["blocking"])
        yield from CHAIN.cases(tier, tier.worlds)
        yield from SHARED.cases(tier, tier.near(3, 8))
    for op in DATA_OPS:
        form = form_factor(op)
        assert form is not None
        views = CallSpace(op, tier, [_VIEWS, form, _SIZE, ROOT, MODE, OPERATOR])
        negated = CallSpace(op, tier, [form, SIDE, ON], layout="negated")
        if tier.level == SMOKE:
            points = [views.plain("views")]
        elif tier.level == DEFAULT:
            points = [views.plain("views", name) for name in ("form", "root", "size", "world")]
            yield from negated.cases(negated.plain("form", "side"))
        else:
            points = [views.pairwise()]
            yield from negated.cases(negated.pairwise())
        yield from (case for case in views.cases(*points) if _has_list(case))


def _has_list(case: Case) -> bool:
    """A single tensor is a view of its buffer in every case."""
    (call,) = case.calls
    plan = plan_of(call, call.root, case.world_size)
    return max(len(plan.inputs), len(plan.outputs)) > 1
