"""Between the suite's tensors and the arrays of a library that is not torch. Neither way copies or reorders."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import torch


class Exported(NamedTuple):
    #: The tensor's whole storage, as a flat NumPy array of bytes. It has the buffer protocol and DLPack.
    memory: Any
    #: By torch's name, such as `bfloat16`.
    dtype: str
    shape: tuple[int, ...]
    #: In elements.
    strides: tuple[int, ...]
    offset: int


def export_tensor(tensor: torch.Tensor) -> Exported:
    """A tensor on the CPU as its memory and its layout, from which a library can make a view of its own."""
    import torch

    if tensor.is_conj() or tensor.is_neg():
        raise NotImplementedError("only torch has tensors that are conjugated or negated lazily")
    memory = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy()
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Exported(memory, dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def import_array(array: Any, dtype: str = "") -> torch.Tensor:
    """A tensor that shares a foreign array's memory and layout, by DLPack or else by the buffer protocol.

    `dtype` reads the same bits as another type of that width. It is for one that the library cannot export: view
    a bfloat16 array as int16, say, and pass `bfloat16`.
    """
    import numpy as np
    import torch

    if not hasattr(array, "__dlpack__"):
        tensor = torch.from_numpy(np.asarray(memoryview(array)))
    else:
        try:
            tensor = torch.from_dlpack(array)
        except ValueError:
            # torch refuses an array whose offset is given apart from its address, as MLX's can be.
            tensor = torch.from_numpy(np.from_dlpack(array))
    return tensor.view(getattr(torch, dtype)) if dtype else tensor
