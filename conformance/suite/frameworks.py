"""Calls as frameworks make them: coalesced, routed, inside autograd's modes, and with lazy results."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from msgspec.structs import replace

from conformance.generate.calls import why_invalid
from conformance.generate.covering import Factor
from conformance.generate.programs import DATA_OPS, core_calls, everyday, own_world, stretch
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.apis import FUNCTIONAL_APIS
from conformance.spec.axes import AXES, Call
from conformance.spec.case import Case, Pause, Step
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.contexts import CONTEXTS
from conformance.spec.sizes import size_of_bytes
from conformance.suite.values import MODE, ROOT

#: For each collective, the form of a block's members and the form of a coalesced call.
_COALESCING = {
    "allreduce": ("plain", "coalesced"),
    "allgather": ("single", "single_coalesced"),
    "reduce_scatter": ("single", "single_coalesced"),
}
_JOINS: dict[str, dict[str, str]] = {
    "block": {"joined": "block"},
    "fused": {"joined": "fused"},
    "functional": {"joined": "fused", "api": "functional"},
    "listed": {"joined": "fused", "form": "coalesced"},
}
#: How the members differ.
_MEMBERS: dict[str, list[dict[str, str]]] = {
    "shape": [{"size": size} for size in ("n1", "s3x5", "empty", "n1000", "n7")],
    "width": [{"dtype": dtype, "values": "random"} for dtype in ("float32", "int64", "uint8", "float64")],
    "halves": [{"dtype": dtype} for dtype in ("bfloat16", "float16")],
    "kind": [{"dtype": dtype} for dtype in ("int32", "float32")],
    "operator": [{"operator": operator} for operator in ("sum", "max", "avg")],
    "layout": [{"layout": layout} for layout in ("contiguous", "offset", "contiguous")],
    "count": [{"size": f"n{1 + turn % 5}"} for turn in range(70)],
}
_TOTALS = {size_of_bytes(2**octave): 2**octave for octave in range(10, 28)} | {"25mib": 25 * 2**20}


def _joined(world: int, op: str, how: str, members: list[dict[str, Any]], mode: str) -> list[Step] | None:
    if how == "listed" and op != "allgather":
        return None
    fields: dict[str, Any] = {"form": _COALESCING[op][how != "block"], "mode": mode} | _JOINS[how]
    calls = [Call(op, **fields, **member) for member in members]
    return None if any(why_invalid(call, world) for call in calls) else stretch(*calls)


def _coalesced(world: int, op: str, how: str, differing: str, mode: str) -> list[Step] | None:
    if differing == "operator" and how != "block":
        return None
    return _joined(world, op, how, _MEMBERS[differing], mode)


def _bucket(world: int, op: str, how: str, total: str) -> list[Step] | None:
    """Members that add up to a limit exactly; and that cross it inside the last member, and between two."""
    half, quarter = (size_of_bytes(_TOTALS[total] // parts) for parts in (2, 4))
    lists = [quarter, half, quarter], [half, quarter, f"{quarter}_more"], ["n3", half, half, "n5"]
    stretches = [_joined(world, op, how, [{"size": size} for size in sizes], "blocking") for sizes in lists]
    return [step for steps in stretches for step in steps or ()] or None


def _abandoned(world: int, op: str) -> list[Step]:
    """The caller's own code raises inside a block. Later calls must still be made."""
    call = Call(op, _COALESCING[op][0])
    return [own_world(world), *stretch(replace(call, joined="abandoned")), call, *core_calls(world)]


def _lazy(world: int, op: str, use: str, api: str) -> list[Step] | None:
    """A peer is late, so the result cannot be there yet when it is used."""
    calls = everyday(op, world, api=api, use=use)
    return [Pause(world - 1, 0.1), replace(calls[-1], optional=False)] if calls and world > 1 else None


def _temporary(world: int, op: str) -> list[Step] | None:
    """Nothing but the library refers to the inputs while the call waits for a late peer."""
    calls = everyday(op, world, data="256kib", mode="async", context="temporary")
    return [step for call in calls for step in (Pause(world - 1, 0.02), call)] or None


def _determinism(world: int, op: str, dtype: str) -> list[Step] | None:
    """The same values again with another rank late; and for allreduce, in shorter and shorter messages."""
    if world < 3:
        return None
    call = replace(everyday(op, world, data="1mib", dtype=dtype, values="random")[-1], optional=False)
    steps: list[Step] = [
        call,
        *(s for rank in (0, world - 1) for s in (Pause(rank, 0.01), replace(call, like=0))),
    ]
    shorter = ("64kib", "n1000", "n30") if op == "allreduce" else ()
    return [*steps, *(replace(call, size=size, like=0) for size in shorter)]


