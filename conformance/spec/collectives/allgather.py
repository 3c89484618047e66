"""Every rank gets every rank's input, in rank order."""

from collections.abc import Callable

from conformance.spec.apis import FUNCTIONAL_APIS, LIST_APIS, RETURNING_APIS
from conformance.spec.collectives.plan import (
    COALESCED,
    Buffer,
    Collective,
    Form,
    Plan,
    Site,
    along,
    concatenated,
    side_by_side,
    stacked,
)


def _plain(at: Site) -> Plan:
    return Plan((at.block(at.rank),), tuple(at.block(source) for source in range(at.size)))


def _single(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan(inputs, (concatenated(outputs),))


def _stacked(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan(inputs, (stacked(outputs),))


def _along(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan((side_by_side(inputs),), (side_by_side(outputs),))


def _inplace(at: Site) -> Plan:
    return _single(at)._replace(aliasing="block")


def _uneven(rows: Callable[[Site, int], int]) -> Callable[[Site], Plan]:
    def plan(at: Site) -> Plan:
        blocks = tuple(at.block(source, 0, rows(at, source)) for source in range(at.size))
        return Plan((blocks[at.rank],), blocks)

    return plan


def _several(at: Site, source: int) -> tuple[Buffer, ...]:
    return tuple(at.block(source, slot, at.ragged(slot)) for slot in range(COALESCED))


def _coalesced(at: Site) -> Plan:
    outputs = tuple(block for source in range(at.size) for block in _several(at, source))
    return Plan(_several(at, at.rank), outputs)


def _single_coalesced(at: Site) -> Plan:
    by_slot = zip(*(_several(at, source) for source in range(at.size)), strict=True)
    return Plan(_several(at, at.rank), tuple(concatenated(blocks) for blocks in by_slot))


COLLECTIVE = Collective(
    "allgather",
    {
        "plain": Form(_plain, "allgather", (*LIST_APIS, "object"), listed=True),
        "single": Form(_single, "allgather_single", RETURNING_APIS),
        "stacked": Form(_stacked, "allgather_single", rare=True, needs="stacked"),
        "inplace": Form(_inplace, "allgather_single", aliased=True, rare=True, needs="inplace"),
        "ragged": Form(_uneven(Site.ragged), "allgather_ragged", ("autograd",), needs_rows=True, rare=True),
        "zerosplit": Form(_uneven(Site.sparse), "allgather_ragged", needs_rows=True, rare=True),
        "coalesced": Form(_coalesced, "allgather_coalesced", tensors=COALESCED, needs_rows=True, rare=True),
        "single_coalesced": Form(
            _single_coalesced,
            "allgather_single_coalesced",
            FUNCTIONAL_APIS,
            tensors=COALESCED,
            needs_rows=True,
            rare=True,
        ),
        **along(_along, "allgather_along"),
    },
    per_rank=True,
    returns_list=True,
)
