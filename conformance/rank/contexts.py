"""A call on tensors that require grad or are temporaries, or under `no_grad` or `inference_mode`."""

import contextlib
import dataclasses
import weakref
from typing import Any

import numpy as np
import torch

from conformance.adapter.interface import Group
from conformance.data.elements import Array, identical
from conformance.protocol.messages import Violation
from conformance.rank.checked_call import CheckedCall
from conformance.rank.guarded_tensor import FILLER, bits_of
from conformance.rank.invoke import RankCall, invoke
from conformance.spec.contexts import CONTEXTS


def _mode(name: str) -> contextlib.AbstractContextManager[Any]:
    return getattr(torch, name)() if name else contextlib.nullcontext()


class _Touch(torch.autograd.Function):
    """Gives a tensor a history without changing it, so that it is no leaf."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, leaf: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)
        return tensor


class ContextCall(CheckedCall):
    def __init__(self, part: RankCall) -> None:
        self.context = CONTEXTS[part.call.context]
        self._lent: list[Array] = []
        with _mode("inference_mode" if self.context.tensors == "inference" else ""):
            super().__init__(part)
        for tensor in self.request.inputs:
            if self.context.tensors == "leaf":
                tensor.requires_grad_()
            elif self.context.tensors == "nonleaf":
                _Touch.apply(tensor, torch.zeros((), requires_grad=True))  # type: ignore[no-untyped-call]
        saved = self.request.outputs if self.context.tensors == "saved" else []
        # Autograd compares this count with the one at which it saved a tensor.
        self._versions = [(tensor, tensor._version) for tensor in saved]

    def start(self, group: Group) -> Any:
        if self.context.tensors == "temporary":
            inputs = list(map(self._temporary, self.request.inputs))
            return invoke(group, self.part, dataclasses.replace(self.request, inputs=inputs))
        with _mode(self.context.call):
            return super().start(group)

    def _temporary(self, tensor: torch.Tensor) -> torch.Tensor:
        """A copy that only the library refers to. On the CPU, its memory is overwritten once nothing does."""
        if tensor.device.type != "cpu" or not tensor.numel():
            return tensor.clone()
        memory = bits_of(tensor, self.dtype).view(np.uint8)
        self._lent.append(memory)
        weakref.finalize(lent := memory[:], memory.fill, FILLER)
        return torch.from_numpy(lent).view(tensor.dtype).view(tensor.shape)

    def waiting(self) -> contextlib.AbstractContextManager[Any]:
        return _mode(self.context.wait)

    def check(self, returned: Any) -> list[Violation]:
        violations = super().check(returned)
        changed = [
            not identical(ours.before, ours.guarded.read()) for ours in self.allocations if ours.result
        ]
        if any(
            was and tensor._version == version
            for was, (tensor, version) in zip(changed, self._versions, strict=False)
        ):
            text = f"rank {self.part.world_rank}'s output was overwritten without autograd's noticing"
            violations.append(Violation("buffers.version", text))
        return violations
