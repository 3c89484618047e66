"""Each call of the suite, in the methods of a `TorchComm`. Roots and peers are local to the communicator."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from conformance import Group, Handle, Request


def _operator(request: Request) -> Any:
    from torchcomms import ReduceOp

    if request.operator == "premul":
        return ReduceOp.PREMUL_SUM(request.factor)
    return getattr(ReduceOp, request.operator.upper())


class _Work(Handle):
    """A `TorchWork` has no future, and no wait with a timeout."""

    def __init__(self, work: Any) -> None:
        self.work = work

    def wait(self) -> None:
        self.work.wait()

    def done(self) -> bool:
        return bool(self.work.is_completed())


def _run(request: Request, method: Any, *arguments: Any) -> Handle | None:
    work = method(*arguments, async_op=request.asynchronous)
    return _Work(work) if request.asynchronous else None


class CommGroup(Group):
    def __init__(self, comm: Any, members: tuple[int, ...] | None = None) -> None:
        """`members` are the world ranks of a sub-group. `comm` is None on a rank outside it."""
        self._comm = comm
        self._members = members

    @property
    def comm(self) -> Any:
        if self._comm is None:
            raise NotImplementedError("a rank outside a group has no communicator to call")
        return self._comm

    def rank(self) -> int | None:
        rank = -1 if self._comm is None else self._comm.get_rank()
        return None if rank == -1 else int(rank)

    def size(self) -> int:
        return int(self.comm.get_size())

    def split(
        self, members: tuple[int, ...], name: str, hints: dict[str, str], timeout: timedelta
    ) -> CommGroup:
        """A member passes the members' ranks in this communicator, and the other ranks an empty list."""
        if self._comm is None:
            return CommGroup(None)
        ranks = [rank if self._members is None else self._members.index(rank) for rank in members]
        return CommGroup(
            self.comm.split(ranks if self.rank() in ranks else [], name, hints, timeout), members
        )

    def finalize(self) -> None:
        try:
            if self._comm is not None:
                self._comm.finalize()
        except RuntimeError as error:
            # It refuses to finalize a communicator whose first reconfigure has not succeeded.
            if "not initialized" not in str(error):
                raise

    def allreduce(self, r: Request) -> Handle | None:
        return _run(r, self.comm.all_reduce, r.input, _operator(r))

    def reduce(self, r: Request) -> Handle | None:
        return _run(r, self.comm.reduce, r.input, r.root, _operator(r))

    def broadcast(self, r: Request) -> Handle | None:
        return _run(r, self.comm.broadcast, r.input, r.root)

    def barrier(self, r: Request) -> Handle | None:
        return _run(r, self.comm.barrier)

    def allgather(self, r: Request) -> Handle | None:
        return _run(r, self.comm.all_gather, r.outputs, r.input)

    def allgather_ragged(self, r: Request) -> Handle | None:
        return _run(r, self.comm.all_gather_v, r.outputs, r.input)

    def allgather_single(self, r: Request) -> Handle | None:
        return _run(r, self.comm.all_gather_single, r.output, r.input)

    def gather(self, r: Request) -> Handle | None:
        return _run(r, self.comm.gather, r.outputs, r.input, r.root)

    def gather_single(self, r: Request) -> Handle | None:
        # The other ranks must pass an output too, which is ignored.
        output = r.output if r.outputs else r.input.new_empty(0)
        return _run(r, self.comm.gather_single, output, r.input, r.root)

    def scatter(self, r: Request) -> Handle | None:
        return _run(r, self.comm.scatter, r.output, r.inputs, r.root)

    def reduce_scatter(self, r: Request) -> Handle | None:
        return _run(r, self.comm.reduce_scatter, r.output, r.inputs, _operator(r))

    def reduce_scatter_ragged(self, r: Request) -> Handle | None:
        return _run(r, self.comm.reduce_scatter_v, r.output, r.inputs, _operator(r))

    def reduce_scatter_single(self, r: Request) -> Handle | None:
        return _run(r, self.comm.reduce_scatter_single, r.output, r.input, _operator(r))

    def alltoall(self, r: Request) -> Handle | None:
        return _run(r, self.comm.all_to_all, r.outputs, r.inputs)

    alltoall_ragged = alltoall

    def alltoall_single(self, r: Request) -> Handle | None:
        if r.input_splits is None:
            return _run(r, self.comm.all_to_all_single, r.output, r.input)
        return _run(r, self.comm.all_to_all_v_single, r.output, r.input, r.output_splits, r.input_splits)

    def send(self, r: Request) -> Handle | None:
        return _run(r, self.comm.send, r.input, r.peer)

    def recv(self, r: Request) -> Handle | None:
        return _run(r, self.comm.recv, r.output, r.peer)

    def sendrecv_batched(self, r: Request) -> Handle | None:
        batch = self.comm.batch_op_create()
        for each in r.transfers:
            (batch.send if each.send else batch.recv)(each.tensor, each.peer)
        return _run(r, batch.issue)

    @property
    def _objects(self) -> Any:
        from torchcomms import objcol

        return objcol

    # By default these load only tensors and plain containers. The suite's objects are its own.

    def allgather_object(self, r: Request) -> Any:
        gathered = [None] * len(r.members)
        self._objects.all_gather_object(self.comm, gathered, r.objects[0], weights_only=False)
        return gathered

    def gather_object(self, r: Request) -> Any:
        gathered = [None] * len(r.members) if self.rank() == r.root else None
        self._objects.gather_object(self.comm, r.objects[0], r.root, gathered, weights_only=False)
        return gathered

    def broadcast_object(self, r: Request) -> Any:
        objects = list(r.objects)
        self._objects.broadcast_object_list(self.comm, objects, r.root, weights_only=False)
        return objects[0]

    def scatter_object(self, r: Request) -> Any:
        received = [None]
        self._objects.scatter_object_list(self.comm, r.root, received, r.objects or None, weights_only=False)
        return received[0]

    def send_object(self, r: Request) -> None:
        self._objects.send_object_list(self.comm, r.objects, r.peer)

    def recv_object(self, r: Request) -> Any:
        received = [None]
        self._objects.recv_object_list(self.comm, received, r.peer, weights_only=False)
        return received[0]
