"""What Hypothesis draws: the steps of a case. Every rank meets them in one order, so none can deadlock."""

from typing import Any

from hypothesis import strategies as st
from msgspec.structs import replace

from conformance.generate.calls import why_invalid
from conformance.generate.programs import core_calls, usual
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import (
    Allocate,
    Check,
    Fault,
    FormWorld,
    Leave,
    MakeGroup,
    Pause,
    Step,
    Stretch,
    Sync,
    Wait,
    Workload,
)
from conformance.spec.collectives import COLLECTIVES, MIXED_OPS
from conformance.spec.dtypes import DTYPES, OPERATORS, VALUES
from conformance.spec.layouts import COVERED_LAYOUTS, LAYOUTS, free_layout
from conformance.spec.sizes import size_of_shape
from conformance.spec.workloads import MESHES

_WIDESPREAD = ("float32", "float64", "int32", "int64", "float16")


def _varied(call: Call, size: int, choices: list[dict[str, Any]]) -> Call:
    """Take each choice that still leaves a valid call, so that nothing drawn has to be thrown away."""
    for choice in choices:
        if not why_invalid(trial := replace(call, **choice), size):
            call = trial
    return call


@st.composite
def _layout(draw: st.DrawFn, dims: int) -> dict[str, Any]:
    # A layout that folded a flat tensor into more dimensions could not be shrunk away.
    named = (name if dims > 1 or LAYOUTS[name].dims == 1 else "contiguous" for name in COVERED_LAYOUTS)
    kind = draw(st.sampled_from(("contiguous", "contiguous", "free", "free", *named)))
    if kind == "free":
        order, gaps = draw(st.permutations(range(dims))), [draw(st.integers(1, 3)) for _ in range(dims)]
        kind = free_layout(order, gaps, draw(st.integers(0, 9)))
    side, on = (
        draw(st.sampled_from(("both", "inputs", "outputs"))),
        draw(st.sampled_from(("all", "first", "last"))),
    )
    return {"layout": kind, "side": side, "on": on}


@st.composite
def single_calls(draw: st.DrawFn, op: str, world: int) -> tuple[Step, ...]:
    # Left to itself Hypothesis draws so many zeros that most tensors would be empty.
    length = st.sampled_from((1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 0))
    dims = draw(st.sampled_from((1, 2, 2, 3, 3, 4, 0)))
    shape = draw(
        st.one_of(st.tuples(*[length] * dims), st.tuples(length, length), st.tuples(st.integers(1, 70_000)))
    )
    layout = draw(_layout(len(shape)))
    choices: list[dict[str, Any]] = [
        {"size": size_of_shape(tuple(shape))},
        {
            "form": draw(
                st.sampled_from(
                    [
                        name
                        for name, form in COLLECTIVES[op].forms.items()
                        if not (form.advisory or form.added)
                    ]
                )
            )
        },
        {"dtype": draw(st.sampled_from((*_WIDESPREAD * 3, *DTYPES)))},
        {"operator": draw(st.sampled_from((*OPERATORS[:5] * 2, *OPERATORS)))},
        {"values": draw(st.sampled_from(("exact", *VALUES)))},
        {"root": draw(st.integers(0, world - 1))},
        {"mode": draw(st.sampled_from(("blocking", "async")))},
        {"layout": layout["layout"]},
        layout | {"on": "all"},
        {"on": layout["on"]},
    ]
    return (_varied(Call(op), world, choices),)


@st.composite
def _program_call(draw: st.DrawFn, group: int, size: int) -> Call:
    op = draw(st.sampled_from([op for op in MIXED_OPS if usual(op, size)]))
    forms = [
        name
        for name, form in COLLECTIVES[op].forms.items()
        if not (form.advisory or form.alone or form.added)
    ]
    choices: list[dict[str, Any]] = [
        {"form": draw(st.sampled_from(forms))},
        {
            "size": draw(
                st.sampled_from(("n30", "n1", "n5", "n1000", "empty", "s3x5", "64kib_more", "512kib"))
            )
        },
        {"dtype": draw(st.sampled_from(_WIDESPREAD))},
        {"operator": draw(st.sampled_from(OPERATORS[:5]))},
        {"root": draw(st.integers(0, size - 1))},
    ]
    return _varied(Call(op, group=group, optional=True), size, choices)


