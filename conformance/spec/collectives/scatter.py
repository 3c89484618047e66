"""Rank r gets the root's input r."""

from conformance.spec.apis import LIST_APIS
from conformance.spec.collectives.plan import Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    slots = range(at.size) if at.rank == at.root else ()
    return Plan(tuple(at.block(at.rank, slot) for slot in slots), (at.block(at.root, at.rank),))


COLLECTIVE = Collective(
    "scatter",
    {"plain": Form(_plain, "scatter", (*LIST_APIS, "object"))},
    rooted=True,
    per_rank=True,
    from_root=True,
)
