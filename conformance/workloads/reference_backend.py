"""A torch backend that is too simple to be wrong, and that notes every call. It tells torch's faults from a backend's.

Each member puts its tensors into the store, and reads everybody's. Every call but a receive is over when it returns.
"""

import pickle
import time
from collections import Counter
from functools import reduce
from typing import Any

import torch
import torch.distributed as dist

from conformance.adapter.capabilities import Capabilities, Support
from conformance.adapter.interface import Adapter, Group, Rendezvous
from conformance.protocol.messages import SeenCall
from conformance.spec.axes import Call

#: The calls of this process since they were last taken. Of a group's members only the first notes one.
SEEN: list[SeenCall] = []
_FOLDS: dict[str, Any] = {
    "sum": torch.add,
    "avg": torch.add,
    "product": torch.mul,
    "min": torch.minimum,
    "max": torch.maximum,
}


#: Its stubs list overloads that torch never calls on a subclass.
_ProcessGroup: Any = dist.ProcessGroup


class _Work(dist.Work):
    def __init__(self, result: Any, finish: Any = None) -> None:
        super().__init__()
        self._result, self._finish = result, finish

    def wait(self, timeout: Any = None) -> bool:
        finish, self._finish = self._finish, None
        if finish:
            finish()
        return True

    def get_future(self) -> Any:
        self.wait()
        future: Any = torch.futures.Future()
        future.set_result(self._result)
        return future


def _operator(options: Any) -> str:
    given = getattr(options, "reduceOp", options) or dist.ReduceOp.SUM
    return next(name for name in _FOLDS if given == getattr(dist.ReduceOp, name.upper()))


