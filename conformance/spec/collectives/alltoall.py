"""Block r of each rank's input goes to rank r, which holds what it gets in rank order."""

from collections.abc import Callable

from conformance.spec.apis import LIST_APIS, RETURNING_APIS
from conformance.spec.collectives.plan import Collective, Form, Plan, Site, concatenated

#: How many rows a sender has for a receiver; None for the block's own shape.
Rows = Callable[[Site, int, int], int | None]


def _even(at: Site, sender: int, receiver: int) -> None:
    return None


def _uneven(at: Site, sender: int, receiver: int) -> int:
    # Not symmetric, so that swapping input and output splits shows.
    return at.ragged(2 * sender + receiver)


def _with_zeros(at: Site, sender: int, receiver: int) -> int:
    return 0 if sender == 1 or (sender + receiver) % 3 == 0 else _uneven(at, sender, receiver)


def _listed(rows: Rows) -> Callable[[Site], Plan]:
    def plan(at: Site) -> Plan:
        return Plan(
            tuple(at.block(at.rank, peer, rows(at, at.rank, peer)) for peer in range(at.size)),
            tuple(at.block(peer, at.rank, rows(at, peer, at.rank)) for peer in range(at.size)),
        )

    return plan


def _single(rows: Rows) -> Callable[[Site], Plan]:
    def plan(at: Site) -> Plan:
        inputs, outputs = _listed(rows)(at)[:2]
        whole = Plan((concatenated(inputs),), (concatenated(outputs),))
        if rows is _even:
            return whole
        return whole._replace(
            input_splits=[block.shape[0] for block in inputs],
            output_splits=[block.shape[0] for block in outputs],
        )

    return plan


COLLECTIVE = Collective(
    "alltoall",
    {
        "plain": Form(_listed(_even), "alltoall", LIST_APIS),
        "ragged": Form(_listed(_uneven), "alltoall_ragged", needs_rows=True, rare=True),
        "single": Form(_single(_even), "alltoall_single", RETURNING_APIS, needs_rows=True),
        "uneven": Form(_single(_uneven), "alltoall_single", RETURNING_APIS, needs_rows=True),
        "zerosplit": Form(
            _single(_with_zeros), "alltoall_single", RETURNING_APIS, needs_rows=True, rare=True
        ),
    },
    per_rank=True,
    usual_form="single",
)
