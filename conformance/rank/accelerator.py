"""Calls that test an accelerator's streams and its caching allocator."""

import contextlib
from typing import Any

import torch

from conformance.adapter.interface import Group
from conformance.protocol.messages import Violation
from conformance.rank.checked_call import CheckedCall
from conformance.rank.guarded_tensor import synchronize
from conformance.rank.invoke import RankCall


def _slow_kernels(device: torch.device) -> None:
    """Keep the current stream busy for some milliseconds, while the host goes on."""
    matrix = torch.ones((64, 64) if device.type == "cpu" else (4096, 4096), device=device)
    for _ in range(20):
        matrix = matrix @ matrix / len(matrix)


class StreamCall(CheckedCall):
    """`producer`: the input is still being written, on a side stream, when the call is made on that stream.

    `consumer`: the output is read on that stream as soon as the wait has returned, with no synchronize.
    """

    def __init__(self, part: RankCall) -> None:
        super().__init__(part)
        self._stream = contextlib.ExitStack()

    def start(self, group: Group) -> Any:
        device, inputs = self.part.device, self.request.inputs
        late = [tensor.clone() for tensor in inputs] if self.part.call.trial == "producer" else []
        for tensor in inputs[: len(late)]:
            tensor.zero_()
        synchronize(device)
        module = torch.get_device_module(device)
        self._stream.enter_context(module.stream(module.Stream()))
        _slow_kernels(device)
        for tensor, content in zip(inputs, late, strict=False):
            tensor.copy_(content)
        # The copies have not run yet, so their sources must not go back to the allocator.
        self._sources = late
        return super().start(group)

    def finish(self, returned: Any) -> list[Violation]:
        seen = (
            [tensor.clone() for tensor in self.request.outputs] if self.part.call.trial == "consumer" else []
        )
        synchronize(self.part.device)
        self._stream.close()
        # What is judged is what the consumer saw.
        for tensor, content in zip(self.request.outputs, seen, strict=False):
            tensor.copy_(content)
        return super().finish(returned)

    def touched(self, clause: str) -> list[Violation]:
        self._stream.close()
        synchronize(self.part.device)
        return super().touched(clause)


class FreeingCall(CheckedCall):
    """The caller drops its inputs right after an async call, and allocates and fills tensors of their size."""

    def start(self, group: Group) -> Any:
        originals = self.request.inputs
        self.request.inputs = [tensor.clone() for tensor in originals]
        _slow_kernels(self.part.device)
        handle = super().start(group)
        self.request.inputs = originals
        self._successors = [torch.full_like(tensor, 7) for tensor in originals for _ in range(4)]
        return handle
