"""The shapes of sub-groups."""

from collections.abc import Callable
from typing import Any, NamedTuple

from conformance.spec.case import MakeGroup


class GroupShape(NamedTuple):
    """The groups to create in a world of some size. The call under test runs on the last one."""

    groups: Callable[[int], tuple[MakeGroup, ...]]
    min_world: int


def _one(ranks: Callable[[int], range | tuple[int, ...]], min_world: int, **how: Any) -> GroupShape:
    return GroupShape(lambda world: (MakeGroup(1, tuple(ranks(world)), **how),), min_world)


GROUP_SHAPES: dict[str, GroupShape] = {
    "tail": _one(lambda world: range(1, world), 3),
    "head": _one(lambda world: range(world - 1), 3),
    "alone": _one(lambda world: (world - 1,), 2),
    "whole": _one(range, 1),
    "strided": _one(lambda world: range((world + 1) % 2, world, 2), 3),
    "unsorted": _one(lambda world: (world - 1, 0, *range(2, world - 1)), 3),
    "members": _one(lambda world: range(1, world), 3, members_only=True),
    "split": _one(lambda world: range(1, world), 3, how="split"),
    "shrunk": _one(lambda world: range(1, world), 3, how="shrunk"),
    "overlapping": GroupShape(
        lambda world: (MakeGroup(1, tuple(range(world - 1))), MakeGroup(2, tuple(range(1, world)))), 3
    ),
    "nested": GroupShape(
        lambda world: (MakeGroup(1, tuple(range(1, world))), MakeGroup(2, tuple(range(2, world)), parent=1)),
        4,
    ),
}
