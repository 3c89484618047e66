"""Each call of the suite, in `ignite.distributed`'s functions.

They all block and return their results. Only `all_reduce` and the gathers take a group.
"""

from __future__ import annotations

from typing import Any

import torch

from backends.horovod.calls import by_rank, gather_input
from conformance import Group, Request

_OPERATORS = {"avg": "AVERAGE", "band": "AND", "bor": "OR"}


def _operator(request: Request) -> str:
    return _OPERATORS.get(request.operator, request.operator.upper())


def _object(request: Request) -> Any:
    if isinstance(request.objects[0], torch.Tensor):
        raise NotImplementedError("ignite never pickles a tensor: it takes the tensor path, with its rules")
    return request.objects[0]


class IgniteWorld(Group):
    def __init__(self) -> None:
        import ignite.distributed as idist

        self.idist = idist
        #: What ignite's functions take as `group`.
        self.handle: Any = None

    def rank(self) -> int | None:
        return int(self.idist.get_rank())

    def size(self) -> int:
        return int(self.idist.get_world_size())

    def _world_only(self, function: str) -> Any:
        if self.handle is not None:
            raise NotImplementedError(f"ignite's {function} takes no group")
        return getattr(self.idist, function)

    def allreduce(self, r: Request) -> Any:
        return self.idist.all_reduce(r.input, _operator(r), self.handle)

    def allgather(self, r: Request) -> Any:
        gathered = self.idist.all_gather(r.input, self.handle)
        return gathered if self.rank() is None else by_rank(gathered, r)

    def allgather_single(self, r: Request) -> Any:
        return self.idist.all_gather(gather_input(r), self.handle)

    def allgather_ragged(self, r: Request) -> Any:
        shapes = [list(output.shape) for output in r.outputs]
        return self.idist.all_gather_tensors_with_shapes(r.input, shapes, self.handle)

    def broadcast(self, r: Request) -> Any:
        return self._world_only("broadcast")(r.input, r.global_root)

    def barrier(self, r: Request) -> None:
        self._world_only("barrier")()

    def allreduce_object(self, r: Request) -> Any:
        return self.idist.all_reduce(_object(r), _operator(r), self.handle)

    def allgather_object(self, r: Request) -> Any:
        return self.idist.all_gather(_object(r), self.handle)

    def broadcast_object(self, r: Request) -> Any:
        return self._world_only("broadcast")(_object(r), r.global_root, safe_mode=True)


class IgniteSubGroup(IgniteWorld):
    """ignite only tells who is in a group. Rank and size come from the library underneath."""

    def __init__(self, handle: Any, underneath: Group) -> None:
        super().__init__()
        self.handle = handle
        self.underneath = underneath

    def rank(self) -> int | None:
        return None if self.idist.utils._rank_not_in_group(self.handle) else self.underneath.rank()

    def size(self) -> int:
        return self.underneath.size()
