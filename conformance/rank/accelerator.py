"""Calls that test an accelerator's streams, its caching allocator and its graphs."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from conformance.adapter.interface import Group
from conformance.protocol.messages import Violation
from conformance.rank.checked_call import CheckedCall
from conformance.rank.invoke import RankCall
from conformance.rank.library import Unholdable, library
from conformance.rank.memory import finish_stream

#: About 20 ms of a GPU's clock.
_CYCLES = 4 * 10**7


def _slow_kernels(device: torch.device) -> None:
    """Keep the current stream busy for some milliseconds, while the host goes on."""
    # One spinning kernel needs no memory and no cuBLAS handle, whose making may wait for the device.
    if spin := getattr(torch.get_device_module(device), "_sleep", None):
        spin(_CYCLES)
        return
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
        self._seen: list[torch.Tensor] = []
        self._produced: Any = None

    def start(self, group: Group) -> Any:
        device, inputs = self.part.device, self.request.inputs
        late = [tensor.clone() for tensor in inputs] if self.part.call.trial == "producer" else []
        for tensor in inputs[: len(late)]:
            tensor.zero_()
        finish_stream(device)
        module = torch.get_device_module(device)
        self._stream.enter_context(module.stream(module.Stream()))
        _slow_kernels(device)
        for tensor, content in zip(inputs, late, strict=False):
            tensor.copy_(content)
        # The copies have not run yet, so their sources must not go back to the allocator.
        self._sources = late
        self._produced = None if device.type == "cpu" else module.current_stream().record_event()
        return super().start(group)

    def consume(self) -> None:
        if self.part.call.trial == "consumer":
            self._seen = [tensor.clone() for tensor in self.request.outputs]

    def check(self, returned: Any) -> list[Violation]:
        self._stream.close()
        # What is judged is what the consumer saw.
        for tensor, content in zip(self.request.outputs, self._seen, strict=False):
            tensor.copy_(content)
        return super().check(returned)

    def touched(self, clause: str) -> list[Violation]:
        self._stream.close()
        # Wait for our own copies, but not for the rest of their stream, which the call may have blocked.
        if self._produced is not None:
            self._produced.synchronize()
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


class Graph:
    """Calls that are captured once. What the library returned for them stays their result at every replay."""

    def __init__(self, device: torch.device, make_calls: Callable[[], list[Any]]) -> None:
        module = torch.get_device_module(device)
        if not (kind := getattr(module, f"{device.type.upper()}Graph", None)):
            raise Unholdable(f"{device.type} has no graphs")
        self._graph = kind()
        self.results: list[Any] = library(self._capture, module, make_calls)

    def _capture(self, module: Any, make_calls: Callable[[], list[Any]]) -> list[Any]:
        with module.graph(self._graph):
            return make_calls()

    def replay(self) -> None:
        library(self._graph.replay)
