"""One allocation, which may hold the tensors of many calls. Data is built and judged in its image on the CPU."""

import contextlib
import ctypes
import weakref

import numpy as np
import torch

from conformance.data.elements import Array
from conformance.generate.buffers import ALIGNMENT, GUARD_BYTES
from conformance.spec.collectives.plan import Shape
from conformance.spec.dtypes import DType

#: The allocations that something still refers to.
ALLOCATIONS: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()


def keep_freed_memory() -> None:
    """Have glibc use freed buffers again. Getting new pages from the kernel costs more than filling them."""
    mmap_threshold, trim_threshold = -3, -1
    with contextlib.suppress(AttributeError):
        for option, size in ((mmap_threshold, 32 * 2**20), (trim_threshold, 128 * 2**20)):
            ctypes.CDLL(None).mallopt(option, size)


def finish_stream(device: torch.device) -> None:
    """Wait for the current stream, as a program does that reads a result.

    Never wait for the whole device: that would put in order the calls that are meant to overlap, and after a
    fault it would never return.
    """
    if device.type != "cpu":
        torch.get_device_module(device).current_stream().synchronize()


def abandon_stream(device: torch.device) -> None:
    """Go on in a new stream. A call that has failed may block the current one for good."""
    if device.type != "cpu":
        module = torch.get_device_module(device)
        module.set_stream(module.Stream())


class Storage:
    def __init__(self, size: int, device: torch.device, replaces: "Storage | None" = None) -> None:
        """With `replaces`, it has that one's address, but shares no tensor and on the CPU no storage with it."""
        self.device, self._on_cpu = device, device.type == "cpu"
        if replaces:
            self.image: Array = replaces.image
        else:
            raw = np.empty(size + ALIGNMENT, np.uint8)
            ALLOCATIONS[id(raw)] = raw
            start = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT
            self.image = raw[start : start + size]
        # On the CPU the storage starts after the leading guard, so that a plain tensor has no offset.
        self._skip = GUARD_BYTES if self._on_cpu else 0
        self._bytes: torch.Tensor
        if self._on_cpu:
            self._bytes = torch.from_numpy(self.image[self._skip :])
        else:
            self._bytes = replaces._bytes if replaces else torch.empty(size, dtype=torch.uint8, device=device)
        self._address = self._bytes.data_ptr()
        self._tensors: dict[tuple[object, ...], torch.Tensor] = {}

    def tensor(self, dtype: DType, start: int, shape: Shape, strides: Shape) -> torch.Tensor:
        """A view from element `start` of the image. The same view is the same object, as in a training loop."""
        key = dtype.name, start, shape, strides
        if key not in self._tensors:
            tensor = torch.empty(0, dtype=getattr(torch, dtype.name), device=self.device)
            offset = start - self._skip // dtype.itemsize
            self._tensors[key] = tensor.set_(self._bytes.untyped_storage(), offset, shape, strides)
        return self._tensors[key]

    def _shared(self, start: int, stop: int) -> tuple[torch.Tensor, torch.Tensor] | None:
        """These bytes of the storage and of the image, unless they are the same memory."""
        # A library may move a storage, as `share_memory_` does.
        if self._on_cpu and self._bytes.data_ptr() == self._address:
            return None
        start = max(start, self._skip)
        return self._bytes[start - self._skip : stop - self._skip], torch.from_numpy(self.image[start:stop])

    def push(self, start: int, stop: int) -> None:
        """Copy bytes from the image to the storage."""
        if pair := self._shared(start, stop):
            with torch.inference_mode():
                pair[0].copy_(pair[1])

    def pull(self, start: int, stop: int) -> None:
        if pair := self._shared(start, stop):
            pair[1].copy_(pair[0])
