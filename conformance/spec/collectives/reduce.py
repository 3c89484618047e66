"""The root gets the reduction of all inputs."""

from conformance.spec.apis import LIST_APIS
from conformance.spec.collectives.plan import REDUCED, Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    return Plan((at.block(at.rank),), (at.block(REDUCED),) if at.rank == at.root else (), "same")


COLLECTIVE = Collective(
    "reduce",
    {"plain": Form(_plain, "reduce", LIST_APIS)},
    reduces=True,
    rooted=True,
    in_place=True,
    input_clause="buffers.reduce_input",
)
