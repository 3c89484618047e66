"""Each call of the suite, in torch.distributed's functions."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.nn.functional as differentiable

from backends.native.functional import Deferred, FunctionalGroup, either, reduce_op, waited
from conformance import Handle, Request


class Works(Handle):
    """The `Work` objects of one call: usually one, and none on a non-member."""

    def __init__(self, *works: Any, result: Callable[[], Any] = lambda: None) -> None:
        self.works = [work for work in works if work is not None]
        self.result = result
        #: A timed wait has succeeded. Gloo would take a second wait on a send for one on a new message.
        self.over = False

    def wait(self) -> Any:
        for work in () if self.over else self.works:
            work.wait()
        return self.result()

    def done(self) -> bool:
        return all(work.is_completed() for work in self.works)

    def wait_for(self, timeout: timedelta) -> bool:
        self.over = all(work.wait(timeout) for work in self.works)
        return self.over

    def future(self) -> Any:
        if len(self.works) != 1:
            raise NotImplementedError
        return self.works[0].get_future()


class NativeGroup(FunctionalGroup):
    def __init__(self, group: Any) -> None:
        self.group = group

    def rank(self) -> int | None:
        rank = dist.get_rank(self.group)
        return None if rank == -1 else rank

    def size(self) -> int:
        return dist.get_world_size(self.group)

    def _on(self, request: Request) -> dict[str, Any]:
        return {"group": None if request.addressing == "implicit" else self.group}

    def _root(self, request: Request, keyword: str) -> dict[str, Any]:
        if request.addressing == "local":
            return {f"group_{keyword}": request.root}
        return {keyword: request.global_root}

    def _peer(self, request: Request, keyword: str) -> dict[str, Any]:
        if request.addressing == "local":
            return {f"group_{keyword}": request.peer, **self._on(request)}
        return {keyword: request.global_peer, **self._on(request)}

    def _option(self, request: Request) -> dict[str, Any]:
        if request.option == "device":
            return {"device": torch.device(dist.distributed_c10d._get_object_coll_device(self.group))}
        return {"batch": {"use_batch": True}, "weights": {"weights_only": True}}.get(request.option, {})

    def _run(self, request: Request, function: Any, *tensors: Any, **options: Any) -> Handle | None:
        work = function(*tensors, **options, **self._on(request), async_op=request.asynchronous)
        return Works(work) if request.asynchronous else None

    def _coalesce(self, request: Request, function: Any, **options: Any) -> Handle | None:
        with dist._coalescing_manager(**self._on(request), async_ops=request.asynchronous) as manager:
            for output, input in zip(request.outputs, request.inputs, strict=True):
                function(output, input, **options, **self._on(request))
        return Works(*manager.works) if request.asynchronous else None

    def block(self, r: Request, body: Callable[[], None]) -> Handle | None:
        with dist._coalescing_manager(**self._on(r), async_ops=r.asynchronous) as manager:
            body()
        return Works(*manager.works) if r.asynchronous else None

    def allreduce(self, r: Request) -> Handle | None:
        return self._run(r, dist.all_reduce, r.input, op=reduce_op(r))

    def allreduce_coalesced(self, r: Request) -> Handle | None:
        return self._with_future(r, dist.all_reduce_coalesced, r.inputs, op=reduce_op(r))

    def _with_future(self, request: Request, function: Any, *tensors: Any, **options: Any) -> Handle | None:
        """The two `*_coalesced` functions return a future where the others return a `Work`."""
        future = function(*tensors, **options, **self._on(request), async_op=request.asynchronous)
        return _Future(future) if request.asynchronous else None

    def allgather(self, r: Request) -> Handle | None:
        return self._run(r, dist.all_gather, r.outputs, r.input)

    allgather_ragged = allgather

    def allgather_single(self, r: Request) -> Handle | None:
        return self._run(r, either(dist, "all_gather_single", "all_gather_into_tensor"), r.output, r.input)

    def allgather_coalesced(self, r: Request) -> Handle | None:
        count = len(r.inputs)
        by_rank = [r.outputs[start : start + count] for start in range(0, len(r.outputs), count)]
        return self._with_future(r, dist.all_gather_coalesced, by_rank, r.inputs)

    def allgather_single_coalesced(self, r: Request) -> Handle | None:
        return self._coalesce(r, either(dist, "all_gather_single", "all_gather_into_tensor"))

    def reduce_scatter(self, r: Request) -> Handle | None:
        return self._run(r, dist.reduce_scatter, r.output, r.inputs, op=reduce_op(r))

    reduce_scatter_ragged = reduce_scatter

    def reduce_scatter_single(self, r: Request) -> Handle | None:
        function = either(dist, "reduce_scatter_single", "reduce_scatter_tensor")
        return self._run(r, function, r.output, r.input, op=reduce_op(r))

    def reduce_scatter_single_coalesced(self, r: Request) -> Handle | None:
        function = either(dist, "reduce_scatter_single", "reduce_scatter_tensor")
        return self._coalesce(r, function, op=reduce_op(r))

    def alltoall(self, r: Request) -> Handle | None:
        return self._run(r, dist.all_to_all, r.outputs, r.inputs)

    alltoall_ragged = alltoall

    def alltoall_single(self, r: Request) -> Handle | None:
        return self._run(r, dist.all_to_all_single, r.output, r.input, r.output_splits, r.input_splits)

    def broadcast(self, r: Request) -> Handle | None:
        return self._run(r, dist.broadcast, r.input, **self._root(r, "src"))

    def reduce(self, r: Request) -> Handle | None:
        return self._run(r, dist.reduce, r.input, op=reduce_op(r), **self._root(r, "dst"))

    def gather(self, r: Request) -> Handle | None:
        return self._run(r, dist.gather, r.input, r.outputs or None, **self._root(r, "dst"))

    def gather_single(self, r: Request) -> Handle | None:
        if not (function := getattr(dist, "gather_single", None)):
            raise NotImplementedError("this torch has no gather_single")
        return self._run(r, function, r.input, r.output if r.outputs else None, **self._root(r, "dst"))

    def scatter(self, r: Request) -> Handle | None:
        return self._run(r, dist.scatter, r.output, r.inputs or None, **self._root(r, "src"))

    def barrier(self, r: Request) -> Handle | None:
        return self._run(r, dist.barrier)

    def barrier_monitored(self, r: Request) -> None:
        dist.monitored_barrier(**self._on(r), wait_all_ranks=len(r.members) % 2 == 1)

    def send(self, r: Request) -> Handle | None:
        if r.asynchronous:
            return Works(dist.isend(r.input, tag=r.tag, **self._peer(r, "dst")))
        dist.send(r.input, tag=r.tag, **self._peer(r, "dst"))
        return None

    def recv(self, r: Request) -> Handle | int | None:
        if not r.asynchronous:
            sender = dist.recv(r.output, tag=r.tag, **self._peer(r, "src"))
            return None if r.peer is not None else r.members.index(sender) if sender in r.members else -1
        work: Any = dist.irecv(r.output, tag=r.tag, **self._peer(r, "src"))
        return Works(work, result=lambda: work._source_rank() if r.peer is None else None)

    def sendrecv_batched(self, r: Request) -> Handle | None:
        operation: Any = dist.P2POp
        operations = [
            operation(
                dist.isend if each.send else dist.irecv,
                each.tensor,
                tag=each.tag,
                **self._on(r),
                **({"group_peer": each.peer} if r.addressing == "local" else {"peer": each.global_peer}),
            )
            for each in r.transfers
        ]
        works = Works(*dist.batch_isend_irecv(operations))
        if r.asynchronous:
            return works
        works.wait()
        return None

    def send_functional(self, r: Request) -> Handle | None:
        return self._hop(r, funcol.isend_inplace, r.input)

    def recv_functional(self, r: Request) -> Handle | None:
        return self._hop(r, funcol.irecv_inplace, r.output)

    def _hop(self, request: Request, function: Any, tensor: torch.Tensor) -> Handle | None:
        lazy = function(tensor, request.global_peer, request.tag, self.group)

        def finish() -> None:
            waited(lazy)

        handle = Deferred(finish)
        return handle if request.asynchronous else handle.wait()

    def allreduce_autograd(self, r: Request) -> Any:
        return differentiable.all_reduce(r.input, reduce_op(r), self.group)

    def allgather_autograd(self, r: Request) -> Any:
        return differentiable.all_gather(r.input, self.group)

    def allgather_single_autograd(self, r: Request) -> Any:
        return differentiable._all_gather_base(r.output, r.input, self.group)

    def reduce_scatter_autograd(self, r: Request) -> Any:
        return differentiable.reduce_scatter(r.output, r.inputs, reduce_op(r), self.group)

    def alltoall_autograd(self, r: Request) -> Any:
        return differentiable.all_to_all(r.outputs, r.inputs, self.group)

    def alltoall_single_autograd(self, r: Request) -> Any:
        return differentiable.all_to_all_single(
            r.output, r.input, r.output_splits, r.input_splits, self.group
        )

    def broadcast_autograd(self, r: Request) -> Any:
        return differentiable.broadcast(r.input, r.global_root, self.group)

    def reduce_autograd(self, r: Request) -> Any:
        return differentiable.reduce(r.input, r.global_root, reduce_op(r), self.group)

    def gather_autograd(self, r: Request) -> Any:
        return differentiable.gather(r.input, r.global_root, self.group)

    def scatter_autograd(self, r: Request) -> Any:
        # Every rank must pass a list: it gives the output its shape, and backward something to reach.
        tensors = r.inputs or [torch.zeros_like(r.output, requires_grad=True) for _ in r.members]
        return differentiable.scatter(tensors, r.global_root, self.group)

    def allgather_object(self, r: Request) -> Any:
        gathered = [None] * len(r.members)
        dist.all_gather_object(gathered, r.objects[0], **self._on(r), **self._option(r))
        return gathered

    def broadcast_object(self, r: Request) -> Any:
        objects = list(r.objects)
        dist.broadcast_object_list(objects, **self._root(r, "src"), **self._on(r), **self._option(r))
        return objects[0]

    def gather_object(self, r: Request) -> Any:
        gathered = [None] * len(r.members) if dist.get_rank() == r.global_root else None
        dist.gather_object(r.objects[0], gathered, **self._root(r, "dst"), **self._on(r), **self._option(r))
        return gathered

    def scatter_object(self, r: Request) -> Any:
        received = [None]
        dist.scatter_object_list(
            received, r.objects or None, **self._root(r, "src"), **self._on(r), **self._option(r)
        )
        return received[0]

    def send_object(self, r: Request) -> None:
        dist.send_object_list(r.objects, **self._peer(r, "dst"), **self._option(r))

    def recv_object(self, r: Request) -> Any:
        received = [None]
        dist.recv_object_list(received, **self._peer(r, "src"), **self._option(r))
        return received[0]

    def data_parallel(self, module: torch.nn.Module) -> torch.nn.Module:
        return torch.nn.parallel.DistributedDataParallel(module, process_group=self.group)


class _Future(Handle):
    def __init__(self, future: Any) -> None:
        self._future = future

    def wait(self) -> None:
        if self._future is not None:
            self._future.wait()

    def done(self) -> bool:
        return self._future is None or bool(self._future.done())

    def future(self) -> Any:
        return self._future
