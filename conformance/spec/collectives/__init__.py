"""What each collective means: one file each, in the terms of `plan`."""

from conformance.spec.collectives import (
    allgather,
    allreduce,
    alltoall,
    barrier,
    broadcast,
    gather,
    reduce,
    reduce_scatter,
    scatter,
    sendrecv,
)
from conformance.spec.collectives.plan import Collective

COLLECTIVES: dict[str, Collective] = {
    module.COLLECTIVE.name: module.COLLECTIVE
    for module in (
        allreduce,
        allgather,
        alltoall,
        broadcast,
        reduce_scatter,
        sendrecv,
        reduce,
        gather,
        scatter,
        barrier,
    )
}
