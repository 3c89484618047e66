"""A call that is also differentiated."""

from math import prod
from typing import Any

import numpy as np
import torch

from conformance.data.elements import container
from conformance.data.reference import adjoint
from conformance.data.streams import Streams, cycle, upstream_streams
from conformance.generate.calls import plan_of
from conformance.protocol.messages import Violation
from conformance.rank.checked_call import CheckedCall, as_list
from conformance.rank.guarded_tensor import bits_of, synchronize
from conformance.rank.invoke import RankCall
from conformance.rank.library import library
from conformance.spec.apis import APIS


class GradientCall(CheckedCall):
    def __init__(self, part: RankCall, averaged: bool) -> None:
        super().__init__(part)
        self.averaged = averaged
        self.leaves = [tensor.requires_grad_() for tensor in self.request.inputs]

    def check(self, returned: Any) -> list[Violation]:
        violations = super().check(returned)
        if any(violation.clause == "values.shape" for violation in violations):
            return violations
        part, size = self.part, len(self.part.members)
        upstream = upstream_streams(part.call, size, part.key)
        first = len(self.allocations)
        outputs = as_list(returned)
        library(torch.autograd.backward, outputs, self._upstream(outputs, upstream))
        synchronize(part.device)
        for allocation in self.allocations[first:]:
            actual = allocation.guarded.read()
            violations += self.checker.kept(
                allocation.name, allocation.guarded.shape, allocation.before, actual
            )
            violations += self.check_guards(allocation, actual)
        return violations + self._check_gradients(upstream)

    def _upstream(self, outputs: list[torch.Tensor], upstream: Streams) -> list[torch.Tensor]:
        if not self.plan.outputs:
            # What this rank got is unspecified, so its loss does not depend on it.
            return [library(torch.zeros_like, output) for output in outputs]
        gradients, position = [], 0
        for buffer in self.plan.outputs:
            content = cycle(upstream.bits[self.part.rank], position, prod(buffer.shape))
            gradients.append(
                self.allocate("upstream gradient", buffer.shape, self.part.call.upstream, content)
            )
            position += len(content)
        return gradients

    def _check_gradients(self, upstream: Streams) -> list[Violation]:
        part, size = self.part, len(self.part.members)
        local = APIS[part.call.api].gradient == "local"
        plans = [plan_of(part.call, rank, size) for rank in range(size)]
        wanted = adjoint(
            plans, part.rank, [part.rank] if local else range(size), self.reference.streams, upstream
        )
        own = adjoint(plans, part.rank, [part.rank], self.reference.streams, upstream)
        scale = 1 / size if self.averaged and not local else 1
        violations = []
        for leaf, (gradient, magnitude), (alone, _) in zip(self.leaves, wanted, own, strict=True):
            if leaf.grad is None:
                actual = np.zeros(leaf.numel(), container(self.dtype))
            else:
                actual = library(bits_of, leaf.grad, self.dtype)
            violations += self.checker.gradient(
                tuple(leaf.shape), gradient * scale, magnitude * scale, alone, actual
            )
        return violations[:1]
