"""Choosing a few thousand cases from a product of axes that is far too large to run.

A *point* has one value for each axis. A *factor* lists the values of one axis that a topic varies. Nothing
here depends on the seed: the other axes of a point are filled from a hash of the values that it is for.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

Point = dict[str, Any]
Choice = tuple[str, Any]


@dataclass(frozen=True)
class Factor:
    name: str
    #: Values that libraries normally get right; the first is the default. Only these are used to fill
    #: the other axes of a point, so changing them changes which cases a profile holds.
    common: tuple[Any, ...]
    #: Values that are slow to run. They appear only in the points that cover their own pairs.
    costly: tuple[Any, ...] = ()
    #: Values that are often refused or broken, or that make a case trivial. A refused int16 allreduce
    #: says nothing about its size or root, so a point counts only for the pairs that include this value.
    masking: tuple[Any, ...] = ()

    @property
    def values(self) -> tuple[Any, ...]:
        return (*self.common, *self.costly, *self.masking)


class Space:
    """The points that are `valid`, each of which picks one value of every axis."""

    def __init__(self, axes: Sequence[Factor], valid: Callable[[Point], bool]) -> None:
        self.axes = axes
        self.valid = valid
        self.default: Point = {axis.name: axis.common[0] for axis in axes}
        self.masking = {(axis.name, value) for axis in axes for value in axis.masking}
        self._detours = [(axis.name, value) for axis in axes for value in (*axis.common[1:], *axis.costly)]

    def nearest(self, *choices: Choice) -> Point | None:
        """The plainest point with these choices. Some need one more axis changed, as a root needs ranks."""
        fixed = dict(choices)
        point = self.default | fixed
        if self.valid(point):
            return point
        detours = (point | {name: value} for name, value in self._detours if name not in fixed)
        return next(filter(self.valid, detours), None)

    def plain(self, *names: str) -> Iterator[Point]:
        """The product of the named axes with the rest at their defaults; without names, each axis alone."""
        groups = [[axis for axis in self.axes if axis.name in names]] if names else [[a] for a in self.axes]
        for axes in groups:
            for choices in product(*([(axis.name, value) for value in axis.values] for axis in axes)):
                if point := self.nearest(*choices):
                    yield point

    def spread(self, *names: str) -> Iterator[Point]:
        """The product of the named axes, with the rest at common values that vary from point to point."""
        axes = [axis for axis in self.axes if axis.name in names]
        for choices in product(*([(axis.name, value) for value in axis.values] for axis in axes)):
            if point := self._filled(choices):
                yield point

    def credited(self, point: Point) -> list[tuple[Choice, Choice]]:
        """The pairs that a point counts for: those that include all of its masking values."""
        choices = [(axis.name, point[axis.name]) for axis in self.axes]
        masks = self.masking.intersection(choices)
        return [pair for pair in combinations(choices, 2) if masks.issubset(pair)]

    def pairwise(self, added: Sequence[Choice] = ()) -> Iterator[Point]:
        """Points that cover every pair of values that can go together.

        List in `added`, oldest first, each value that an axis has gained since a release. Its pairs are then
        covered last, so that it adds points and moves none.
        """
        age = {choice: place + 1 for place, choice in enumerate(added)}
        rank = {(a.name, v): 0 if v in a.common else 1 for a in self.axes for v in a.values}
        pairs = [
            ((first.name, a), (second.name, b))
            for first, second in combinations(self.axes, 2)
            for a, b in product(first.values, second.values)
        ]
        # Pairs of rare values go first, since their points cover many of the common pairs on the way.
        pairs.sort(key=lambda pair: (max(age.get(c, 0) for c in pair), -rank[pair[0]] - rank[pair[1]]))
        covered: set[tuple[Choice, Choice]] = set()
        for pair in pairs:
            if pair in covered:
                continue
            # With two masking values a point covers no other pair, so keep its other axes at the default.
            if point := self.nearest(*pair) if self.masking.issuperset(pair) else self._filled(pair):
                covered.update(self.credited(point))
                yield point

    def _filled(self, choices: tuple[Choice, ...]) -> Point | None:
        point = self.nearest(*choices)
        if point is None:
            return None
        salt, fixed = zlib.crc32(repr(choices).encode()), dict(choices)
        for axis in self.axes:
            if axis.name not in fixed:
                salt = (salt * 1103515245 + 12345) % 2**31
                value = axis.common[(salt >> 8) % len(axis.common)]
                if value != point[axis.name] and self.valid(trial := point | {axis.name: value}):
                    point = trial
        return point
