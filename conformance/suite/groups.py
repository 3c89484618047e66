"""Sub-groups of every shape: true ranks and sizes, honoured roots, untouched non-members, and their ends."""

from collections.abc import Iterator
from itertools import product

from conformance.generate.covering import Axis
from conformance.generate.programs import EVERY_OP, MIXED, on_group, series, usual
from conformance.generate.topic import DEFAULT, SMOKE, Calls, Family, Scope, form_axis
from conformance.spec.case import (
    WORLD,
    Call,
    Case,
    Census,
    Form,
    FreeGroup,
    Leave,
    MakeGroup,
    Query,
    Step,
    Sync,
    Wait,
)
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.groups import GROUP_SHAPES
from conformance.suite.values import ADDRESSING, MODE, OPERATOR, ROOT

GROUP = Axis(
    "group",
    common=("tail", "strided", "unsorted", "head"),
    costly=("overlapping", "nested", "whole"),
    masking=("alone", "members"),
)


def _identity(world: int, shape: str) -> list[Step] | None:
    placed = on_group(shape, world)
    return placed and [*placed[0], Query(WORLD), *(Query(made.group) for made in placed[0])]


def _interleaved(world: int, op: str, mode: str) -> list[Step] | None:
    """Calls on two overlapping groups and on the world take turns, or are in flight together."""
    if not (placed := on_group("overlapping", world)):
        return None
    sizes = {WORLD: world} | {made.group: len(made.ranks) for made in placed[0]}
    calls = []
    for turn, group in enumerate((1, 2, WORLD) * 3, 1):
        name = EVERY_OP[turn] if op == MIXED else op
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
        steps += [Census()] if turn in (4, 24) else []
    return steps


def _destroyed(world: int, op: str, shape: str) -> list[Step] | None:
    """A call on a group that is gone gives the right data or an error. It may not crash or hang."""
    if not (placed := on_group(shape, world)):
        return None
    groups, group, ranks = placed
    if not (call := usual(op, len(ranks), group=group)):
        return None
    end: list[Step] = [FreeGroup(group), Sync()] if groups else [Leave()]
    return [*(() if groups else [Form(ranks)]), *groups, call, Sync(), *end, call]


def _mixed(world: int, shape: str) -> list[Step] | None:
    placed = on_group(shape, world)
    return placed and [
        *placed[0],
        *series(MIXED, len(placed[2]), 20, group=placed[1]),
        *series(MIXED, world, 3),
    ]


def _every_form(world: int, op: str, shape: str) -> list[Step] | None:
    """In a world of 8 these groups have 7 and 6 ranks. Algorithms for a power of two treat the ranks beyond
    it apart, and a world of 3 has only one such rank."""
    if not (placed := on_group(shape, world)):
        return None
    groups, group, ranks = placed
    # A receive from any source could take the message of a later call.
    forms = [form for form in COLLECTIVES[op].forms if form not in ("self", "anysource")]
    choices = product(forms, ("n30", "n3", "64kib_more"))
    calls = [
        usual(op, len(ranks), -turn, data, form, group=group, optional=True)
        for turn, (form, data) in enumerate(choices)
    ]
    return [*groups, *filter(None, calls)]


FORMS = Family("forms", {"op": EVERY_OP, "group": ("tail", "nested")}, _every_form)
IDENTITY = Family("identity", {"group": ("world", *GROUP_SHAPES)}, _identity)
INTERLEAVED = Family("interleaved", {"op": (MIXED, *EVERY_OP), "mode": ("blocking", "async")}, _interleaved)
RELATED = Family("related", {"op": EVERY_OP, "group": ("twins", "nested", "members")}, _related)
CHURN = Family("churn", {"group": ("same", "varied")}, _churn)
DESTROYED = Family("destroyed", {"op": EVERY_OP, "group": ("tail", "world")}, _destroyed)
SUBGROUP = Family("subgroup", {"group": tuple(GROUP_SHAPES)}, _mixed)
FAMILIES = (IDENTITY, INTERLEAVED, RELATED, CHURN, DESTROYED, SUBGROUP, FORMS)


def cases(scope: Scope) -> Iterator[Case]:
    if scope.tier == SMOKE:
        yield from IDENTITY.cases(scope, scope.near(4))
        yield from SUBGROUP.cases(scope, scope.near(4))
        yield from INTERLEAVED.cases(scope, scope.near(3), op=[MIXED, "allreduce"])
        yield from RELATED.cases(scope, scope.near(4), op=["allreduce"])
        yield from CHURN.cases(scope, scope.near(3), group=["varied"])
        yield from DESTROYED.cases(scope, scope.near(3), op=["allreduce"], group=["tail"])
    else:
        worlds = scope.near(3, 4) if scope.tier == DEFAULT else scope.worlds
        yield from IDENTITY.cases(scope, scope.worlds)
        yield from SUBGROUP.cases(scope, scope.worlds)
        yield from FORMS.cases(scope, scope.near(8))
        yield from INTERLEAVED.cases(scope, worlds)
        yield from RELATED.cases(scope, scope.near(4))
        yield from CHURN.cases(scope, scope.near(3))
        few = ("allreduce", "broadcast", "sendrecv") if scope.tier == DEFAULT else EVERY_OP
        yield from DESTROYED.cases(scope, scope.near(3), op=few)
    worlds_with_groups = tuple(world for world in scope.worlds if world >= 3) or scope.worlds
    for op in COLLECTIVES:
        form = form_axis(op)
        assert form is not None
        data = [Axis("dtype", ("float32", "int64")), Axis("size", ("n30", "n3", "n1000"), masking=("empty",))]
        outsiders = Axis("outsiders", (False,), (True,))
        axes = [GROUP, form, OPERATOR, ROOT, MODE, ADDRESSING, outsiders, *data]
        calls = Calls(op, Scope(scope.tier, scope.device, worlds_with_groups), axes)
        if scope.tier == SMOKE:
            yield from calls.cases(
                calls.plain("root", "addressing"), calls.plain("outsiders"), calls.spread("operator")
            )
            yield from calls.cases(calls.plain("form"))
        elif scope.tier == DEFAULT:
            yield from calls.cases(
                calls.plain(), calls.spread("group", "root"), calls.spread("group", "outsiders")
            )
            yield from calls.cases(calls.spread("group", "operator") if op == "allreduce" else ())
            yield from calls.cases(*(calls.spread(name) for name in ("form", "operator", "size", "world")))
        else:
            yield from calls.cases(calls.pairwise())
