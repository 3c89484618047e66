"""What torchft's groups support: their own calls, on whatever data the backend beneath them takes."""

from msgspec.structs import replace

from conformance import ANY, Capabilities, Support

#: The forms of each collective.
Calls = dict[str, tuple[str, ...]]

GLOO_CALLS: Calls = {
    "allreduce": ("plain", "coalesced"),
    "allgather": ("plain", "single_coalesced"),
    "alltoall": ("single", "uneven", "zerosplit"),
    "broadcast": ("plain",),
    "barrier": ("plain",),
    "sendrecv": ("plain", "ring", "mesh", "ordered", "tags"),
}
NCCL_CALLS: Calls = {**GLOO_CALLS, "reduce_scatter": ("plain", "single_coalesced")}


def over(backend: Capabilities, calls: Calls, scope: tuple[str, ...]) -> tuple[Support, ...]:
    own = tuple(
        replace(data, op=(op,), form=forms, scope=scope)
        for data in backend.supports
        if data.api == ("plain",)
        for op, forms in calls.items()
    )
    floats = Support(form=ANY, dtype=("float32", "float64"), mode=ANY, scope=scope)
    # The backward of allgather is a reduce_scatter.
    differentiable = tuple(op for op in calls if op != "allgather" or "reduce_scatter" in calls)
    return (
        *own,
        replace(floats, op=(*calls, "data_parallel"), form=("plain",)),
        replace(floats, op=tuple(calls), api=("functional",)),
        replace(floats, op=differentiable, api=("autograd_functional",)),
    )
