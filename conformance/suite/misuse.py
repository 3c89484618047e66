"""Ranks that disagree, and a rank that sends to itself. All of it is advisory."""

from collections.abc import Iterator

from conformance.generate.ids import case_at
from conformance.generate.programs import EVERY_OP, own_world, usual
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.axes import AXES
from conformance.spec.case import Case, Step
from conformance.spec.collectives import COLLECTIVES


def _misuse(world: int, op: str, what: str) -> list[Step] | None:
    collective = COLLECTIVES[op]
    applies = {"operator": collective.reduces, "root": collective.rooted and not collective.point_to_point}
    if world < 2 or not applies.get(what, collective.has_data):
        return None
    call = usual(op, world, 0, misuse=what)
    return [own_world(world), call] if call else None


MISUSE = Scenario(
    "misuse",
    {"op": EVERY_OP, "misuse": AXES["misuse"].values},
    _misuse,
    "Ranks disagree on the size, dtype, operator or root. They should get an error.",
)
SCENARIOS = (MISUSE,)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from MISUSE.cases(tier, tier.near(2), op=["allreduce"], misuse=["dtype", "operator"])
    elif tier.level == DEFAULT:
        yield from MISUSE.cases(tier, tier.near(2), op=["allreduce", "allgather", "broadcast"])
        yield from (
            case_at("sendrecv", {"form": "self", "world": world}, tier.device) for world in tier.near(2)
        )
    else:
        yield from MISUSE.cases(tier, tier.near(2, 3))