@st.composite
def programs(draw: st.DrawFn, world: int, subgroups: bool) -> tuple[Step, ...]:
    subsets = st.lists(st.integers(0, world - 1), min_size=1, max_size=max(1, world - 1), unique=True)
    groups = draw(st.lists(subsets, max_size=2 if subgroups and world > 1 else 0, unique_by=frozenset))
    steps: list[Step] = [MakeGroup(number, tuple(ranks)) for number, ranks in enumerate(groups, 1)]
    sizes = [world, *map(len, groups)]
    action = st.integers(0, len(groups)).flatmap(lambda group: _program_call(group, sizes[group]))
    # How many calls later an async one is waited for; and which rank sleeps before a call.
    entry = st.tuples(
        action, st.sampled_from((None, None, 0, 1, 2, 5)), st.sampled_from((*[None] * 6, *range(world)))
    )
    waits: dict[int, list[Step]] = {}
    for turn, (call, lag, slow) in enumerate(draw(st.lists(entry, min_size=1, max_size=24)), 1):
        steps += [] if slow is None else [Pause(slow, 0.005)]
        if lag is not None:
            call = replace(call, mode="async", handle=turn)
            waits.setdefault(turn + lag, []).insert(0, Wait(turn))
        steps += [call, *waits.pop(turn, [])]
    return (*steps, *(wait for due in sorted(waits) for wait in waits[due]))


@st.composite
def _on_live_buffers(draw: st.DrawFn, world: int, buffers: tuple[str, str]) -> Call:
    views = draw(st.sampled_from(("separate", "separate", "packed", "gapped", "reversed", "own")))
    call = replace(draw(_program_call(WORLD, world)), inputs=buffers[0], outputs=buffers[1])
    return _varied(call, world, [{"views": views}, {"mode": draw(st.sampled_from(("blocking", "async")))}])


@st.composite
def live_programs(draw: st.DrawFn, world: int) -> tuple[Step, ...]:
    """Calls that take turns on a few buffers, alone or in stretches, while some ranks replace theirs."""
    pairs = ("a", "b"), ("b", "a"), ("c", "d")
    steps: list[Step] = [Allocate(name) for name in "abcd"]
    some_ranks = st.lists(st.integers(0, world - 1), unique=True).map(tuple)
    parts: st.SearchStrategy[Any] = st.one_of(
        # The same call again is what finds a cache.
        st.tuples(
            st.sampled_from(pairs).flatmap(lambda pair: _on_live_buffers(world, pair)), st.integers(1, 3)
        ).map(lambda drawn: [drawn[0]] * drawn[1]),
        st.builds(Allocate, st.sampled_from("abcd"), some_ranks, st.booleans()).map(lambda step: [step]),
        st.tuples(
            _on_live_buffers(world, pairs[0]), _on_live_buffers(world, pairs[2]), st.integers(0, world - 1)
        ).map(lambda drawn: [Stretch(), Pause(drawn[2], 0.002), drawn[0], drawn[1], Check()]),
    )
    return (*steps, *(step for part in draw(st.lists(parts, min_size=1, max_size=10)) for step in part))


@st.composite
def schedules(draw: st.DrawFn, world: int, styles: tuple[Any, ...]) -> tuple[Step, ...]:
    """Rounds of calls, each perhaps with a fault, and a new membership after it."""
    members, fresh = tuple(range(world)), world
    steps: list[Step] = [FormWorld(members)]
    faults = st.sampled_from(("none", "kill", "stop", "skip", "late", "exit", "partition", "straggler"))
    rounds = st.tuples(
        st.sampled_from(MIXED_OPS), faults, st.integers(0, 7), st.integers(0, 1), st.integers(0, 7)
    )
    for op, fault, victim, joiners, rotation in draw(st.lists(rounds, min_size=1, max_size=4)):
        call = usual(op, len(members), rotation, optional=True, group=WORLD) or Call("allreduce")
        if fault != "none" and len(members) > 1:
            struck = members[victim % len(members)]
            steps += [call, Fault(fault, (struck,))]
            members = (
                members
                if fault in ("skip", "late", "straggler")
                else tuple(p for p in members if p != struck)
            )
        members, fresh = (*members, *range(fresh, fresh + joiners)), fresh + joiners
        members = members[rotation % len(members) :] + members[: rotation % len(members)]
        steps += [call, Sync(), FormWorld(members, draw(st.sampled_from(styles))), *core_calls(len(members))]
    return (*steps, Leave())


@st.composite
def dtensors(draw: st.DrawFn, world: int) -> tuple[Step, ...]:
    """A DTensor of any shape on any mesh, and the placements that it goes through."""
    mesh = draw(st.sampled_from([name for name, kind in MESHES.items() if world % kind.multiple == 0]))
    shape = tuple(draw(st.lists(st.sampled_from((4, 1, 2, 3, 5, 7, 8, 9)), min_size=1, max_size=3)))
    words = ("r", *(f"s{dim}" for dim in range(len(shape))))
    path = [["p"] * MESHES[mesh].dims]
    for _ in range(draw(st.integers(1, 4))):
        # Only what is Partial can stay so.
        path.append([draw(st.sampled_from((*words, *["p"] * (before == "p")))) for before in path[-1]])
    return (Workload("dtensor", mesh=mesh, shape=shape, placements=tuple(map(".".join, path[1:]))),)
