"""Rank r gets the reduction of the inputs of ranks 0 to r - 1. Rank 0 has no output."""

from conformance.spec.collectives.plan import REDUCED, Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    return Plan((at.block(at.rank),), (at.block(REDUCED),) if at.rank else (), contributors=at.rank)


COLLECTIVE = Collective(
    "exscan",
    {"plain": Form(_plain, "exscan")},
    reduces=True,
    without_operators=("avg", "premul"),
    optional=True,
)
