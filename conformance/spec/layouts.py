"""Memory layouts: how a tensor of a given shape lies in its storage."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from conformance.spec.collectives.plan import Shape


class Strides(NamedTuple):
    """In elements."""

    strides: tuple[int, ...]
    offset: int = 0


def _dense(shape: Shape, order: Sequence[int] | None = None, gaps: Sequence[int] = ()) -> tuple[int, ...]:
    """Strides with the dimensions stored in `order`, outermost first, each spread out by its gap."""
    strides = [0] * len(shape)
    stride = 1
    for dim in reversed(order if order is not None else range(len(shape))):
        strides[dim] = stride = stride * (gaps[dim] if dim < len(gaps) else 1)
        stride *= max(shape[dim], 1)
    return tuple(strides)


def _channels_last(shape: Shape) -> Strides:
    return Strides(_dense(shape, sorted(range(len(shape)), key=lambda dim: dim == 1)))


def _expanded(shape: Shape) -> Strides:
    return Strides((0,) * (len(shape) - 1) + (1,) if len(shape) > 1 else (0,) * len(shape))


class Layout(NamedTuple):
    place: Callable[[Shape], Strides]
    #: How many dimensions a plain count of elements is folded into, so that the layout shows.
    dims: int = 1
    #: It is no different from a contiguous one unless there are two dimensions longer than 1.
    permutes: bool = False


CONJUGATE = "conjugate"
LAYOUTS: dict[str, Layout] = {
    "contiguous": Layout(lambda shape: Strides(_dense(shape))),
    # x[3:]; an odd offset also breaks any alignment that a library assumes.
    "offset": Layout(lambda shape: Strides(_dense(shape), 3)),
    # x[::3]
    "stepped": Layout(lambda shape: Strides(_dense(shape, gaps=(3,))), dims=2),
    # x[..., 0]
    "column": Layout(lambda shape: Strides(tuple(2 * stride for stride in _dense(shape)))),
    "transposed": Layout(lambda shape: Strides(_dense(shape, range(len(shape))[::-1])), 2, permutes=True),
    "channelslast": Layout(_channels_last, 4, permutes=True),
    # Overlaps itself, so only for buffers that are never written.
    "expanded": Layout(_expanded, dims=2),
    # x.conj(), which only sets a flag: the storage holds the conjugates of the elements.
    CONJUGATE: Layout(lambda shape: Strides(_dense(shape))),
}

#: `free.ORDER.GAPS.OFFSET`, with a digit for each dimension; what the search draws.
_FREE = re.compile(r"free\.(\d{0,6})\.([1-9]{0,6})\.(\d{1,3})")


def free_layout(order: Sequence[int], gaps: Sequence[int], offset: int) -> str:
    return f"free.{''.join(map(str, order))}.{''.join(map(str, gaps))}.{offset}"


def is_layout(name: str) -> bool:
    return name in LAYOUTS or _FREE.fullmatch(name) is not None


@lru_cache(maxsize=1024)
def place(layout: str, shape: Shape) -> Strides:
    if free := _FREE.fullmatch(layout):
        order = sorted(range(len(shape)), key=lambda dim: free[1].find(str(dim)))
        return Strides(_dense(shape, order, [int(gap) for gap in free[2]]), int(free[3]))
    return LAYOUTS[layout].place(shape)


def is_strided(layout: str) -> bool:
    return layout not in ("contiguous", "offset")


def span(shape: Shape, placement: Strides) -> int:
    """The elements of storage that it needs, with room for a library that ignores its strides."""
    reach = 1 + sum((length - 1) * stride for length, stride in zip(shape, placement.strides, strict=True))
    return placement.offset + max(reach, prod(shape))
