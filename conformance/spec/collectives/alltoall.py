"""Block r of each rank's input goes to rank r, which holds what it gets in rank order."""

from collections.abc import Callable
from functools import partial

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


def _skewed(at: Site, sender: int, receiver: int) -> int:
    """As a router makes them: the last rank gets nearly everything."""
    return at.rows + sender % 3 if receiver == at.size - 1 else (sender + receiver) % 2


def _partly_even(at: Site, sender: int, receiver: int) -> int:
    """Rank 0 sends and receives even blocks, so it cannot tell that the others do not."""
    return at.rows if 0 in (sender, receiver) else at.rows + 1 + (sender + 2 * receiver) % 2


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


_with_splits = partial(Form, method="alltoall_single", apis=RETURNING_APIS, needs_rows=True, needs="uneven")

COLLECTIVE = Collective(
    "alltoall",
    {
        "plain": Form(_listed(_even), "alltoall", LIST_APIS),
        "ragged": Form(_listed(_uneven), "alltoall_ragged", needs_rows=True, rare=True),
        "single": Form(_single(_even), "alltoall_single", RETURNING_APIS, needs_rows=True),
        "uneven": _with_splits(_single(_uneven)),
        "zerosplit": _with_splits(_single(_with_zeros), rare=True),
        "skewed": _with_splits(_single(_skewed), added=True),
        "partly_even": _with_splits(_single(_partly_even), added=True),
    },
    per_rank=True,
    usual_form="single",
)
