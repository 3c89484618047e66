"""The element types and reduction operators, and which go together."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DType:
    name: str
    itemsize: int
    #: An `opaque` type is only ever moved.
    kind: Literal["float", "int", "uint", "bool", "opaque"]
    #: Significant bits, without the sign.
    precision: int = 0
    #: Floats: the exponent of the smallest normal number, and the largest finite number.
    min_exponent: int = 0
    largest: float = 0.0
    has_infinity: bool = True
    #: For a complex type, the type of its two parts.
    part: str = ""

    @property
    def parts(self) -> int:
        return 2 if self.part else 1


def _complex(name: str, of: DType) -> DType:
    return DType(name, 2 * of.itemsize, "float", of.precision, of.min_exponent, of.largest, part=of.name)


_HALF = DType("float16", 2, "float", 11, -14, 65504.0)
_SINGLE = DType("float32", 4, "float", 24, -126, (2 - 2**-23) * 2.0**127)
_DOUBLE = DType("float64", 8, "float", 53, -1022, (2 - 2**-52) * 2.0**1023)

DTYPES: dict[str, DType] = {
    dtype.name: dtype
    for dtype in (
        _SINGLE,
        _DOUBLE,
        _HALF,
        DType("bfloat16", 2, "float", 8, -126, (2 - 2**-7) * 2.0**127),
        *(DType(f"int{8 * size}", size, "int", 8 * size - 1) for size in (4, 8, 1, 2)),
        *(DType(f"uint{8 * size}", size, "uint", 8 * size) for size in (1, 2, 4, 8)),
        DType("bool", 1, "bool"),
        _complex("complex64", _SINGLE),
        _complex("complex128", _DOUBLE),
        _complex("complex32", _HALF),
        DType("float8_e4m3fn", 1, "float", 4, -6, 448.0, has_infinity=False),
        DType("float8_e5m2", 1, "float", 3, -14, 57344.0),
        DType("float8_e4m3fnuz", 1, "float", 4, -7, 240.0, has_infinity=False),
        DType("float8_e5m2fnuz", 1, "float", 3, -15, 57344.0, has_infinity=False),
        DType("float8_e8m0fnu", 1, "opaque"),
        DType("float4_e2m1fn_x2", 1, "opaque"),
    )
}

BITWISE = ("band", "bor", "bxor")
OPERATORS = ("sum", "product", "min", "max", "avg", *BITWISE, "premul")
PREMUL_FACTOR = 0.25

VALUES = ("exact", "random", "extremes", "zeros", "denormals", "inf", "nan")
#: NaNs of either sign; and whole numbers so small that a chain of three sums is exact.
ADDED_VALUES = ("signed_nan", "whole")
#: The `values` of the object collectives.
OBJECTS = ("integer", "bigint", "real", "flag", "text", "nested", "tensor", "lopsided")


def can_reduce(dtype: DType, operator: str) -> bool:
    """Whether the pair has a meaning. A bitwise operator on floats, if not refused, acts on the bits."""
    if dtype.kind == "opaque":
        return False
    if dtype.part:
        return operator in ("sum", "product", "avg", "premul")
    if operator == "premul":
        return dtype.kind == "float"
    return operator != "avg" or dtype.kind != "bool"


def has_values(dtype: DType, operator: str, values: str) -> bool:
    """Whether the kind of values exists in this dtype, and has one right answer under the operator."""
    if values == "exact":
        return True
    if values in ADDED_VALUES:
        return (
            dtype.kind == "float"
            and dtype.has_infinity
            and not dtype.part
            and operator not in ("product", *BITWISE)
        )
    if dtype.kind in ("bool", "opaque") or (dtype.part and operator == "product"):
        return False
    if dtype.part and operator in ("avg", "premul"):
        # Scaling (inf + 2j) gives (inf + 1j) part by part, but (inf + nanj) in torch's own complex arithmetic.
        return values in ("random", "zeros", "denormals")
    if dtype.kind != "float":
        return values in ("random", "extremes", "zeros")
    return operator not in BITWISE and (values != "inf" or dtype.has_infinity)
