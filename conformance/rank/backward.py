"""A call that is also differentiated."""

from math import prod
from typing import Any

import numpy as np
import torch

from conformance.data.elements import container
from conformance.data.reference import adjoint
from conformance.data.streams import Streams, cycle, upstream_streams
from conformance.generate.calls import plan_of
from conformance.protocol.messages import Finding
from conformance.rank.checked_call import Exchange, as_list
from conformance.rank.guarded_tensor import bits_of, synchronize
from conformance.rank.invoke import Seat
from conformance.rank.library import library


class GradientExchange(Exchange):
    def __init__(self, seat: Seat, averaged: bool) -> None:
        super().__init__(seat)
        self.averaged = averaged
        self.leaves = [tensor.requires_grad_() for tensor in self.request.inputs]

    def check(self, returned: Any) -> list[Finding]:
        findings = super().check(returned)
        if any(finding.clause == "values.shape" for finding in findings):
            return findings
        seat, size = self.seat, len(self.seat.members)
        upstream = upstream_streams(seat.call, size, seat.key)
        first = len(self.held)
        outputs = as_list(returned)
        library(torch.autograd.backward, outputs, self._upstream(outputs, upstream))
        synchronize(seat.device)
        for held in self.held[first:]:
            actual = held.slab.read()
            findings += self.judge.kept(held.name, held.slab.shape, held.before, actual)
            findings += self.check_guards(held, actual)
        return findings + self._check_gradients(upstream)

    def _upstream(self, outputs: list[torch.Tensor], upstream: Streams) -> list[torch.Tensor]:
        if not self.plan.outputs:
            # What this rank got is unspecified, so its loss does not depend on it.
            return [library(torch.zeros_like, output) for output in outputs]
        gradients, position = [], 0
        for buffer in self.plan.outputs:
            content = cycle(upstream.bits[self.seat.rank], position, prod(buffer.shape))
            gradients.append(self.hold("upstream gradient", buffer.shape, self.seat.call.upstream, content))
            position += len(content)
        return gradients

    def _check_gradients(self, upstream: Streams) -> list[Finding]:
        seat, size = self.seat, len(self.seat.members)
        local = seat.call.api == "autograd_local"
        plans = [plan_of(seat.call, rank, size) for rank in range(size)]
        wanted = adjoint(
            plans, seat.rank, [seat.rank] if local else range(size), self.reference.streams, upstream
        )
        own = adjoint(plans, seat.rank, [seat.rank], self.reference.streams, upstream)
        scale = 1 / size if self.averaged and not local else 1
        findings = []
        for leaf, (gradient, magnitude), (alone, _) in zip(self.leaves, wanted, own, strict=True):
            if leaf.grad is None:
                actual = np.zeros(leaf.numel(), container(self.dtype))
            else:
                actual = library(bits_of, leaf.grad, self.dtype)
            findings += self.judge.gradient(
                tuple(leaf.shape), gradient * scale, magnitude * scale, alone, actual
            )
        return findings[:1]
