"""Sub-groups of every shape: true ranks and sizes, honoured roots, untouched non-members, and their ends."""

from collections.abc import Iterator
from itertools import product

from conformance.generate.covering import Factor
from conformance.generate.programs import EVERY_OP, MIXED, on_group, series, usual
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import (
    Case,
    CountResources,
    FormWorld,
    FreeGroup,
    Leave,
    MakeGroup,
    Query,
    Step,
    Sync,
    Wait,
)
from conformance.spec.collectives import COLLECTIVES, MIXED_OPS
from conformance.spec.groups import GROUP_SHAPES
from conformance.suite.values import ADDRESSING, MODE, OPERATOR, ROOT

GROUP = Factor(
    "group",
    common=("tail", "strided", "unsorted", "head"),
    costly=("overlapping", "nested", "whole"),
    masking=("alone", "members"),
)
#: Below nightly, splitting and shrinking are left to `rejoin`, where a hang costs only a short timeout.
_NEW_GROUPS = [name for name in GROUP_SHAPES if name not in ("split", "shrunk")]


def _identity(world: int, shape: str) -> list[Step] | None:
    placed = on_group(shape, world)
    return placed and [*placed[0], Query(WORLD), *(Query(made.group) for made in placed[0])]


def _interleaved(world: int, op: str, mode: str) -> list[Step] | None:
    """CallSpace on two overlapping groups and on the world take turns, or are in flight together."""
    if not (placed := on_group("overlapping", world)):
        return None
    sizes = {WORLD: world} | {made.group: len(made.ranks) for made in placed[0]}
    calls = []
    for turn, group in enumerate((1, 2, WORLD) * 3, 1):
        name = MIXED_OPS[turn] if op == MIXED else op
        handle = turn if mode == "async" else 0
        calls.append(
            usual(name, sizes[group], turn, group=group, optional=op == MIXED, mode=mode, handle=handle)
        )
    waits = [Wait(call.handle) for call in reversed(calls) if call and call.handle]
    return [*placed[0], *filter(None, calls), *waits]


def _related(world: int, op: str, kin: str) -> list[Step] | None:
    """Two groups that a library may fail to tell apart have calls of different lengths in flight together."""
    if world < 3:
        return None
    tail = tuple(range(1, world))
    groups = {
        "twins": (MakeGroup(1, tail), MakeGroup(2, tail)),
        "nested": (MakeGroup(1, tail), MakeGroup(2, tail[-2:], parent=1)),
        # Afterwards the ranks have made different numbers of groups.
        "members": (MakeGroup(1, tail, members_only=True), MakeGroup(2, tuple(range(world - 1)))),
    }[kin]
    calls = [
        usual(op, len(made.ranks), handle, data, group=made.group, mode="async", handle=handle)
        for handle, (made, data) in enumerate(list(zip(groups, ("1mib", "n30"), strict=True)) * 3, 1)
    ]
    return [*groups, *filter(None, calls), *(Wait(call.handle) for call in reversed(calls) if call)]


def _churn(world: int, ranks: str) -> list[Step] | None:
    """Groups are made and destroyed again and again, beside one that stays."""
    if world < 3:
        return None
    steps: list[Step] = [MakeGroup(1, (0, world - 1))]
    for turn in range(2, 25):
        out = 0 if ranks == "same" else (0, world - 1)[turn % 2]
        steps += [MakeGroup(turn, tuple(rank for rank in range(world) if rank != out)), Query(turn)]
        steps += [Call("allreduce", group=turn), Sync(), FreeGroup(turn), Call("allreduce", group=1)]
        steps += [CountResources()] if turn in (4, 24) else []
    return steps


def _destroyed(world: int, op: str, shape: str) -> list[Step] | None:
    """A call on a group that is gone gives the right data or an error. It may not crash or hang."""
    if not (placed := on_group(shape, world)):
        return None
    groups, group, ranks = placed
    if not (call := usual(op, len(ranks), group=group)):
        return None
    end: list[Step] = [FreeGroup(group), Sync()] if groups else [Leave()]
    return [*(() if groups else [FormWorld(ranks)]), *groups, call, Sync(), *end, call]


def _mixed(world: int, shape: str) -> list[Step] | None:
    placed = on_group(shape, world)
    return placed and [
        *placed[0],
        *series(MIXED, len(placed[2]), 20, group=placed[1]),
        *series(MIXED, world, 3),
    ]


#: Never change this: the steps behind the ids of `forms` would change.
_MIXED_FORMS = (
    *(
        "plain",
        "single",
        "stacked",
        "inplace",
        "ragged",
        "uneven",
        "zerosplit",
        "coalesced",
        "single_coalesced",
    ),
    *("ring", "mesh", "ordered", "tags", "batched"),
)


