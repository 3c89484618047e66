"""Hypothesis searches: calls with free shapes and strides, programs, live buffers, and schedules of faults.

A search is one case with no steps of its own. `deep` ones explore with a fresh seed, which is recorded.
"""

from collections.abc import Iterator

from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.case import Case, Step
from conformance.spec.collectives import COLLECTIVES

_CALLS = tuple(name for name, collective in COLLECTIVES.items() if collective.has_data)


def _search(world: int, op: str, depth: str) -> list[Step] | None:
    return None if world < 2 and op in ("sendrecv", "schedules") else []


SEARCH = Scenario(
    "search",
    {"op": (*_CALLS, "programs", "live", "schedules", "dtensor"), "depth": ("brief", "fixed", "deep")},
    _search,
    "Generated calls and programs. One that fails is shrunk to a small example.",
)
SCENARIOS = (SEARCH,)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from SEARCH.cases(tier, tier.near(3), op=["allreduce", "programs"], depth=["brief"])
    elif tier.level == DEFAULT:
        yield from SEARCH.cases(tier, tier.near(3), op=_CALLS, depth=["fixed"])
        yield from SEARCH.cases(tier, tier.near(2, 4), op=["programs"], depth=["fixed"])
        yield from SEARCH.cases(tier, tier.near(3), op=["live"], depth=["fixed"])
        yield from SEARCH.cases(tier, tier.near(4), op=["dtensor"], depth=["fixed"])
    else:
        yield from SEARCH.cases(tier, tier.near(3, 5), depth=["deep"])
        yield from SEARCH.cases(tier, tier.near(4), op=["dtensor"], depth=["deep"])
