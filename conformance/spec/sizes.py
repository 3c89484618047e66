"""Sizes, and the shapes that they stand for.

`scalar`, `empty`, `n30` and `s3x5` describe one block: what one rank sends to one other. `4kib` is a rank's
largest buffer or list of buffers, and `4kib_less` and `4kib_more` have one element less or more per block.
"""

import re
from functools import lru_cache
from math import prod

from conformance.spec.collectives.plan import Shape

#: After this many elements a stream of input values repeats.
PERIOD = 4093

_UNITS = {"b": 1, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_BYTES = re.compile(r"([1-9]\d*)(b|kib|mib|gib)(_less|_more)?")
_ELEMENTS = re.compile(r"scalar|empty|n[1-9]\d*|s(0|[1-9]\d*)(x(0|[1-9]\d*))+")


def is_size(token: str) -> bool:
    return bool(_ELEMENTS.fullmatch(token) or _BYTES.fullmatch(token))


def size_of_bytes(count: int) -> str:
    unit = next(name for name in reversed(_UNITS) if count % _UNITS[name] == 0)
    return f"{count // _UNITS[unit]}{unit}"


def around(count: int) -> tuple[str, str, str]:
    """A number of bytes, and both sides of it."""
    size = size_of_bytes(count)
    return f"{size}_less", size, f"{size}_more"


def size_of_shape(shape: Shape) -> str:
    if len(shape) > 1:
        return "s" + "x".join(map(str, shape))
    return "scalar" if not shape else f"n{shape[0]}" if shape[0] else "empty"


@lru_cache(maxsize=4096)
def block_shape(size: str, itemsize: int, blocks: int, dims: int) -> Shape:
    if size in ("scalar", "empty"):
        return () if size == "scalar" else (0,)
    if found := _BYTES.fullmatch(size):
        nudge = {None: 0, "_less": -1, "_more": 1}[found[3]]
        return _folded(max(1, int(found[1]) * _UNITS[found[2]] // itemsize // blocks + nudge), dims)
    if size.startswith("n"):
        return _folded(int(size[1:]), dims)
    return tuple(int(length) for length in size[1:].split("x"))


def _folded(count: int, dims: int) -> Shape:
    """`count` elements in `dims` dimensions, or in one if `count` is prime."""
    factors = _factors(count) if dims > 1 else []
    if len(factors) < 2:
        return (count,)
    if dims == 2:
        rows = prod(factors[1::2])
        return rows, count // rows
    height = factors[1] if len(factors) > 2 else 1
    batch = factors[2] if len(factors) > 3 else 1
    return batch, factors[0], height, count // (batch * factors[0] * height)


def _factors(count: int) -> list[int]:
    factors = []
    divisor = 2
    # Only a count beyond any machine's memory meets the second limit.
    while divisor * divisor <= count and divisor < 10**6:
        while count % divisor == 0:
            factors.append(divisor)
            count //= divisor
        divisor += 1
    return [*factors, count] if count > 1 else factors
