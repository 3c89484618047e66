"""A tensor between guard cells, with room enough to absorb a library that ignores strides."""

from math import prod
from typing import NamedTuple

import numpy as np
import torch

from conformance.data.elements import Array, container, differ, identical
from conformance.data.streams import cycle
from conformance.generate.buffers import GUARD_BYTES, Cells
from conformance.rank.library import Unholdable
from conformance.rank.memory import Storage
from conformance.spec.collectives.plan import Shape
from conformance.spec.dtypes import DType
from conformance.spec.layouts import CONJUGATE, NEGATED, is_strided, place

#: What a buffer is filled with once its call is over. A library that still reads it sends wrong data.
FILLER = 0x5A

# Guards are read from a different place for each rank and buffer, so that copying or reducing them shows.
_GUARDS = np.random.PCG64(0).random_raw(8191 * 2).view(np.uint8)


def guard_salt(world_rank: int, index: int) -> int:
    """Where in the guard pattern a rank's buffer starts. `index` counts the buffers of one call, inputs first."""
    return (world_rank * 61 + index) * 97


def guard_cells(dtype: DType, salt: int, offset: int, count: int) -> Array:
    """What a strided tensor's storage holds from `offset` on, wherever it has no element."""
    return cycle(_GUARDS.view(container(dtype)), salt + GUARD_BYTES // dtype.itemsize + offset, count)


class OutOfBounds(NamedTuple):
    """The cells outside a tensor that have changed."""

    cells: int
    #: Of the first: its storage offset, its old value and its new value.
    offset: int
    old: Array
    new: Array
    #: All lie where the tensor's elements would if it were contiguous.
    dense: bool


class GuardedTensor:
    def __init__(
        self, dtype: DType, shape: Shape, layout: str, content: Array, salt: int, memory: Storage, slot: Cells
    ) -> None:
        self.dtype, self.shape, self.strided = dtype, shape, is_strided(layout)
        self.placement, self._lazy = place(layout, shape), layout in (CONJUGATE, NEGATED)
        self._memory, self._range = (
            memory,
            (slot.start * dtype.itemsize, (slot.start + slot.length) * dtype.itemsize),
        )
        self._guard, self._length = slot.lead, slot.length
        self._first = self._guard + self.placement.offset
        self._guards, self._salt = _GUARDS.view(container(dtype)), salt
        self._image = memory.image[slice(*self._range)].view(container(dtype))
        self._build(content, self._image)
        try:
            memory.push(*self._range)
            tensor = memory.tensor(dtype, slot.start + self._first, shape, self.placement.strides)
            self.tensor = (
                tensor.conj() if layout == CONJUGATE else torch._neg_view(tensor) if self._lazy else tensor
            )
        except (AttributeError, RuntimeError, TypeError) as error:
            raise Unholdable(
                f"{memory.device.type} cannot hold a {layout} {dtype.name} tensor: {error}"
            ) from None

    @property
    def strides(self) -> Shape:
        return self.placement.strides

    def _build(self, content: Array, image: Array) -> Array:
        if self.strided:
            image[:] = cycle(self._guards, self._salt, self._length)
            self._view(image)[...] = self._flipped(content).reshape(self.shape)
            return image
        head, tail = self._margins(self._first + len(content))
        return np.concatenate([head, content, tail], out=image)

    def _flipped(self, elements: Array) -> Array:
        """Between a lazy view's elements and its storage. The last bit of each is its sign, or its imaginary one."""
        if not self._lazy:
            return elements
        flipped, size = elements.copy(), self.dtype.itemsize
        flipped.view(np.uint8)[size - 1 :: size] ^= 0x80
        return flipped

    def _margins(self, end: int) -> tuple[Array, Array]:
        head = cycle(self._guards, self._salt, self._first)
        return head, cycle(self._guards, self._salt + end, self._length - end)

    def _view(self, image: Array) -> Array:
        size = image.itemsize
        strides = tuple(stride * size for stride in self.placement.strides)
        return np.ndarray(self.shape, image.dtype, image, self._first * size, strides)

    def read(self) -> Array:
        """The tensor's elements, flat and in logical order. This may be a view of live memory."""
        self._memory.pull(*self._range)
        if self.strided:
            return self._flipped(np.ascontiguousarray(self._view(self._image)).reshape(-1))
        return self._image[self._first : self._first + prod(self.shape)]

    def out_of_bounds(self, content: Array) -> OutOfBounds | None:
        """`content` is what `read` returned."""
        if not self.strided:
            end = self._first + len(content)
            head, tail = self._margins(end)
            if identical(head, self._image[: self._first]) and identical(tail, self._image[end:]):
                return None
        clean, found = self._build(content, np.empty_like(self._image)), self._image.copy()
        self._view(found)[...] = self._view(clean)
        changed = np.flatnonzero(differ(clean, found))
        if not len(changed):
            return None
        first = int(changed[0])
        dense = first >= self._first and int(changed[-1]) < self._first + len(content)
        return OutOfBounds(
            len(changed), first - self._guard, clean[first : first + 1], found[first : first + 1], dense
        )

    def overwrite(self) -> None:
        self._image.view(np.uint8).fill(FILLER)
        self._memory.push(*self._range)

    def still_overwritten(self) -> bool:
        self._memory.pull(*self._range)
        raw = self._image.view(np.uint8)
        return (
            raw.tobytes() == bytes([FILLER]) * len(raw)
            if len(raw) < 8192
            else bool(raw.min() == FILLER == raw.max())
        )


class BorrowedTensor:
    """The input of a chained call. It is another call's result, whose guards that call checks."""

    def __init__(self, dtype: DType, shape: Shape) -> None:
        self.dtype, self.shape, self.strides = dtype, shape, place("contiguous", shape).strides
        self.tensor = torch.empty(0)

    def read(self) -> Array:
        return bits_of(self.tensor, self.dtype)

    def out_of_bounds(self, content: Array) -> None:
        return None

    def overwrite(self) -> None:
        pass

    def still_overwritten(self) -> bool:
        return True


def bits_of(tensor: torch.Tensor, dtype: DType) -> Array:
    """The elements of a tensor that the library made."""
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).reshape(-1)
    return (
        flat.view(torch.uint8).numpy().view(container(dtype)) if len(flat) else np.empty(0, container(dtype))
    )
