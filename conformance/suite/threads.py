"""CallSpace from threads other than the one that made the group."""

from collections.abc import Iterator

from conformance.generate.programs import EVERY_OP, MIXED, on_group, series
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.axes import WORLD
from conformance.spec.case import Case, Step


def _threads(world: int, op: str, how: str) -> list[Step] | None:
    if how == "another":
        # Between calls from the main thread, which the library must keep in step with.
        return [
            call
            for thread in (0, 1, 0)
            for call in series(op, world, 10 if op == MIXED else 1, thread=thread)
        ] or None
    if not (placed := on_group("overlapping" if world > 2 else "whole", world)):
        return None
    sizes = {WORLD: world} | {made.group: len(made.ranks) for made in placed[0]}
    calls = [
        call
        for group, size in sizes.items()
        for call in series(op, size, 20, data="n1000", group=group, thread=group + 1)
    ]
    return [*placed[0], *calls] if calls else None


THREADS = Scenario(
    "threads",
    {"op": (MIXED, *EVERY_OP), "threads": ("another", "concurrent")},
    _threads,
    "Calls from another thread, or from several at once.",
)
SCENARIOS = (THREADS,)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from THREADS.cases(tier, tier.near(3), op=[MIXED, "allreduce"])
    else:
        yield from THREADS.cases(tier, tier.near(3) if tier.level == DEFAULT else tier.worlds)
