"""torch's functional collectives, on any process group that torch knows by name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

from conformance import Group, Handle, Request


def either(module: Any, name: str, older: str) -> Any:
    """torch 2.13 renamed the single-tensor collectives."""
    return getattr(module, name if hasattr(module, name) else older)


def reduce_op(request: Request) -> Any:
    if request.operator == "premul":
        return dist._make_nccl_premul_sum(request.factor)
    return getattr(dist.ReduceOp, request.operator.upper())


class Deferred(Handle):
    def __init__(self, finish: Callable[[], Any]) -> None:
        self.finish = finish

    def wait(self) -> Any:
        return self.finish()


def waited(result: Any) -> Any:
    if isinstance(result, list):
        return [waited(each) for each in result]
    return result.wait() if isinstance(result, funcol.AsyncCollectiveTensor) else result


def _functional(call: Callable[[Any, Request], Any]) -> Callable[[Any, Request], Any]:
    """A functional collective returns at once, with tensors that are waited for later."""

    @functools.wraps(call)
    def method(self: Any, request: Request) -> Any:
        result = call(self, request)
        if request.then:
            result = list(map(request.then, result)) if isinstance(result, list) else request.then(result)
        return Deferred(lambda: waited(result)) if request.asynchronous else waited(result)

    return method


def _functional_op(request: Request) -> Any:
    return reduce_op(request) if request.operator == "premul" else request.operator


class FunctionalGroup(Group):
    #: A `ProcessGroup`.
    group: Any

    @_functional
    def allreduce_functional(self, r: Request) -> Any:
        return funcol.all_reduce(r.input, _functional_op(r), self.group)

    @_functional
    def allreduce_coalesced_functional(self, r: Request) -> Any:
        return funcol.all_reduce_coalesced(r.inputs, _functional_op(r), self.group)

    @_functional
    def allgather_single_functional(self, r: Request) -> Any:
        return either(funcol, "all_gather_single", "all_gather_tensor")(r.input, r.dim, self.group)

    @_functional
    def allgather_single_coalesced_functional(self, r: Request) -> Any:
        function = either(funcol, "all_gather_single_coalesced", "all_gather_into_tensor_coalesced")
        return function(r.inputs, self.group)

    @_functional
    def reduce_scatter_single_functional(self, r: Request) -> Any:
        function = either(funcol, "reduce_scatter_single", "reduce_scatter_tensor")
        return function(r.input, _functional_op(r), r.dim, self.group)

    @_functional
    def reduce_scatter_single_coalesced_functional(self, r: Request) -> Any:
        function = either(funcol, "reduce_scatter_single_coalesced", "reduce_scatter_tensor_coalesced")
        return function(r.inputs, _functional_op(r), [0] * len(r.inputs), self.group)

    @_functional
    def alltoall_single_functional(self, r: Request) -> Any:
        return funcol.all_to_all_single(r.input, r.output_splits, r.input_splits, self.group)

    @_functional
    def broadcast_functional(self, r: Request) -> Any:
        return funcol.broadcast(r.input, r.root, self.group)

    allgather_along_functional = allgather_along_autograd_functional = allgather_single_functional
    reduce_scatter_along_functional = reduce_scatter_along_autograd_functional = (
        reduce_scatter_single_functional
    )
    allreduce_autograd_functional = allreduce_functional
    allreduce_coalesced_autograd_functional = allreduce_coalesced_functional
    allgather_single_autograd_functional = allgather_single_functional
    allgather_single_coalesced_autograd_functional = allgather_single_coalesced_functional
    reduce_scatter_single_autograd_functional = reduce_scatter_single_functional
    reduce_scatter_single_coalesced_autograd_functional = reduce_scatter_single_coalesced_functional
    alltoall_single_autograd_functional = alltoall_single_functional
    broadcast_autograd_functional = broadcast_functional
