"""The root gets every rank's input, in rank order."""

from conformance.spec.collectives.plan import TORCH_NN_APIS, Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    sources = range(at.size) if at.rank == at.root else ()
    return Plan((at.block(at.rank),), tuple(at.block(source) for source in sources))


COLLECTIVE = Collective(
    "gather", {"plain": Form(_plain, "gather", (*TORCH_NN_APIS, "object"))}, rooted=True, per_rank=True
)
