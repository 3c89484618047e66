"""The building blocks of a suite file: a profile's tier, single calls along axes, and scenarios."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from msgspec.structs import replace

from conformance.errors import UsageError
from conformance.generate.covering import Factor, Point, Space
from conformance.generate.ids import case_at, why_no_case
from conformance.spec.axes import CALL_AXES, Call
from conformance.spec.case import Case, Step
from conformance.spec.collectives import COLLECTIVES

SMOKE, DEFAULT, NIGHTLY = range(3)
WORLD_SIZES = {SMOKE: (1, 2, 3, 4), DEFAULT: (1, 2, 3, 4, 8), NIGHTLY: (1, 2, 3, 4, 5, 6, 7, 8, 16)}


@dataclass(frozen=True)
class Tier:
    """The cases that one profile adds, on one device. A profile runs its own tier and those below it."""

    level: int
    device: str
    worlds: tuple[int, ...]
    #: The user chose the world sizes, so there must be no others.
    chosen: bool = False

    def near(self, *wanted: int) -> list[int]:
        """For each size that a scenario would like, the nearest that this run has."""
        return sorted({min(self.worlds, key=lambda world: (abs(world - size), -world)) for size in wanted})

    @property
    def world_factor(self) -> Factor:
        several = [world for world in self.worlds if world > 1] or [1]
        common = tuple(world for world in several if world <= 4) or (several[0],)
        costly = tuple(world for world in several if world not in common)
        return Factor("world", common, costly, (1,) if 1 in self.worlds and 1 not in common else ())


class CallSpace(Space):
    """The single calls of one collective. Axes that it does not have are left out."""

    def __init__(self, op: str, tier: Tier, axes: Sequence[Factor], **fixed: Any) -> None:
        # Some axes apply only to a call that has a layout or a gradient, or to one API.
        richest = Call(
            op, api="autograd", layout="offset" if COLLECTIVES[op].has_data else "contiguous", outsiders=True
        )
        own = replace(richest, api=fixed.get("api", "plain"))
        useless = {axis.name for axis in CALL_AXES if not (axis.applies(richest) or axis.applies(own))}
        axes = [tier.world_factor, *(axis for axis in axes if axis.name not in useless)]
        super().__init__(axes, lambda point: why_no_case(op, fixed | point) is None)
        self.op, self.device, self.fixed = op, tier.device, fixed

    def cases(self, *points: Iterable[Point]) -> Iterator[Case]:
        return (case_at(self.op, self.fixed | point, self.device) for each in points for point in each)


def form_factor(op: str, api: str = "plain") -> Factor | None:
    forms = {
        n: f
        for n, f in COLLECTIVES[op].forms.items()
        if not (f.advisory or f.added) and api in ("plain", *f.apis)
    }
    common = tuple(name for name, form in forms.items() if not form.rare)
    return (
        Factor("form", common, masking=tuple(name for name in forms if name not in common))
        if common
        else None
    )


@dataclass(frozen=True)
class Scenario:
    """Scenarios of one kind. An id is `NAME/WORDS/DEVICE/wSIZE`, with a word for each axis, in order."""

    name: str
    axes: dict[str, tuple[str, ...]]
    #: Given the world size and the words: the steps, or None if they make no scenario.
    steps: Callable[..., Iterable[Step] | None]
    #: What it tries, in one line for the report.
    tries: str = ""
    #: For an axis with more values than can be listed: whether a word is one.
    accepts: dict[str, Callable[[str], object]] = field(default_factory=dict)

    def case(self, words: Sequence[str], device: str, world: int) -> Case | None:
        steps = self.steps(world, *words)
        if steps is None:
            return None
        axes = {"scenario": self.name, **dict(zip(self.axes, words, strict=True))}
        op = axes.pop("op", self.name)
        return Case(f"{self.name}/{'-'.join(words)}/{device}/w{world}", op, world, tuple(steps), device, axes)

    def cases(self, tier: Tier, worlds: Iterable[int], **only: Sequence[str]) -> Iterator[Case]:
        """The product of the axes, each narrowed to the values given."""
        for world in worlds:
            for words in product(*(only.get(axis, values) for axis, values in self.axes.items())):
                if case := self.case(words, tier.device, world):
                    yield case

    def build(self, words: str, device: str, world: int) -> Case:
        given = words.split("-")
        if len(given) != len(self.axes):
            raise UsageError(f"its words are {'-'.join(self.axes).upper()}")
        for word, (axis, values) in zip(given, self.axes.items(), strict=True):
            if word not in values and not self.accepts.get(axis, values.__contains__)(word):
                raise UsageError(f"{word!r} is no {axis}; use one of {', '.join(values)}")
        if case := self.case(given, device, world):
            return case
        raise UsageError("these do not go together at this world size")
