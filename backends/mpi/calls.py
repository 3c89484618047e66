"""Each call of the suite, in mpi4py's methods. Tensors are passed as they are, through DLPack."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from conformance import Group, Handle, Request


@functools.cache
def mpi() -> Any:
    """`mpi4py.MPI`, whose import would otherwise start MPI, even in a process that only asks its version."""
    import mpi4py

    mpi4py.rc(initialize=False, finalize=True)
    from mpi4py import MPI

    return MPI


#: The suite's SUM and PRODUCT of bools are OR and AND, which MPI has under those names.
_LOGICAL = {"sum": "LOR", "product": "LAND"}


def _operator(request: Request) -> Any:
    if request.operator in ("avg", "premul"):
        raise NotImplementedError(f"MPI has no {request.operator} operator")
    flags = isinstance(request.objects[0], bool) if request.objects else request.input.dtype == torch.bool
    if flags and request.operator in _LOGICAL:
        return getattr(mpi(), _LOGICAL[request.operator])
    return getattr(mpi(), "PROD" if request.operator == "product" else request.operator.upper())


def _count(tensor: torch.Tensor, elements: int) -> int:
    """In units of the tensor's MPI datatype. mpi4py has none for bfloat16, and passes it as bytes."""
    return elements * (tensor.itemsize if tensor.dtype == torch.bfloat16 else 1)


class _Blocks:
    """A list of tensors as MPI takes it: end to end in one buffer. An empty list is no buffer."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        if not all(tensor.is_contiguous() and not tensor.is_conj() for tensor in tensors):
            # Copying would put the elements in order, and MPI would get the credit.
            raise NotImplementedError("MPI has no call that takes a list of strided or conjugate views")
        self.shapes = [tensor.shape for tensor in tensors]
        self.counts = [_count(tensor, tensor.numel()) for tensor in tensors]
        self.buffer = torch.cat([tensor.reshape(-1) for tensor in tensors]) if tensors else None

    @property
    def ragged(self) -> list[Any]:
        return [self.buffer, self.counts]

    def tensors(self) -> list[torch.Tensor] | None:
        if self.buffer is None:
            return None
        parts = self.buffer.split([shape.numel() for shape in self.shapes])
        return [part.view(shape) for part, shape in zip(parts, self.shapes, strict=True)]


def _in_rows(tensor: torch.Tensor, splits: list[int]) -> list[Any]:
    return [tensor, [_count(tensor, rows * math.prod(tensor.shape[1:])) for rows in splits]]


def _is_within(part: torch.Tensor, whole: torch.Tensor) -> bool:
    """MPI forbids buffers that overlap. It has `IN_PLACE` for that."""
    return whole.data_ptr() <= part.data_ptr() < whole.data_ptr() + whole.nbytes


class _Requests(Handle):
    def __init__(self, *requests: Any, result: Callable[[], Any] = lambda: None, buffers: Any = ()) -> None:
        self.requests = list(requests)
        self.result = result
        # mpi4py's requests for reductions hold no reference to the buffers that MPI is still reading.
        self.buffers = buffers

    def wait(self) -> Any:
        mpi().Request.Waitall(self.requests)
        return self.result()

    def done(self) -> bool:
        return all(request.Get_status() for request in self.requests)


class _Receipt(_Requests):
    """A receive from any source. Only its first wait fills the status in."""

    source: int | None = None

    def wait(self) -> int | None:
        status = mpi().Status()
        self.requests[0].Wait(status)
        if self.source is None:
            self.source = status.Get_source()
        return self.source


class Collectives(Group):
    """A communicator's collectives, but for the scans. A rank that is not a member holds `COMM_NULL`."""

    def __init__(self, comm: Any) -> None:
        self.comm = comm

    def rank(self) -> int | None:
        return None if self.comm == mpi().COMM_NULL else int(self.comm.Get_rank())

    def size(self) -> int:
        return int(self.comm.Get_size())

    def _run(self, r: Request, name: str, *arguments: Any, result: Callable[[], Any] = lambda: None) -> Any:
        """`Bcast` blocks, and `Ibcast` does not; and so for every call."""
        if r.asynchronous:
            return _Requests(
                getattr(self.comm, f"I{name.lower()}")(*arguments), result=result, buffers=arguments
            )
        getattr(self.comm, name)(*arguments)
        return result()

    def allreduce(self, r: Request) -> Any:
        return self._run(r, "Allreduce", mpi().IN_PLACE, r.input, _operator(r))

    def reduce(self, r: Request) -> Any:
        buffers = (mpi().IN_PLACE, r.output) if self.rank() == r.root else (r.input, None)
        return self._run(r, "Reduce", *buffers, _operator(r), r.root)

    def broadcast(self, r: Request) -> Any:
        return self._run(r, "Bcast", r.input, r.root)

    def barrier(self, r: Request) -> Any:
        return self._run(r, "Barrier")

    def allgather(self, r: Request) -> Any:
        outputs = _Blocks(r.outputs)
        return self._run(r, "Allgather", r.input, outputs.buffer, result=outputs.tensors)

    def allgather_ragged(self, r: Request) -> Any:
        outputs = _Blocks(r.outputs)
        return self._run(r, "Allgatherv", r.input, outputs.ragged, result=outputs.tensors)

    def allgather_single(self, r: Request) -> Any:
        return self._run(
            r, "Allgather", mpi().IN_PLACE if _is_within(r.input, r.output) else r.input, r.output
        )

    def gather(self, r: Request) -> Any:
        outputs = _Blocks(r.outputs)
        return self._run(r, "Gather", r.input, outputs.buffer, r.root, result=outputs.tensors)

    def scatter(self, r: Request) -> Any:
        return self._run(r, "Scatter", _Blocks(r.inputs).buffer, r.output, r.root)

    def reduce_scatter(self, r: Request) -> Any:
        return self._run(r, "Reduce_scatter_block", _Blocks(r.inputs).buffer, r.output, _operator(r))

    def reduce_scatter_ragged(self, r: Request) -> Any:
        inputs = _Blocks(r.inputs)
        return self._run(r, "Reduce_scatter", inputs.buffer, r.output, inputs.counts, _operator(r))

    def reduce_scatter_single(self, r: Request) -> Any:
        if _is_within(r.output, r.input):
            raise NotImplementedError("MPI_IN_PLACE puts the result first, not in the rank's own block")
        return self._run(r, "Reduce_scatter_block", r.input, r.output, _operator(r))

    def alltoall(self, r: Request) -> Any:
        outputs = _Blocks(r.outputs)
        return self._run(r, "Alltoall", _Blocks(r.inputs).buffer, outputs.buffer, result=outputs.tensors)

    def alltoall_ragged(self, r: Request) -> Any:
        outputs = _Blocks(r.outputs)
        return self._run(r, "Alltoallv", _Blocks(r.inputs).ragged, outputs.ragged, result=outputs.tensors)

    def alltoall_single(self, r: Request) -> Any:
        if r.input_splits is None or r.output_splits is None:
            return self._run(r, "Alltoall", r.input, r.output)
        return self._run(
            r, "Alltoallv", _in_rows(r.input, r.input_splits), _in_rows(r.output, r.output_splits)
        )


