"""Each call of the suite, in `horovod.torch`'s functions.

Horovod has no send, receive, reduce, gather or scatter. Its alltoall and reducescatter take one tensor, and
joining a list into one would be a copy that hides the layout, so their list forms are left out too.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch

from conformance import Group, Handle, Request

_OPERATORS = {
    "sum": "Sum",
    "premul": "Sum",
    "avg": "Average",
    "min": "Min",
    "max": "Max",
    "product": "Product",
}
_POLL_SECONDS = 0.0005


def by_rank(gathered: torch.Tensor, request: Request) -> list[torch.Tensor]:
    """Views of a gathered tensor, one for each rank. Missing or extra rows stay there to be judged."""
    ends = itertools.accumulate(len(output) if output.dim() else 1 for output in request.outputs[:-1])
    blocks = gathered.tensor_split(list(ends))
    return [block if request.input.dim() else block.squeeze(0) for block in blocks]


def gather_input(request: Request) -> torch.Tensor:
    """For a library that only concatenates: a stack is the concatenation of blocks of one row."""
    stacked = request.output.dim() > request.input.dim() > 0
    return request.input.unsqueeze(0) if stacked else request.input


def _in_place(result: Any) -> None:
    """The result is in the request's outputs already."""


def _unchanged(result: Any) -> Any:
    return result


class _Operation(Handle):
    def __init__(self, hvd: Any, handle: int, convert: Callable[[Any], Any]) -> None:
        self.hvd = hvd
        self.handle = handle
        self.convert = convert
        self.released = False
        self.result: Any = None

    def wait(self) -> Any:
        if self.released:
            self.hvd.synchronize(self.handle)  # returns None the second time
            return self.result
        # `synchronize` spins, which starves Horovod's own thread when there are more ranks than cores.
        while not self.done():
            time.sleep(_POLL_SECONDS)
        self.released = True
        self.result = self.convert(self.hvd.synchronize(self.handle))
        return self.result

    def done(self) -> bool:
        if self.released:
            raise NotImplementedError("synchronize releases the handle, so it cannot be polled afterwards")
        return bool(self.hvd.poll(self.handle))


