"""Rank r gets the reduction of every rank's block r."""

from collections.abc import Callable

from conformance.spec.apis import FUNCTIONAL_APIS, LIST_APIS, RETURNING_APIS
from conformance.spec.collectives.plan import (
    COALESCED,
    REDUCED,
    Collective,
    Form,
    Plan,
    Site,
    along,
    concatenated,
    side_by_side,
    stacked,
)


def _listed(rows: Callable[[Site, int], int | None]) -> Callable[[Site], Plan]:
    def plan(at: Site) -> Plan:
        inputs = tuple(at.block(at.rank, slot, rows(at, slot)) for slot in range(at.size))
        return Plan(inputs, (at.block(REDUCED, at.rank, rows(at, at.rank)),))

    return plan


_plain = _listed(lambda at, slot: None)


def _single(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan((concatenated(inputs),), outputs)


def _stacked(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan((stacked(inputs),), outputs)


def _along(at: Site) -> Plan:
    inputs, outputs = _plain(at)[:2]
    return Plan((side_by_side(inputs),), (side_by_side(outputs),))


def _inplace(at: Site) -> Plan:
    return _single(at)._replace(aliasing="block")


def _single_coalesced(at: Site) -> Plan:
    tensors = range(COALESCED)
    inputs = tuple(
        concatenated(at.block(at.rank, k * at.size + slot, at.ragged(k)) for slot in range(at.size))
        for k in tensors
    )
    return Plan(inputs, tuple(at.block(REDUCED, k * at.size + at.rank, at.ragged(k)) for k in tensors))


COLLECTIVE = Collective(
    "reduce_scatter",
    {
        "plain": Form(_plain, "reduce_scatter", LIST_APIS, listed=True),
        "single": Form(_single, "reduce_scatter_single", RETURNING_APIS, needs_rows=True),
        "stacked": Form(_stacked, "reduce_scatter_single", rare=True, needs="stacked"),
        "inplace": Form(
            _inplace, "reduce_scatter_single", needs_rows=True, aliased=True, rare=True, needs="inplace"
        ),
        "ragged": Form(_listed(Site.ragged), "reduce_scatter_ragged", needs_rows=True, rare=True),
        "zerosplit": Form(_listed(Site.sparse), "reduce_scatter_ragged", needs_rows=True, rare=True),
        "single_coalesced": Form(
            _single_coalesced,
            "reduce_scatter_single_coalesced",
            FUNCTIONAL_APIS,
            tensors=COALESCED,
            needs_rows=True,
            rare=True,
        ),
        **along(_along, "reduce_scatter_along"),
    },
    reduces=True,
    per_rank=True,
    usual_form="single",
)
