"""A tensor between guard cells, in an allocation large enough to absorb a library that ignores strides."""

import weakref
from math import prod
from typing import NamedTuple

import numpy as np
import torch

from conformance.data.elements import Array, container, differ, identical
from conformance.data.streams import cycle
from conformance.rank.library import Unholdable
from conformance.spec.collectives.plan import Shape
from conformance.spec.dtypes import DType
from conformance.spec.layouts import CONJUGATE, is_strided, place, span

GUARD_BYTES = 512
#: What a buffer is filled with once its call is over. A library that still reads it sends wrong data.
FILLER = 0x5A

# Guards are read from a different place for each rank and buffer, so that copying or reducing them shows.
_GUARDS = np.random.PCG64(0).random_raw(8191 * 2).view(np.uint8)

#: The allocations that something still refers to.
ALLOCATIONS: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.get_device_module(device).synchronize()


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
    """Data is built and judged on the CPU. A device needs only allocation, flat copies and views."""

    def __init__(
        self, dtype: DType, shape: Shape, layout: str, content: Array, salt: int, device: torch.device
    ) -> None:
        self.dtype, self.shape, self.strided = dtype, shape, is_strided(layout)
        self.placement, self._conjugate = place(layout, shape), layout == CONJUGATE
        self._guard = GUARD_BYTES // dtype.itemsize
        self._first = self._guard + self.placement.offset
        self._length = 2 * self._guard + span(shape, self.placement)
        self._guards, self._salt = _GUARDS.view(container(dtype)), salt
        self._image = self._build(content)
        ALLOCATIONS[id(self._image)] = self._image
        self._on_cpu = device.type == "cpu"
        try:
            raw = self._image.view(np.uint8)
            # On the CPU the storage starts after the leading guard, so that a plain tensor has no offset.
            self._bytes = (
                torch.from_numpy(raw[GUARD_BYTES:]) if self._on_cpu else torch.from_numpy(raw).to(device)
            )
            offset = self.placement.offset if self._on_cpu else self._first
            self.tensor = torch.empty(0, dtype=getattr(torch, dtype.name), device=device)
            self.tensor.set_(self._bytes.untyped_storage(), offset, shape, self.placement.strides)
            self.tensor = self.tensor.conj() if self._conjugate else self.tensor
        except (AttributeError, RuntimeError, TypeError) as error:
            raise Unholdable(f"{device.type} cannot hold a {layout} {dtype.name} tensor: {error}") from None
        self._address = self._bytes.data_ptr()

    def _build(self, content: Array) -> Array:
        end = self._first + prod(self.shape)
        if self.strided:
            image = cycle(self._guards, self._salt, self._length).copy()
            self._view(image)[...] = self._flipped(content).reshape(self.shape)
            return image
        head, tail = self._margins(end)
        return np.concatenate([head, content, tail])

    def _flipped(self, elements: Array) -> Array:
        """Between a conjugate view's elements and its storage: the last bit of each is the imaginary sign."""
        if not self._conjugate:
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

    def _elsewhere(self) -> bool:
        # A library may move a storage, as `share_memory_` does.
        return not self._on_cpu or self._bytes.data_ptr() != self._address

    def read(self) -> Array:
        """The tensor's elements, flat and in logical order. This may be a view of live memory."""
        if self._elsewhere():
            self._image.view(np.uint8)[-len(self._bytes) :] = self._bytes.cpu().numpy()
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
        clean, found = self._build(content), self._image.copy()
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
        if self._elsewhere():
            self._bytes.copy_(torch.from_numpy(self._image.view(np.uint8)[-len(self._bytes) :]))

    def still_overwritten(self) -> bool:
        raw = self._bytes.cpu().numpy() if self._elsewhere() else self._image.view(np.uint8)
        return (
            raw.tobytes() == bytes([FILLER]) * len(raw)
            if len(raw) < 8192
            else bool(raw.min() == FILLER == raw.max())
        )


def bits_of(tensor: torch.Tensor, dtype: DType) -> Array:
    """The elements of a tensor that the library made."""
    flat = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach()).reshape(-1)
    return (
        flat.view(torch.uint8).numpy().view(container(dtype)) if len(flat) else np.empty(0, container(dtype))
    )
