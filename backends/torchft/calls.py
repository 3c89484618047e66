"""Each call of the suite, in the methods of a torchft process group."""

from __future__ import annotations

import functools
import uuid
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from backends.native.calls import Works
from backends.native.functional import FunctionalGroup, reduce_op
from conformance import Handle, Request


def _options(kind: Any, **fields: Any) -> Any:
    options = kind()
    for name, value in fields.items():
        setattr(options, name, value)
    return options


class TorchFTGroup(FunctionalGroup):
    def __init__(self, pg: Any, member: bool = True) -> None:
        self.pg = pg
        self.member = member

    def rank(self) -> int | None:
        return int(self.pg.rank()) if self.member else None

    def size(self) -> int:
        return int(self.pg.size())

    def run(self, request: Request, method: str, *arguments: Any) -> Handle | None:
        """Every method returns a `Work`: a blocking call is one that is waited for at once."""
        works = Works(getattr(self.pg, method)(*arguments))
        if request.asynchronous:
            return works
        works.wait()
        return None

    def allreduce(self, r: Request) -> Handle | None:
        return self.run(r, "allreduce", r.inputs, _options(c10d.AllreduceOptions, reduceOp=reduce_op(r)))

    def allreduce_coalesced(self, r: Request) -> Handle | None:
        options = _options(c10d.AllreduceCoalescedOptions, reduceOp=reduce_op(r))
        return self.run(r, "allreduce_coalesced", r.inputs, options)

    def allgather(self, r: Request) -> Handle | None:
        return self.run(r, "allgather", [r.outputs], r.inputs, _options(c10d.AllgatherOptions))

    allgather_ragged = allgather

    def allgather_single_coalesced(self, r: Request) -> Handle | None:
        options = _options(c10d.AllgatherOptions)
        return self.run(r, "allgather_into_tensor_coalesced", r.outputs, r.inputs, options)

    def reduce_scatter(self, r: Request) -> Handle | None:
        options = _options(c10d.ReduceScatterOptions, reduceOp=reduce_op(r))
        return self.run(r, "reduce_scatter", r.outputs, [r.inputs], options)

    reduce_scatter_ragged = reduce_scatter

    def reduce_scatter_single_coalesced(self, r: Request) -> Handle | None:
        options = _options(c10d.ReduceScatterOptions, reduceOp=reduce_op(r))
        return self.run(r, "reduce_scatter_tensor_coalesced", r.outputs, r.inputs, options)

    def alltoall_single(self, r: Request) -> Handle | None:
        splits = r.output_splits or [], r.input_splits or []
        return self.run(r, "alltoall_base", r.output, r.input, *splits, _options(c10d.AllToAllOptions))

    def broadcast(self, r: Request) -> Handle | None:
        # torchft has two methods for it, and this way every profile reaches both.
        if r.asynchronous:
            return self.run(r, "broadcast", r.inputs, _options(c10d.BroadcastOptions, rootRank=r.root))
        return self.run(r, "broadcast_one", r.input, r.root)

    def barrier(self, r: Request) -> Handle | None:
        return self.run(r, "barrier", _options(c10d.BarrierOptions))

    def send(self, r: Request) -> Handle | None:
        return self.run(r, "send", r.inputs, r.peer, r.tag)

    def recv(self, r: Request) -> Handle | None:
        return self.run(r, "recv", r.outputs, r.peer, r.tag)

    def data_parallel(self, module: torch.nn.Module) -> torch.nn.Module:
        return torch.nn.parallel.DistributedDataParallel(module, process_group=self.pg)

    @functools.cached_property
    def group(self) -> Any:
        """The group as torch's functional collectives need it: registered, which may be done only once."""
        if not dist.is_initialized():
            # `register` makes a sub-group of torch's default group. No data goes through that one.
            dist.init_process_group("gloo", store=c10d.HashStore(), rank=0, world_size=1)
        return self.pg.register(uuid.uuid4().hex)

    def shutdown(self) -> None:
        if vars(self).pop("group", None) is not None:
            self.pg.unregister()
        self.pg.shutdown()


class SwallowingGroup(TorchFTGroup):
    def error(self) -> BaseException | None:
        error: BaseException | None = self.pg.error()
        return error


class NcclGroup(TorchFTGroup):
    def error(self) -> BaseException | None:
        """All that torchft records is `aborted`, which its timer does at the timeout."""
        error = self.pg.errored()
        return None if error is None else ConnectionAbortedError(f"errored() gives {error!r}")
