"""A call that sends Python objects. Each piece of its plan stands for one object."""

from math import prod
from typing import Any

import torch

from conformance.adapter.interface import Group
from conformance.data.objects import make_object
from conformance.protocol.messages import Violation
from conformance.rank.diagnose import UNEXPLAINED
from conformance.rank.invoke import RankCall, invoke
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


def _diagnosis(expected: Any, actual: Any) -> str:
    if isinstance(expected, list) and isinstance(actual, list) and expected and actual:
        return _diagnosis(expected[0], actual[0])
    return UNEXPLAINED if type(expected) is type(actual) else f"arrived as {type(actual).__name__}"


class ObjectCall:
    digest = size = 0
    allocated = False

    def __init__(self, part: RankCall) -> None:
        self.part = part
        self.request = part.request([], [])
        self.request.objects = [self._object(buffer) for buffer in part.plan.inputs]

    def _object(self, buffer: Buffer) -> Any:
        part, (source, start, _) = self.part, buffer.pieces[0]
        size = len(part.members)
        ranks = range(size) if source == REDUCED else [source]
        objects = [make_object(part.call.values, part.key, rank, start, size) for rank in ranks]
        if source != REDUCED:
            return objects[0]
        folds: dict[str, Any] = {"sum": sum, "max": max, "product": prod}
        return type(objects[0])(folds[part.call.operator](objects))

    def start(self, group: Group) -> Any:
        return invoke(group, self.part, self.request)

    def finish(self, returned: Any) -> list[Violation]:
        expected: Any = [self._object(buffer) for buffer in self.part.plan.outputs]
        if not expected:
            return []
        if not self.part.call.collective.returns_list:
            expected = expected[0]
        if same(expected, returned):
            return []
        rank, wanted, got = self.part.world_rank, f"{expected!a:.300}", f"{returned!a:.300}"
        text = f"rank {rank} got {got}, expected {wanted}"
        return [
            Violation(
                "values.objects",
                text,
                [Mismatch(rank, "result", wanted, got)],
                _diagnosis(expected, returned),
            )
        ]

    def snapshot(self) -> list[Any]:
        return []

    def touched(self, clause: str) -> list[Violation]:
        return []

    def written_since(self) -> list[Violation]:
        return []
