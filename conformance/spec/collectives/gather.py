"""The root gets every rank's input, in rank order."""

from conformance.spec.apis import LIST_APIS
from conformance.spec.collectives.plan import Collective, Form, Plan, Site, concatenated


def _plain(at: Site) -> Plan:
    sources = range(at.size) if at.rank == at.root else ()
    return Plan((at.block(at.rank),), tuple(at.block(source) for source in sources))


def _into(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan(inputs, (concatenated(outputs),) if outputs else ())


COLLECTIVE = Collective(
    "gather",
    {
        "plain": Form(_plain, "gather", (*LIST_APIS, "object"), listed=True),
        "into": Form(_into, "gather_single", needs_rows=True, added=True),
    },
    rooted=True,
    per_rank=True,
    returns_list=True,
)
