"""Each call of the suite, as a collective of `jax.lax` inside `shard_map`. Every call returns its results."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from backends.jax.programs import AXIS, Body, Programs, jax, sharding_over
from conformance import Group, Handle, Request, export_tensor, import_array

if TYPE_CHECKING:
    from torch import Tensor

_REDUCTIONS = {"sum": "psum", "min": "pmin", "max": "pmax", "avg": "pmean"}


def _dtype(name: str) -> Any:
    if not hasattr(jax().numpy, name):
        raise NotImplementedError(f"JAX has no {name}")
    return np.dtype(getattr(jax().numpy, name))


def _view(tensor: Tensor) -> Any:
    """The tensor's own memory, with its strides. JAX's arrays have none, so `device_put` must read them."""
    exported = export_tensor(tensor)
    dtype = _dtype(exported.dtype)
    strides = [stride * dtype.itemsize for stride in exported.strides]
    return np.ndarray(exported.shape, dtype, exported.memory, exported.offset * dtype.itemsize, strides)


def _tensor(array: Any) -> Tensor:
    """By its bits, since NumPy's DLPack has no bfloat16 or float8. In a copy, since JAX's memory is read-only."""
    bits = array if array.dtype.kind in "bc" else array.view(f"i{array.itemsize}")
    return import_array(np.array(bits), array.dtype.name)


def _reduce(name: str, *inputs: Any) -> Sequence[Any]:
    return list(getattr(jax().lax, name)(inputs, AXIS))


def _gather(tiled: bool, *inputs: Any) -> Sequence[Any]:
    return list(jax().lax.all_gather(inputs, AXIS, tiled=tiled))


def _scatter(tiled: bool, *inputs: Any) -> Sequence[Any]:
    return list(jax().lax.psum_scatter(inputs, AXIS, tiled=tiled))


def _scatter_list(*blocks: Any) -> Sequence[Any]:
    return _scatter(False, jax().numpy.stack(blocks))


def _exchange(whole: Any) -> Sequence[Any]:
    return [jax().lax.all_to_all(whole, AXIS, 0, 0, tiled=True)]


def _exchange_list(*blocks: Any) -> Sequence[Any]:
    return [jax().lax.all_to_all(jax().numpy.stack(blocks), AXIS, 0, 0)]


def _first_to_second(message: Any) -> Sequence[Any]:
    return [jax().lax.ppermute(message, AXIS, [(0, 1)])]


def _rows(results: list[Tensor]) -> list[Tensor]:
    return list(results[0])


def _only_sum(r: Request) -> None:
    if r.operator != "sum":
        raise NotImplementedError("JAX has only psum_scatter")


class _Dispatched(Handle):
    """JAX returns arrays before it has computed them."""

    def __init__(self, arrays: list[Any], result: Callable[[list[Tensor]], Any]) -> None:
        self.shards = [array.addressable_data(0) for array in arrays]
        self.result = result

    def wait(self) -> Any:
        jax().block_until_ready(self.shards)
        return self.result([_tensor(np.asarray(shard))[0] for shard in self.shards])

    def done(self) -> bool:
        return all(shard.is_ready() for shard in self.shards)


class JaxGroup(Group):
    """A mesh of one axis, over the devices of these world ranks."""

    def __init__(self, programs: Programs, members: tuple[int, ...]) -> None:
        self.programs, self.members = programs, members

    def rank(self) -> int | None:
        process = jax().process_index()
        return self.members.index(process) if process in self.members else None

    def size(self) -> int:
        return int(sharding_over(self.members).num_devices)

    def _run(
        self, r: Request, body: Body, *options: Any, result: Callable[[list[Tensor]], Any] = list
    ) -> Any:
        arrays = self.programs.run(body, options, self.members, [_view(each) for each in r.inputs])
        dispatched = _Dispatched(arrays, result)
        return dispatched if r.asynchronous else dispatched.wait()

    def allreduce(self, r: Request) -> Any:
        if r.operator not in _REDUCTIONS:
            raise NotImplementedError(f"JAX has no {r.operator} operator")
        return self._run(r, _reduce, _REDUCTIONS[r.operator])

    def allgather(self, r: Request) -> Any:
        return self._run(r, _gather, False, result=_rows)

    def allgather_single(self, r: Request) -> Any:
        return self._run(r, _gather, r.output.dim() == r.input.dim())

    def reduce_scatter(self, r: Request) -> Any:
        _only_sum(r)
        return self._run(r, _scatter_list)

    def reduce_scatter_single(self, r: Request) -> Any:
        _only_sum(r)
        return self._run(r, _scatter, r.output.dim() == r.input.dim())

    # JAX's collectives take a tuple of arrays as they take one.
    allreduce_coalesced = allreduce
    allgather_single_coalesced = allgather_single
    reduce_scatter_single_coalesced = reduce_scatter_single

    def alltoall(self, r: Request) -> Any:
        return self._run(r, _exchange_list, result=_rows)

    def alltoall_single(self, r: Request) -> Any:
        return self._run(r, _exchange)

    def _hop(self, r: Request, sender: int | None, receiver: int | None, tensor: Tensor) -> Any:
        """`ppermute` on a mesh of the two ranks. Its operand on the receiver only gives the shape."""
        if r.asynchronous:
            raise NotImplementedError("a device runs one program at a time, so a send cannot stay pending")
        assert sender is not None and receiver is not None
        arrays = self.programs.run(_first_to_second, (), (sender, receiver), [_view(tensor)])
        return _Dispatched(arrays, lambda results: results[0]).wait()

    def send(self, r: Request) -> None:
        self._hop(r, jax().process_index(), r.global_peer, r.input)

    def recv(self, r: Request) -> Any:
        return self._hop(r, r.global_peer, jax().process_index(), r.output)

    def _multihost(self, r: Request) -> Any:
        if r.asynchronous or self.members != tuple(range(jax().process_count())):
            raise NotImplementedError("the calls of multihost_utils block, and span all processes")
        return jax().experimental.multihost_utils

    def broadcast(self, r: Request) -> Any:
        """`lax.pbroadcast` does not run on CPUs."""
        return _tensor(self._multihost(r).broadcast_one_to_all(_view(r.input), self.rank() == r.root))

    def barrier(self, r: Request) -> None:
        self._multihost(r).sync_global_devices("barrier")