class HorovodGroup(Group):
    def __init__(self, process_set: Any) -> None:
        import horovod.torch as hvd

        self.hvd = hvd
        self.process_set = process_set
        self._calls = itertools.count()

    def rank(self) -> int | None:
        return self.process_set.rank() if self.process_set.included() else None

    def size(self) -> int:
        return int(self.process_set.size())

    def _name(self) -> str:
        # Horovod matches operations by name. Its own names count all of a process's calls, so they differ
        # between ranks after a call on a sub-group.
        return f"call{next(self._calls)}"

    def _on(self, request: Request) -> dict[str, Any]:
        where = {} if request.addressing == "implicit" else {"process_set": self.process_set}
        return {"name": self._name(), **where}

    def _reducing(self, request: Request) -> dict[str, Any]:
        if request.operator not in _OPERATORS:
            raise NotImplementedError(f"Horovod has no operator {request.operator}")
        factor = request.factor if request.operator == "premul" else 1.0
        operator = getattr(self.hvd, _OPERATORS[request.operator])
        return {"op": operator, "prescale_factor": factor, **self._on(request)}

    def _finish(self, request: Request, handle: int, convert: Callable[[Any], Any] = _unchanged) -> Any:
        """Each of Horovod's blocking functions is its `_async` function and then `synchronize`."""
        operation = _Operation(self.hvd, handle, convert)
        return operation if request.asynchronous else operation.wait()

    def allreduce(self, r: Request) -> Any:
        return self._finish(r, self.hvd.allreduce_async_(r.input, **self._reducing(r)), _in_place)

    def allreduce_coalesced(self, r: Request) -> Any:
        return self._finish(r, self.hvd.grouped_allreduce_async_(r.inputs, **self._reducing(r)), _in_place)

    def allgather(self, r: Request) -> Any:
        handle = self.hvd.allgather_async(r.input, **self._on(r))
        return self._finish(r, handle, lambda gathered: by_rank(gathered, r))

    allgather_ragged = allgather

    def allgather_single(self, r: Request) -> Any:
        return self._finish(r, self.hvd.allgather_async(gather_input(r), **self._on(r)))

    def allgather_single_coalesced(self, r: Request) -> Any:
        return self._finish(r, self.hvd.grouped_allgather_async(r.inputs, **self._on(r)), list)

    def reduce_scatter_single(self, r: Request) -> Any:
        handle = self.hvd.reducescatter_async(r.input, **self._reducing(r))
        stacked = r.input.dim() > r.output.dim()
        return self._finish(r, handle, lambda rows: rows.squeeze(0) if stacked else rows)

    def reduce_scatter_single_coalesced(self, r: Request) -> Any:
        return self._finish(r, self.hvd.grouped_reducescatter_async(r.inputs, **self._reducing(r)), list)

    def alltoall_single(self, r: Request) -> Any:
        handle = self.hvd.alltoall_async(r.input, r.input_splits, **self._on(r))
        return self._finish(r, handle, lambda output_and_splits: output_and_splits[0])

    def broadcast(self, r: Request) -> Any:
        return self._finish(r, self.hvd.broadcast_async_(r.input, r.global_root, **self._on(r)), _in_place)

    def barrier(self, r: Request) -> None:
        if r.asynchronous:
            raise NotImplementedError("Horovod's barrier always blocks")
        self.hvd.barrier(self.process_set)

    def allreduce_functional(self, r: Request) -> Any:
        return self._finish(r, self.hvd.allreduce_async(r.input, **self._reducing(r)))

    def allreduce_coalesced_functional(self, r: Request) -> Any:
        return self._finish(r, self.hvd.grouped_allreduce_async(r.inputs, **self._reducing(r)), list)

    def broadcast_functional(self, r: Request) -> Any:
        return self._finish(r, self.hvd.broadcast_async(r.input, r.global_root, **self._on(r)))

    # These allocate their results anyway.
    allgather_single_functional = allgather_single
    allgather_single_coalesced_functional = allgather_single_coalesced
    reduce_scatter_single_functional = reduce_scatter_single
    reduce_scatter_single_coalesced_functional = reduce_scatter_single_coalesced
    alltoall_single_functional = alltoall_single

    def allreduce_autograd(self, r: Request) -> Any:
        return self.hvd.allreduce(r.input, **self._reducing(r))

    def allgather_autograd(self, r: Request) -> Any:
        return by_rank(self.allgather_single_autograd(r), r)

    allgather_ragged_autograd = allgather_autograd

    def allgather_single_autograd(self, r: Request) -> Any:
        return self.hvd.allgather(r.input, **self._on(r))

    def reduce_scatter_single_autograd(self, r: Request) -> Any:
        return self.hvd.reducescatter(r.input, **self._reducing(r))

    def alltoall_single_autograd(self, r: Request) -> Any:
        result = self.hvd.alltoall(r.input, r.input_splits, **self._on(r))
        return result if r.input_splits is None else result[0]

    def broadcast_autograd(self, r: Request) -> Any:
        return self.hvd.broadcast(r.input, r.global_root, **self._on(r))

    # Horovod has one differentiable API. The suite asks for several tensors at once under its second name.
    def allreduce_coalesced_autograd_functional(self, r: Request) -> Any:
        return self.hvd.grouped_allreduce(r.inputs, **self._reducing(r))

    def allgather_single_coalesced_autograd_functional(self, r: Request) -> Any:
        return list(self.hvd.grouped_allgather(r.inputs, **self._on(r)))

    def reduce_scatter_single_coalesced_autograd_functional(self, r: Request) -> Any:
        return self.hvd.grouped_reducescatter(r.inputs, **self._reducing(r))

    def allgather_object(self, r: Request) -> Any:
        if self.process_set is not self.hvd.global_process_set:
            raise NotImplementedError("allgather_object takes no process set")
        return self.hvd.allgather_object(r.objects[0], name=self._name())

    def broadcast_object(self, r: Request) -> Any:
        return self.hvd.broadcast_object(r.objects[0], r.global_root, **self._on(r))
