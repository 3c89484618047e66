"""Every rank gets the root's input."""

from conformance.spec.apis import RETURNING_APIS
from conformance.spec.collectives.plan import Collective, Form, Plan, Site


def _plain(at: Site) -> Plan:
    return Plan((at.block(at.rank),), (at.block(at.root),), "same")


COLLECTIVE = Collective(
    "broadcast",
    {"plain": Form(_plain, "broadcast", (*RETURNING_APIS, "object"))},
    rooted=True,
    in_place=True,
    from_root=True,
)
