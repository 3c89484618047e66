"""Ranks that come late, which is how a barrier is proved; and long sequences of calls on one group."""

from collections.abc import Iterator

from msgspec.structs import replace

from conformance.generate.calls import why_invalid
from conformance.generate.programs import EVERY_OP, MIXED, on_group, series, usual
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.case import Case, Pause, Step
from conformance.spec.sizes import PERIOD


def _late(world: int, op: str, mode: str, shape: str) -> list[Step] | None:
    """Each rank is late in its turn, and a second call follows at once, so early ranks can run ahead."""
    if not (placed := on_group(shape, world)) or len(placed[2]) < 2:
        return None
    groups, group, ranks = placed
    call = usual(op, len(ranks), mode=mode, group=group)
    turns = ranks if len(ranks) <= 8 else (*ranks[:4], *ranks[-4:])
    return [*groups, *(step for rank in turns for step in (Pause(rank, 0.03), call, call))] if call else None


def _sequence(world: int, op: str, count: str) -> list[Step] | None:
    return list(series(op, world, int(count))) or None


#: For each axis, the values that neighbouring calls go through. The first two dtypes have the same width.
_CHANGES: dict[str, tuple[str, ...]] = {
    "operator": ("sum", "max", "product", "min"),
    "dtype": ("float32", "int32", "float64", "float16"),
    "size": ("n30", "n1000", "n7", "s5x6"),
}


def _changing(world: int, op: str, axis: str) -> list[Step] | None:
    """Neighbouring calls differ in one axis alone, which shows a cached plan or buffer whose key lacks it."""
    if not (call := usual(op, world, optional=True)):
        return None
    calls = [replace(call, **{axis: value}) for value in _CHANGES[axis] * 2]
    return None if any(why_invalid(each, world) for each in calls) else [*calls]


def _sweep(world: int, op: str, dtype: str) -> list[Step] | None:
    """A million sums. Narrow floats are converted by hand, and such code can be wrong for very few pairs."""
    return list(series(op, world, 250, data=f"n{PERIOD}", dtype=dtype))


LATE = Scenario(
    "late",
    {"op": EVERY_OP, "mode": ("blocking", "async"), "group": ("world", "tail")},
    _late,
    "Each rank in turn comes late, so that the others can run ahead.",
)
# The counts pass 2**8, 2**10, 2**12 and 2**16, at which a counter or a tag may wrap.
SEQUENCE = Scenario(
    "sequence",
    {"op": (MIXED, *EVERY_OP), "count": ("40", "300", "1100", "4200", "66000")},
    _sequence,
    "Hundreds or thousands of calls on one group, past where a counter may wrap.",
)
CHANGING = Scenario(
    "changing",
    {"op": EVERY_OP, "changing": tuple(_CHANGES)},
    _changing,
    "Neighbouring calls differ in size, dtype or operator, which shows a stale cache.",
)
SWEEP = Scenario(
    "sweep",
    {"op": ("allreduce",), "dtype": ("float16", "bfloat16")},
    _sweep,
    "A million sums of 16-bit floats, to find rare errors of rounding.",
)
SCENARIOS = (LATE, SEQUENCE, CHANGING, SWEEP)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from LATE.cases(tier, tier.near(3), op=["barrier"])
        yield from LATE.cases(tier, tier.near(3), op=["allreduce"], mode=["blocking"], group=["world"])
        yield from SEQUENCE.cases(tier, tier.near(2), op=["allreduce"], count=["300"])
        yield from CHANGING.cases(tier, tier.near(2))
    elif tier.level == DEFAULT:
        yield from LATE.cases(tier, tier.worlds, op=["barrier"])
        yield from LATE.cases(tier, tier.near(3), group=["world"])
        yield from SEQUENCE.cases(tier, tier.near(2), count=["300"])
        yield from SEQUENCE.cases(tier, tier.near(8), count=["40"])
        yield from SEQUENCE.cases(tier, tier.near(3), op=[MIXED], count=["1100"])
        yield from SEQUENCE.cases(tier, tier.near(2), op=["allreduce"], count=["4200"])
        yield from SWEEP.cases(tier, tier.near(2))
    else:
        yield from LATE.cases(tier, tier.worlds)
        yield from SEQUENCE.cases(tier, tier.near(4), count=["4200"])
        yield from SEQUENCE.cases(tier, tier.near(2), op=[MIXED, "allreduce"], count=["66000"])