def _every_form(world: int, op: str, shape: str) -> list[Step] | None:
    """In a world of 8 these groups have 7 and 6 ranks. Algorithms for a power of two treat the ranks beyond
    it apart, and a world of 3 has only one such rank."""
    if not (placed := on_group(shape, world)):
        return None
    groups, group, ranks = placed
    forms = [form for form in COLLECTIVES[op].forms if form in _MIXED_FORMS]
    choices = product(forms, ("n30", "n3", "64kib_more"))
    calls = [
        usual(op, len(ranks), -turn, data, form, group=group, optional=True)
        for turn, (form, data) in enumerate(choices)
    ]
    return [*groups, *filter(None, calls)]


FORMS = Scenario(
    "forms",
    {"op": EVERY_OP, "group": ("tail", "nested")},
    _every_form,
    "Every form of a collective, on a sub-group.",
)
IDENTITY = Scenario(
    "identity",
    {"group": ("world", *GROUP_SHAPES)},
    _identity,
    "A group must report each rank's true place and its own size.",
)
INTERLEAVED = Scenario(
    "interleaved",
    {"op": (MIXED, *EVERY_OP), "mode": ("blocking", "async")},
    _interleaved,
    "Calls on overlapping groups take turns, or are in flight together.",
)
RELATED = Scenario(
    "related",
    {"op": EVERY_OP, "group": ("twins", "nested", "members")},
    _related,
    "Two groups that are easily confused have calls in flight together.",
)
CHURN = Scenario(
    "churn",
    {"group": ("same", "varied")},
    _churn,
    "Groups are made and destroyed again and again, beside one that stays.",
)
DESTROYED = Scenario(
    "destroyed",
    {"op": EVERY_OP, "group": ("tail", "world")},
    _destroyed,
    "A call on a destroyed group must give the right data or an error.",
)
SUBGROUP = Scenario(
    "subgroup", {"group": tuple(GROUP_SHAPES)}, _mixed, "A mix of collectives on a sub-group of each shape."
)
SCENARIOS = (IDENTITY, INTERLEAVED, RELATED, CHURN, DESTROYED, SUBGROUP, FORMS)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from IDENTITY.cases(tier, tier.near(4), group=["world", *_NEW_GROUPS])
        yield from SUBGROUP.cases(tier, tier.near(4), group=_NEW_GROUPS)
        yield from INTERLEAVED.cases(tier, tier.near(3), op=[MIXED, "allreduce"])
        yield from RELATED.cases(tier, tier.near(4), op=["allreduce"])
        yield from CHURN.cases(tier, tier.near(3), group=["varied"])
        yield from DESTROYED.cases(tier, tier.near(3), op=["allreduce"], group=["tail"])
    else:
        worlds = tier.near(3, 4) if tier.level == DEFAULT else tier.worlds
        shapes = _NEW_GROUPS if tier.level == DEFAULT else list(GROUP_SHAPES)
        yield from IDENTITY.cases(tier, tier.worlds, group=["world", *shapes])
        yield from SUBGROUP.cases(tier, tier.worlds, group=shapes)
        yield from FORMS.cases(tier, tier.near(8))
        yield from INTERLEAVED.cases(tier, worlds)
        yield from RELATED.cases(tier, tier.near(4))
        yield from CHURN.cases(tier, tier.near(3))
        few = ("allreduce", "broadcast", "sendrecv") if tier.level == DEFAULT else EVERY_OP
        yield from DESTROYED.cases(tier, tier.near(3), op=few)
    worlds_with_groups = tuple(world for world in tier.worlds if world >= 3) or tier.worlds
    for op in COLLECTIVES:
        form = form_factor(op)
        assert form is not None
        data = [
            Factor("dtype", ("float32", "int64")),
            Factor("size", ("n30", "n3", "n1000"), masking=("empty",)),
        ]
        outsiders = Factor("outsiders", (False,), (True,))
        axes = [GROUP, form, OPERATOR, ROOT, MODE, ADDRESSING, outsiders, *data]
        calls = CallSpace(op, Tier(tier.level, tier.device, worlds_with_groups), axes)
        if tier.level == SMOKE:
            yield from calls.cases(
                calls.plain("root", "addressing"), calls.plain("outsiders"), calls.spread("operator")
            )
            yield from calls.cases(calls.plain("form"))
        elif tier.level == DEFAULT:
            yield from calls.cases(
                calls.plain(), calls.spread("group", "root"), calls.spread("group", "outsiders")
            )
            yield from calls.cases(calls.spread("group", "operator") if op == "allreduce" else ())
            yield from calls.cases(*(calls.spread(name) for name in ("form", "operator", "size", "world")))
        else:
            yield from calls.cases(calls.pairwise())
