"""The families of dtypes and operators in which the shipped adapters declare what they support."""

from conformance import ANY, Support

#: Those that torch's own backends take.
FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "uint8", "int32", "int64")
COMPLEX = ("complex64", "complex128")

COMMON_OPERATORS = ("sum", "product", "min", "max")
BITWISE_OPERATORS = ("band", "bor", "bxor")


def contiguous(
    dtypes: tuple[str, ...],
    operators: tuple[str, ...],
    op: tuple[str, ...] = ANY,
    shape: tuple[str, ...] = ("ordinary", "empty"),
    scope: tuple[str, ...] = ANY,
) -> Support:
    """Every form of a call on tensors without gaps, blocking and async."""
    return Support(
        op=op,
        form=ANY,
        dtype=dtypes,
        operator=operators,
        layout=("contiguous", "offset"),
        shape=shape,
        mode=ANY,
        scope=scope,
    )
