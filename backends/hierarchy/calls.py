"""The calls that two levels compose to.

The ranks form a grid. Each row is an inner group and each column an outer one. Every row and column makes
every call, not only those that hold the result, so that a level that refuses does so on all ranks and none is
left waiting.
"""

from __future__ import annotations

import pickle
from dataclasses import dataclass
from typing import Any

import torch

from conformance import Group, Request


@dataclass(frozen=True)
class Level:
    """This rank's row or column."""

    group: Group
    #: As the level's own adapter numbers them.
    members: tuple[int, ...]

    def call(self, method: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor], **how: Any) -> None:
        if not hasattr(self.group, method):
            raise NotImplementedError(f"{type(self.group).__name__} has no {method}")
        result = getattr(self.group, method)(Request(self.members, inputs, outputs, **how))
        # The next level would pass on whatever a swallowed error has left in the buffer.
        if error := self.group.error():
            raise error
        if result is not None:
            for output, part in zip(outputs, [result] if torch.is_tensor(result) else result, strict=False):
                output.copy_(part)

    def reduce(self, tensor: torch.Tensor, operator: str, factor: float) -> None:
        """Leave the result on the first member, at least."""
        if hasattr(self.group, "reduce"):
            outputs = [tensor] if self.group.rank() == 0 else []
            self.call("reduce", [tensor], outputs, operator=operator, factor=factor)
        else:
            self.call("allreduce", [tensor], [tensor], operator=operator, factor=factor)

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        self.call("broadcast", [tensor], [tensor], root=root)

    def stack(self, tensor: torch.Tensor) -> torch.Tensor:
        """Every member's tensor, along a new first dimension."""
        stacked = tensor.new_empty((len(self.members), *tensor.shape))
        self.call("allgather", [tensor], list(stacked))
        return stacked


class TwoLevels(Group):
    def __init__(self, inner: Level, outer: Level, place: int, device: torch.device) -> None:
        self.inner, self.outer, self.device = inner, outer, device
        #: The rank that this process was given. `rank` is the one that the libraries report.
        self.place = place

    def rank(self) -> int | None:
        inner, outer = self.inner.group.rank(), self.outer.group.rank()
        return None if inner is None or outer is None else outer * self.inner.group.size() + inner

    def size(self) -> int:
        return self.outer.group.size() * self.inner.group.size()

    def _allreduce(self, tensor: torch.Tensor, operator: str, factor: float = 1.0) -> None:
        if operator == "avg" and not (tensor.is_floating_point() or tensor.is_complex()):
            raise NotImplementedError("an integer average would be rounded once at each level")
        self.inner.reduce(tensor, operator, factor)
        self.outer.reduce(tensor, "sum" if operator == "premul" else operator, 1.0)
        # Copies of one rank's result are identical, however each level rounds.
        self.outer.broadcast(tensor, 0)
        self.inner.broadcast(tensor, 0)

    def _stack(self, tensor: torch.Tensor) -> torch.Tensor:
        return self.outer.stack(self.inner.stack(tensor)).flatten(0, 1)

    def allreduce(self, r: Request) -> None:
        self._allreduce(r.input, r.operator, r.factor)

    def broadcast(self, r: Request) -> None:
        row, column = divmod(r.root, len(self.inner.members))
        self.inner.broadcast(r.input, column)
        self.outer.broadcast(r.input, row)

    def allgather(self, r: Request) -> list[torch.Tensor]:
        return list(self._stack(r.input))

    def barrier(self, r: Request) -> None:
        # Whoever has reached a column's barrier vouches for its whole row.
        self.inner.call("barrier", [], [])
        self.outer.call("barrier", [], [])

    def allreduce_object(self, r: Request) -> bool:
        """Boolean AND, as a sum of objections: float32 SUM is what every library has."""
        if r.operator != "product" or not isinstance(r.objects[0], bool):
            raise NotImplementedError("the only reduction of objects is the AND of booleans")
        objections = torch.tensor([not r.objects[0]], dtype=torch.float32, device=self.device)
        self._allreduce(objections, "sum")
        return objections.item() == 0

    def allgather_object(self, r: Request) -> list[Any]:
        """Through tensors, because a level such as torchft has no calls for objects."""
        data = torch.frombuffer(bytearray(pickle.dumps(r.objects[0])), dtype=torch.uint8)
        longest = int(self._stack(torch.tensor([len(data)], device=self.device)).max())
        padded = torch.nn.functional.pad(data, (0, longest - len(data))).to(self.device)
        # A pickle marks its own end, so the padding is never read.
        return [pickle.loads(row.numpy().tobytes()) for row in self._stack(padded).cpu()]

    def gather_object(self, r: Request) -> list[Any] | None:
        gathered = self.allgather_object(r)
        return gathered if self.place == r.root else None
