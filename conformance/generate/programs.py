"""The calls that scenarios are put together from."""

from collections.abc import Iterator
from itertools import cycle, islice
from typing import Any

from msgspec.structs import replace

from conformance.generate.calls import why_invalid
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import MakeGroup
from conformance.spec.collectives import COLLECTIVES, CORE, MIXED_OPS
from conformance.spec.groups import GROUP_SHAPES

EVERY_OP = tuple(COLLECTIVES)
#: For a scenario's `op`: those of `MIXED_OPS` in turn.
MIXED = "mixed"


def usual(op: str, size: int, turn: int = 1, data: str = "n30", form: str = "", **fields: Any) -> Call | None:
    """A call on a group of `size`, whose root depends on `turn`; None if the group is too small for it."""
    collective = COLLECTIVES[op]
    call = Call(op, form or collective.usual_form, root=turn % size if collective.rooted else 0)
    call = replace(call, size=data if collective.has_data else call.size, **fields)
    return None if why_invalid(call, size) else call


def series(op: str, size: int, count: int, **fields: Any) -> Iterator[Call]:
    """`count` calls of one collective; or of all in turn, leaving out those that a library lacks."""
    for turn, name in enumerate(islice(cycle(MIXED_OPS if op == MIXED else [op]), count)):
        if call := usual(name, size, turn + 1, optional=op == MIXED, **fields):
            yield call


def core_calls(size: int) -> list[Call]:
    return [call for op in (*CORE, "barrier") if (call := usual(op, size, optional=True))]


def on_group(shape: str, world: int) -> tuple[tuple[MakeGroup, ...], int, tuple[int, ...]] | None:
    """The steps that make a group of some shape, its number and its ranks; None if the world is too small."""
    if shape == "world":
        return (), WORLD, tuple(range(world))
    if world < GROUP_SHAPES[shape].min_world:
        return None
    groups = GROUP_SHAPES[shape].groups(world)
    return groups, groups[-1].group, groups[-1].ranks
