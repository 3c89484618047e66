"""What torchft's groups support: their own calls, on whatever data the backend beneath them takes."""

from msgspec.structs import replace

from conformance import ANY, Capabilities, Refusal, Support
from conformance.spec.dtypes import DTYPES, OPERATORS
from conformance.spec.layouts import LAYOUTS, is_strided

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
        replace(floats, op=("data_parallel",)),
        *(replace(floats, op=(op,), form=forms) for op, forms in calls.items()),
        replace(floats, op=tuple(calls), api=("functional",)),
        replace(floats, op=differentiable, api=("autograd_functional",)),
    )


def refused_by(backend: Capabilities) -> tuple[Refusal, ...]:
    """The calls that torchft passes on and the backend refuses. Each of them ends a Baby group's child."""
    data = [rule for rule in backend.supports if rule.api == ("plain",)]
    taken = {dtype for rule in data for dtype in rule.dtype}
    strided = (*filter(is_strided, LAYOUTS), "free")
    return (
        Refusal(
            op=("allreduce", "allgather", "alltoall", "broadcast"),
            dtype=tuple(dtype for dtype in DTYPES if dtype not in taken),
        ),
        *(
            Refusal(
                op=("allreduce",),
                dtype=rule.dtype,
                operator=tuple(operator for operator in OPERATORS if operator not in rule.operator),
            )
            for rule in data
        ),
        # It is torch.distributed's functions that turn complex tensors into real ones, and these bypass them.
        Refusal(op=("allgather", "alltoall"), dtype=("complex64", "complex128")),
        Refusal(op=("allgather",), form=("ragged", "zerosplit")),
        Refusal(op=("sendrecv", "alltoall"), api=("plain",), layout=strided),
    )
