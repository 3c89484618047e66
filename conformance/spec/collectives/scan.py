"""Rank r gets the reduction of the inputs of ranks 0 to r."""

from conformance.spec.collectives.plan import REDUCED, Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    return Plan((at.block(at.rank),), (at.block(REDUCED),), contributors=at.rank + 1)


COLLECTIVE = Collective(
    "scan", {"plain": Form(_plain, "scan")}, reduces=True, without_operators=("avg", "premul"), optional=True
)
