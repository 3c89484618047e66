"""What each collective means: one file each, in the terms of `plan`."""

from importlib import import_module

from conformance.spec.collectives.plan import Collective

CORE = ("allreduce", "allgather", "alltoall", "broadcast", "reduce_scatter", "sendrecv")
#: What programs of several collectives draw on. Never change it: the steps behind their ids would change.
MIXED_OPS = (*CORE, "reduce", "gather", "scatter", "barrier")

COLLECTIVES: dict[str, Collective] = {
    name: import_module(f"{__name__}.{name}").COLLECTIVE for name in (*MIXED_OPS, "scan", "exscan")
}
