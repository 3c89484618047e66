"""A call that is also differentiated."""

import dataclasses
from math import prod
from typing import Any

import numpy as np
import torch

from conformance.data.elements import container
from conformance.data.reference import adjoint, ideal
from conformance.data.streams import Streams, cycle, upstream_streams
from conformance.generate.calls import plan_of
from conformance.protocol.messages import Violation
from conformance.rank.checked_call import CheckedCall, as_list
from conformance.rank.guarded_tensor import bits_of
from conformance.rank.invoke import RankCall
from conformance.rank.library import Raised, library
from conformance.spec.apis import APIS


class GradientCall(CheckedCall):
    def __init__(self, part: RankCall, scale: float) -> None:
        """`scale` is what the library is declared to multiply the adjoint by."""
        super().__init__(part)
        self.scale = scale
        self.leaves = [tensor.requires_grad_() for tensor in self.request.inputs]

    def check(self, returned: Any) -> list[Violation]:
        violations = super().check(returned)
        if any(violation.clause == "values.shape" for violation in violations):
            return violations
        part, size = self.part, len(self.part.members)
        upstream = upstream_streams(part.call, size, part.key)
        first = len(self.allocations)
        outputs = as_list(returned)
        try:
            gradients = self._upstream(outputs, upstream)
            # A loss that also depends on something else would run backward, and silently miss a result that is cut off.
            if self.part.call.use == "waited" or any(output.requires_grad for output in outputs):
                library(torch.autograd.backward, outputs, gradients)
        except Raised as raised:
            raised.violations = violations
            raise
        for ours in self.allocations[first:]:
            actual = ours.guarded.read()
            violations += self.checker.kept(ours.name, ours.guarded.shape, ours.before, actual)
            violations += self.check_guards(ours, actual)
        return violations + self._check_gradients(upstream)

    def _upstream(self, outputs: list[torch.Tensor], upstream: Streams) -> list[torch.Tensor]:
        if not self.plan.outputs:
            # What this rank got is unspecified, so its loss does not depend on it.
            return [library(torch.zeros_like, output) for output in outputs]
        gradients, position = [], 0
        for buffer in self.plan.outputs:
            content = cycle(upstream.bits[self.part.rank], position, prod(buffer.shape))
            gradients.append(
                self.buffers.add(
                    "upstream gradient", buffer.shape, self.part.call.upstream, content
                ).guarded.tensor
            )
            position += len(content)
        return gradients

    def _check_gradients(self, upstream: Streams) -> list[Violation]:
        rank, size, inputs = self.part.rank, len(self.part.members), self.reference.streams
        local = APIS[self.part.call.api].gradient == "local"
        plans = [plan_of(self.part.call, each, size) for each in range(size)]
        losses, scale = ([rank], 1.0) if local else (list(range(size)), self.scale)
        wanted = adjoint(plans, rank, losses, inputs, upstream)
        mistakes = {"only this rank's own loss counted": adjoint(plans, rank, [rank], inputs, upstream)}
        if inputs.operator not in ("", "sum"):
            as_sum = dataclasses.replace(inputs, operator="sum")
            mistakes["it is the gradient of a sum"] = adjoint(plans, rank, losses, as_sum, upstream)
        if inputs.operator and self.part.call.collective.identical:
            reduced = ideal(upstream.bits, self.dtype, inputs.operator)
            lengths = [leaf.numel() * self.dtype.parts for leaf in self.leaves]
            forward = [cycle(reduced, sum(lengths[:index]), length) for index, length in enumerate(lengths)]
            mistakes["the forward operator was applied to the gradients"] = [(each, each) for each in forward]
        for index, (leaf, (gradient, magnitude)) in enumerate(zip(self.leaves, wanted, strict=True)):
            if leaf.grad is None:
                actual = np.zeros(leaf.numel(), container(self.dtype))
            else:
                actual = library(bits_of, leaf.grad, self.dtype)
            mistaken = {text: gradients[index][0] for text, gradients in mistakes.items()}
            if found := self.checker.gradient(
                tuple(leaf.shape), gradient * scale, magnitude * scale, mistaken, actual
            ):
                return found
        return []
