"""Elements as bit patterns and as numbers. NumPy lacks some of torch's dtypes, so data is kept as bits."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from conformance.spec.dtypes import DType

Array = NDArray[Any]

_CONTAINERS = {size: np.dtype(f"u{size}" if size <= 8 else "V16") for size in (1, 2, 4, 8, 16)}
_NUMPY_FLOATS = ("float16", "float32", "float64")


def container(dtype: DType) -> np.dtype[Any]:
    """A NumPy type of the same size, in which copies keep every bit."""
    return _CONTAINERS[dtype.itemsize]


def encode(numbers: Array, dtype: DType) -> Array:
    """Round to the dtype. A complex element is two neighbouring numbers."""
    real = dtype.part or dtype.name
    if dtype.kind == "opaque":
        return numbers.astype(np.uint8)
    if dtype.kind != "float" or real in _NUMPY_FLOATS:
        return numbers.astype(real, order="C").view(container(dtype))
    rounded = torch.from_numpy(numbers.astype(np.float64, order="C")).to(getattr(torch, real))
    return rounded.view(torch.uint8).numpy().view(container(dtype))


def decode(bits: Array, dtype: DType) -> Array:
    """Floats come back as float64, and bools as bytes, since an invalid one must stay visible."""
    real = dtype.part or dtype.name
    bits = np.ascontiguousarray(bits)
    if dtype.kind in ("bool", "opaque"):
        return bits
    if dtype.kind != "float":
        return bits.view(real)
    if real in _NUMPY_FLOATS or not bits.size:
        return bits.view(real if bits.size else np.uint8).astype(np.float64)
    return torch.from_numpy(bits.view(np.uint8).copy()).view(getattr(torch, real)).double().numpy()


def differ(first: Array, second: Array) -> Array:
    """Where two flat arrays of bit patterns differ."""
    if first.itemsize <= 8:
        return np.asarray(first != second)
    halves = np.ascontiguousarray(first).view(np.uint64) != np.ascontiguousarray(second).view(np.uint64)
    return np.asarray(halves[0::2] | halves[1::2])


def identical(first: Array, second: Array) -> bool:
    if first.nbytes <= 2**15:
        return first.tobytes() == second.tobytes()
    return not differ(first, second).any()


def show(bits: Array, dtype: DType) -> str:
    """One element, as text that tells apart any two that differ."""
    parts = decode(bits.reshape(1), dtype).tolist()
    if dtype.kind == "bool" and parts[0] <= 1:
        return str(bool(parts[0]))
    if dtype.kind != "float":
        return str(parts[0])
    if any(part != part for part in parts):
        return f"nan(0x{bits.tobytes()[::-1].hex()})"
    short = [str(np.float32(part)) if dtype.precision <= 24 else repr(part) for part in parts]
    return short[0] if len(short) == 1 else f"complex({', '.join(short)})"


def flipped_bits(first: Array, second: Array) -> str:
    """The bits in which two elements differ, in hexadecimal."""
    bits = int.from_bytes(first.tobytes(), "little") ^ int.from_bytes(second.tobytes(), "little")
    return f"0x{bits:0{2 * first.itemsize}x}"
