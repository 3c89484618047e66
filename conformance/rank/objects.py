"""A call that sends Python objects. Each piece of its plan stands for one object."""

from math import prod
from typing import Any

import torch

from conformance.adapter.interface import Group
from conformance.data.objects import make_object
from conformance.protocol.messages import Finding
from conformance.rank.invoke import Seat, invoke
from conformance.spec.collectives.plan import REDUCED, Buffer
from reports.records import Mismatch


def same(expected: Any, actual: Any) -> bool:
    """Equal, and of the same types throughout."""
    if type(expected) is not type(actual):
        return False
    if isinstance(expected, torch.Tensor):
        return expected.dtype == actual.dtype and torch.equal(expected, actual.cpu())
    if isinstance(expected, dict):
        return same(list(expected.items()), list(actual.items()))
    if isinstance(expected, list | tuple):
        return len(expected) == len(actual) and all(map(same, expected, actual))
    return bool(expected == actual)


class ObjectExchange:
    digest = 0

    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self.request = seat.request([], [])
        self.request.objects = [self._object(buffer) for buffer in seat.plan.inputs]

    def _object(self, buffer: Buffer) -> Any:
        seat, (source, start, _) = self.seat, buffer.pieces[0]
        size = len(seat.members)
        ranks = range(size) if source == REDUCED else [source]
        objects = [make_object(seat.call.values, seat.key, rank, start, size) for rank in ranks]
        if source != REDUCED:
            return objects[0]
        folds: dict[str, Any] = {"sum": sum, "max": max, "product": prod}
        return type(objects[0])(folds[seat.call.operator](objects))

    def start(self, group: Group) -> Any:
        return invoke(group, self.seat, self.request)

    def finish(self, returned: Any) -> list[Finding]:
        expected: Any = [self._object(buffer) for buffer in self.seat.plan.outputs]
        if not expected:
            return []
        if self.seat.call.op not in ("allgather", "gather", "sendrecv"):
            expected = expected[0]
        if same(expected, returned):
            return []
        rank, wanted, got = self.seat.world_rank, f"{expected!a:.300}", f"{returned!a:.300}"
        text = f"rank {rank} got {got}, expected {wanted}"
        return [Finding("values.objects", text, [Mismatch(rank, "result", wanted, got)])]

    def glimpse(self) -> list[Any]:
        return []

    def touched(self, clause: str) -> list[Finding]:
        return []

    def written_since(self) -> list[Finding]:
        return []