COALESCED = Scenario(
    "coalesced",
    {
        "op": tuple(_COALESCING),
        "join": tuple(_JOINS),
        "changing": tuple(_MEMBERS),
        "mode": ("blocking", "async"),
    },
    _coalesced,
    "A coalesced call or a coalescing block, whose members differ.",
)
BUCKET = Scenario(
    "bucket",
    {"op": tuple(_COALESCING), "join": tuple(_JOINS), "sizes": tuple(_TOTALS)},
    _bucket,
    "Coalesced members whose total is at, or just over, a limit for fusing or staging.",
)
ABANDONED = Scenario(
    "abandoned",
    {"op": tuple(_COALESCING)},
    _abandoned,
    "Calls after a coalescing block was left by an exception.",
)
LAZY = Scenario(
    "lazy",
    {"op": DATA_OPS, "use": AXES["use"].values[1:], "api": FUNCTIONAL_APIS},
    _lazy,
    "A functional result is viewed or pickled, or its input is changed, before it is there.",
)
TEMPORARY = Scenario(
    "temporary", {"op": DATA_OPS}, _temporary, "The caller drops an async call's inputs at once."
)
DETERMINISM = Scenario(
    "determinism",
    {"op": ("allreduce", "reduce_scatter", "reduce"), "dtype": ("bfloat16", "float32")},
    _determinism,
    "The same inputs again, and in a shorter message, should give the same bits.",
)
SCENARIOS = (COALESCED, BUCKET, ABANDONED, LAZY, TEMPORARY, DETERMINISM)

_CONTEXT = Factor("context", tuple(name for name in CONTEXTS if name not in ("default", "temporary")))
_GROUP = Factor("group", ("world",), ("tail",))


def cases(tier: Tier) -> Iterator[Case]:
    two, three = tier.near(2), tier.near(3)
    if tier.level == SMOKE:
        yield from COALESCED.cases(tier, two, changing=["shape", "operator"], mode=["blocking"])
        yield from LAZY.cases(tier, two, op=["allreduce"], api=["functional"])
        yield from DETERMINISM.cases(tier, tier.near(4), op=["allreduce"], dtype=["bfloat16"])
        contexts = CallSpace("allreduce", tier, [_CONTEXT, MODE])
        yield from contexts.cases(contexts.plain("context"))
        return
    worlds = three if tier.level == DEFAULT else tier.near(2, 3, 8)
    for scenario in (COALESCED, LAZY, TEMPORARY):
        yield from scenario.cases(tier, worlds)
    yield from ABANDONED.cases(tier, two)
    yield from DETERMINISM.cases(tier, tier.near(4) if tier.level == DEFAULT else tier.worlds)
    if tier.level == DEFAULT:
        totals = list(_TOTALS)
        yield from BUCKET.cases(tier, two, join=["fused"], sizes=totals[:13])
        yield from BUCKET.cases(tier, three, join=["block", "functional"], sizes=totals[:11:5])
        yield from BUCKET.cases(tier, two, op=["allreduce"], join=["fused"], sizes=["25mib", "64mib"])
    else:
        yield from BUCKET.cases(tier, two)
    yield from _contexts(tier)
    yield from _added_forms(tier)


def _contexts(tier: Tier) -> Iterator[Case]:
    for op, api in product(DATA_OPS, ("plain", "functional")):
        if form := form_factor(op, api):
            forms = Factor("form", (*form.common, *(name for name in form.masking if "coalesced" in name)))
            calls = CallSpace(op, tier, [_CONTEXT, forms, MODE], api=api)
            yield from calls.cases(
                calls.plain("context", "form", "mode") if tier.level == DEFAULT else calls.pairwise()
            )


def _added_forms(tier: Tier) -> Iterator[Case]:
    """Routed splits, other dimensions, high tags, floods of messages, and monitored barriers."""
    sizes = Factor("size", ("n30", "s3x5", "s1x2", "s4x64", "n1", "n1000"))
    for op, collective in COLLECTIVES.items():
        for name, form in collective.forms.items():
            for api in ("plain", *form.apis) if form.added else ():
                # A message that goes to the wrong member hangs, which `hop` tries in a world of its own.
                groups = () if name == "hop" else (_GROUP,)
                calls = CallSpace(op, tier, [sizes, *groups, ROOT, MODE], form=name, api=api)
                yield from calls.cases(calls.plain() if tier.level == DEFAULT else calls.pairwise())
    routed = CallSpace(
        "alltoall", tier, [Factor("form", ("skewed", "partly_even", "zerosplit"))], size="1mib"
    )
    yield from routed.cases(routed.plain("form", "world"))
