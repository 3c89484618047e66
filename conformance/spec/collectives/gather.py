"""The root gets every rank's input, in rank order."""

from conformance.spec.apis import LIST_APIS
from conformance.spec.collectives.plan import Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    sources = range(at.size) if at.rank == at.root else ()
    return Plan((at.block(at.rank),), tuple(at.block(source) for source in sources))


COLLECTIVE = Collective(
    "gather",
    {"plain": Form(_plain, "gather", (*LIST_APIS, "object"))},
    rooted=True,
    per_rank=True,
    returns_list=True,
)
