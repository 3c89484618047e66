"""Each call of the suite, in `mlx.core.distributed`. MLX allocates its results, so every call returns them."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from conformance import Group, Handle, Request, export_tensor, import_array

if TYPE_CHECKING:
    from torch import Tensor


@functools.cache
def mx() -> Any:
    return importlib.import_module("mlx.core")


def _dtype(name: str) -> Any:
    dtype = getattr(mx(), "bool_" if name == "bool" else name, None)
    if not isinstance(dtype, mx().Dtype):
        raise NotImplementedError(f"MLX has no {name}")
    return dtype


def _array(tensor: Tensor) -> Any:
    """A view with the tensor's strides and offset, of a copy of its whole storage."""
    exported = export_tensor(tensor)
    storage = mx().array(exported.memory).view(_dtype(exported.dtype))
    return mx().as_strided(storage, exported.shape, exported.strides, exported.offset)


def _tensor(array: Any) -> Tensor:
    """An array at an offset comes back through NumPy, which has no bfloat16."""
    if array.dtype == mx().bfloat16:
        return import_array(array.view(mx().int16), "bfloat16")
    return import_array(array)


class _Evaluation(Handle):
    def __init__(self, array: Any, result: Callable[[Any], Any]) -> None:
        self.array, self.result = array, result

    def wait(self) -> Any:
        mx().eval(self.array)
        return self.result(self.array)


def _run(r: Request, array: Any, result: Callable[[Any], Any] = _tensor) -> Any:
    """MLX is lazy: a call communicates only when its array is evaluated."""
    evaluation = _Evaluation(array, result)
    if not r.asynchronous:
        return evaluation.wait()
    mx().async_eval(array)
    return evaluation


class MlxGroup(Group):
    def __init__(self, group: Any) -> None:
        self.group = group

    def rank(self) -> int:
        return int(self.group.rank())

    def size(self) -> int:
        return int(self.group.size())

    def allreduce(self, r: Request) -> Any:
        if r.operator not in ("sum", "min", "max"):
            raise NotImplementedError(f"MLX has no {r.operator} operator")
        reduce = getattr(mx().distributed, f"all_{r.operator}")
        return _run(r, reduce(_array(r.input), group=self.group))

    def allgather(self, r: Request) -> Any:
        def blocks(array: Any) -> list[Tensor]:
            whole = _tensor(array)
            return list(whole.tensor_split(self.size()) if r.input.dim() else whole.reshape(-1))

        return _run(r, mx().distributed.all_gather(_array(r.input), group=self.group), blocks)

    def allgather_single(self, r: Request) -> Any:
        return _run(r, mx().distributed.all_gather(_array(r.input), group=self.group))

    def reduce_scatter_single(self, r: Request) -> Any:
        if r.operator != "sum":
            raise NotImplementedError("MLX has only sum_scatter")
        return _run(r, mx().distributed.sum_scatter(_array(r.input), group=self.group))

    def send(self, r: Request) -> Any:
        return _run(r, mx().distributed.send(_array(r.input), r.peer, group=self.group), lambda sent: None)

    def recv(self, r: Request) -> Any:
        like = export_tensor(r.output)
        return _run(r, mx().distributed.recv(like.shape, _dtype(like.dtype), r.peer, group=self.group))
