"""Ranks that come late, which is how a barrier is proved; and long sequences of calls on one group."""

from collections.abc import Iterator

from conformance.case import Case, Pause, Step
from conformance.generate.programs import EVERY_OP, MIXED, on_group, series, usual
from conformance.generate.topic import DEFAULT, SMOKE, Family, Scope


def _late(world: int, op: str, mode: str, shape: str) -> list[Step] | None:
    """Each rank is late in its turn, and a second call follows at once, so early ranks can run ahead."""
    if not (placed := on_group(shape, world)) or len(placed[2]) < 2:
        return None
    groups, group, ranks = placed
    call = usual(op, len(ranks), mode=mode, group=group)
    turns = ranks if len(ranks) <= 8 else (*ranks[:4], *ranks[-4:])
    return call and [*groups, *(step for rank in turns for step in (Pause(rank, 0.03), call, call))]


def _sequence(world: int, op: str, count: str) -> list[Step] | None:
    return list(series(op, world, int(count))) or None


LATE = Family("late", {"op": EVERY_OP, "mode": ("blocking", "async"), "group": ("world", "tail")}, _late)
# The counts pass 2**8, 2**10, 2**12 and 2**16, at which a counter or a tag may wrap.
SEQUENCE = Family(
    "sequence", {"op": (MIXED, *EVERY_OP), "count": ("300", "1100", "4200", "66000")}, _sequence
)
FAMILIES = (LATE, SEQUENCE)


def cases(scope: Scope) -> Iterator[Case]:
    if scope.tier == SMOKE:
        yield from LATE.cases(scope, scope.near(3), op=["barrier"])
        yield from LATE.cases(scope, scope.near(3), op=["allreduce"], mode=["blocking"], group=["world"])
        yield from SEQUENCE.cases(scope, scope.near(2), op=["allreduce"], count=["300"])
    elif scope.tier == DEFAULT:
        yield from LATE.cases(scope, scope.worlds, op=["barrier"])
        yield from LATE.cases(scope, scope.near(3), group=["world"])
        yield from SEQUENCE.cases(scope, scope.near(2), count=["300"])
        yield from SEQUENCE.cases(scope, scope.near(3), op=[MIXED], count=["1100"])
        yield from SEQUENCE.cases(scope, scope.near(2), op=["allreduce"], count=["4200"])
    else:
        yield from LATE.cases(scope, scope.worlds)
        yield from SEQUENCE.cases(scope, scope.near(4), count=["4200"])
        yield from SEQUENCE.cases(scope, scope.near(2), op=[MIXED, "allreduce"], count=["66000"])
