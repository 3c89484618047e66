"""Every rank gets the reduction of all inputs."""

from conformance.spec.apis import COALESCING_APIS, RETURNING_APIS
from conformance.spec.collectives.plan import COALESCED, REDUCED, Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    return Plan((at.block(at.rank),), (at.block(REDUCED),), "same")


def _coalesced(at: Site) -> Plan:
    inputs, outputs = (
        tuple(at.block(source, slot, at.ragged(slot)) for slot in range(COALESCED))
        for source in (at.rank, REDUCED)
    )
    return Plan(inputs, outputs, "same")


COLLECTIVE = Collective(
    "allreduce",
    {
        "plain": Form(_plain, "allreduce", (*RETURNING_APIS, "object")),
        "coalesced": Form(
            _coalesced, "allreduce_coalesced", COALESCING_APIS, tensors=COALESCED, needs_rows=True
        ),
    },
    reduces=True,
    in_place=True,
    identical=True,
)