class ReferenceGroup(_ProcessGroup):  # type: ignore[misc]
    def __init__(self, options: Any, _: object = None) -> None:
        super().__init__(options.group_rank, options.group_size)
        self._store, self._rank, self._name = options.store, options.group_rank, options.group_id
        self._ranks = tuple(options.global_ranks_in_group or range(options.group_size))
        self._numbers: Counter[object] = Counter()
        # torch holds only the C++ half of a group, and this one has to outlive it.
        _GROUPS.append(self)

    def getBackendName(self) -> str:
        return "reference"

    def getGroupName(self) -> str:
        return str(self._name)

    def _note(self, op: str, form: str, block: torch.Tensor, operator: str = "sum", root: int = 0) -> None:
        if self._rank == (root if op == "sendrecv" else 0):
            size, dtype = (
                f"n{block.numel()}" if block.numel() else "empty",
                str(block.dtype).removeprefix("torch."),
            )
            layout = "contiguous" if block.is_contiguous() else "column"
            SEEN.append(
                SeenCall(
                    time.monotonic(),
                    self._ranks,
                    Call(op, form, "plain", operator, dtype, size, layout, root=root),
                )
            )

    def _key(self, *route: object) -> str:
        self._numbers[route] += 1
        return f"{route}/{self._numbers[route]}"

    def _put(self, key: str, tensors: Any) -> None:
        flat = [
            torch.empty(each.numel(), dtype=each.dtype).copy_(each.detach().flatten()) for each in tensors
        ]
        self._store.set(
            key,
            pickle.dumps(
                [(each.dtype, each.view(torch.uint8).tolist() if len(each) else []) for each in flat]
            ),
        )

    def _get(self, key: str) -> list[torch.Tensor]:
        return [
            torch.tensor(data, dtype=torch.uint8).view(dtype) if data else torch.empty(0, dtype=dtype)
            for dtype, data in pickle.loads(self._store.get(key))
        ]

    def exchange(self, tensors: Any) -> list[list[torch.Tensor]]:
        """Every member's tensors, flat."""
        key = self._key()
        self._put(f"{key}/{self._rank}", tensors)
        return [self._get(f"{key}/{rank}") for rank in range(len(self._ranks))]

    def reduced(self, tensors: Any, index: int, operator: str) -> torch.Tensor:
        total = reduce(_FOLDS[operator], [theirs[index] for theirs in self.exchange(tensors)])
        return total / len(self._ranks) if operator == "avg" else total

    def deliver(self, op: str, outputs: Any, results: Any) -> Any:
        for output, result in zip(outputs, results, strict=True):
            output.data.copy_(result.view(output.shape))
        return _Work(list(outputs))

    def allreduce(self, tensors: Any, opts: Any = None) -> Any:
        self._note("allreduce", "plain" if len(tensors) == 1 else "coalesced", tensors[0], _operator(opts))
        return self.deliver(
            "allreduce", tensors, [self.reduced([each], 0, _operator(opts)) for each in tensors]
        )

    def broadcast(self, tensors: Any, opts: Any) -> Any:
        self._note("broadcast", "plain", tensors[0], root=opts.rootRank)
        return self.deliver("broadcast", tensors, self.exchange(tensors)[opts.rootRank])

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        self._note("allgather", "plain", inputs[0])
        return self.deliver("allgather", outputs[0], [theirs[0] for theirs in self.exchange(inputs)])

    def all_gather_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None, form: str = "single_coalesced"
    ) -> Any:
        self._note("allgather", form, inputs[0])
        return self.deliver("allgather", outputs, map(torch.cat, zip(*self.exchange(inputs), strict=True)))

    def all_gather_single(self, output: Any, input: Any, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [input], form="single")

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        self._note("reduce_scatter", "plain", outputs[0], _operator(opts))
        return self.deliver("reduce_scatter", outputs, [self.reduced(inputs[0], self._rank, _operator(opts))])

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = None, form: str = "single_coalesced"
    ) -> Any:
        self._note("reduce_scatter", form, outputs[0], _operator(opts))
        blocks = (each.flatten().tensor_split(len(self._ranks)) for each in inputs)
        return self.deliver(
            "reduce_scatter", outputs, [self.reduced(each, self._rank, _operator(opts)) for each in blocks]
        )

    def reduce_scatter_single(self, output: Any, input: Any, opts: Any = None) -> Any:
        return self.reduce_scatter_single_coalesced([output], [input], opts, "single")

    def all_to_all_single(
        self, output: Any, input: Any, output_splits: Any, input_splits: Any, opts: Any = None
    ) -> Any:
        blocks = input.split(list(input_splits)) if input_splits else input.tensor_split(len(self._ranks))
        self._note("alltoall", "uneven" if input_splits else "single", max(blocks, key=len))
        return self.deliver(
            "alltoall", [output], [torch.cat([theirs[self._rank] for theirs in self.exchange(blocks)])]
        )

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        self._note("alltoall", "plain", inputs[0])
        return self.deliver("alltoall", outputs, [theirs[self._rank] for theirs in self.exchange(inputs)])

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Any:
        self._note("scatter", "plain", outputs[0], root=opts.rootRank)
        return self.deliver(
            "scatter", outputs, [self.exchange(inputs[0] if inputs else [])[opts.rootRank][self._rank]]
        )

    def barrier(self, opts: Any = None) -> Any:
        self.exchange([])
        return _Work([])

    def send(self, tensors: Any, peer: int, tag: int) -> Any:
        self._note("sendrecv", "plain", tensors[0], root=self._rank)
        self._put(self._key(self._rank, peer, tag), tensors)
        return _Work(tensors)

    def recv(self, tensors: Any, peer: int, tag: int) -> Any:
        key = self._key(peer, self._rank, tag)
        return _Work(tensors, lambda: self.deliver("sendrecv", tensors, self._get(key)).wait())


_GROUPS: list[ReferenceGroup] = []
# Before torch 2.13 these had other names.
for _older, _name in {
    "allreduce_coalesced": "allreduce",
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
}.items():
    setattr(ReferenceGroup, _older, getattr(ReferenceGroup, _name))


class ReferenceBackend(Adapter):
    """It runs only workloads."""

    capabilities = Capabilities(
        (Support(op=("workload",)),), promises=("torch_group", "torch_ranks"), devices=("*",)
    )
    group_type = ReferenceGroup

    def connect(self, rendezvous: Rendezvous) -> Group:
        devices = sorted({"cpu", rendezvous.device.type})
        dist.Backend.register_backend("reference", self.group_type, extended_api=True, devices=devices)
        dist.init_process_group(
            "reference",
            store=rendezvous.store(),
            rank=rendezvous.rank,
            world_size=rendezvous.world_size,
            timeout=rendezvous.timeout,
        )
        return Group()

    def disconnect(self) -> None:
        dist.destroy_process_group()