class MpiGroup(Collectives):
    """All that a communicator does."""

    def scan(self, r: Request) -> Any:
        return self._run(r, "Scan", r.input, r.output, _operator(r))

    def exscan(self, r: Request) -> Any:
        # mpi4py wants a buffer on rank 0 too, whose content MPI leaves undefined.
        output = r.output if r.outputs else torch.empty_like(r.input)
        return self._run(r, "Exscan", r.input, output, _operator(r))

    def send(self, r: Request) -> Any:
        return self._run(r, "Send", r.input, r.peer, r.tag)

    def recv(self, r: Request) -> Any:
        if r.peer is not None:
            return self._run(r, "Recv", r.output, r.peer, r.tag)
        if r.asynchronous:
            return _Receipt(self.comm.Irecv(r.output, mpi().ANY_SOURCE, r.tag))
        status = mpi().Status()
        self.comm.Recv(r.output, mpi().ANY_SOURCE, r.tag, status)
        return status.Get_source()

    def sendrecv_batched(self, r: Request) -> Any:
        post = {True: self.comm.Isend, False: self.comm.Irecv}
        batch = _Requests(*(post[each.send](each.tensor, each.peer, each.tag) for each in r.transfers))
        return batch if r.asynchronous else batch.wait()

    def allgather_object(self, r: Request) -> Any:
        return self.comm.allgather(r.objects[0])

    def allreduce_object(self, r: Request) -> Any:
        return self.comm.allreduce(r.objects[0], _operator(r))

    def broadcast_object(self, r: Request) -> Any:
        return self.comm.bcast(r.objects[0], r.root)

    def gather_object(self, r: Request) -> Any:
        return self.comm.gather(r.objects[0], r.root)

    def scatter_object(self, r: Request) -> Any:
        return self.comm.scatter(r.objects or None, r.root)

    def send_object(self, r: Request) -> None:
        self.comm.send(r.objects[0], r.peer, r.tag)

    def recv_object(self, r: Request) -> Any:
        return self.comm.recv(source=r.peer, tag=r.tag)
