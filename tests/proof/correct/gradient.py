"""Backward for every collective: each block's gradient returns along the path that the block came by."""

from math import prod

import numpy as np
import torch
from correct.memory import as_tensor

#: What a peer gets of the inputs, and what it gives to the outputs: the `whole`, its own `block`, or the
#: whole if it is the `root` and otherwise nothing.
_ROUTES = {
    "allreduce": ("whole", "whole"),
    "allgather": ("whole", "block"),
    "reduce_scatter": ("block", "whole"),
    "alltoall": ("block", "block"),
    "broadcast": ("whole", "root"),
    "reduce": ("root", "whole"),
    "gather": ("root", "block"),
    "scatter": ("block", "root"),
}


class Gradient:
    """One differentiable call. Gradients are worked out in flat arrays of double precision."""

    def __init__(self, group, method, request, local):
        self.group = group
        self.op = method.removesuffix("_coalesced").removesuffix("_single").removesuffix("_ragged")
        self.method = method
        self.request = request
        self.local = local
        self.rank, self.size = group.channel.rank, group.channel.size
        self.dtype = (request.inputs or request.outputs)[0].dtype
        self.wide = torch.complex128 if self.dtype.is_complex else torch.float64

    def apply(self, via):
        # A rank without inputs still has to run backward.
        anchor = torch.empty(0, requires_grad=True)
        return list(_Differentiable.apply(self, via, anchor, *self.request.inputs))

    def forward(self, via):
        r = self.request
        if self.op in ("allreduce", "reduce_scatter", "reduce") and r.operator in ("product", "min", "max"):
            gathered = (via.allgather(self.flat(tensor)) for tensor in r.inputs)
            self.slopes = [self.slope(np.stack(everyone)) for everyone in gathered]
        else:
            self.slopes = [self.scale() if "reduce" in self.op else 1] * len(r.inputs)
        return self.group.functional(self.method, r, via) or [torch.zeros(1, dtype=self.dtype)]

    def flat(self, tensor):
        return as_tensor(self.group.parts.memory().load(tensor), tensor.dtype).to(self.wide).numpy()

    def scale(self):
        return {"avg": 1 / self.size, "premul": self.request.factor}.get(self.request.operator, 1)

    def slope(self, everyone):
        """How the result changes with this rank's input. Ranks that tie for an extreme share it equally."""
        if self.request.operator == "product":
            return np.delete(everyone, self.rank, axis=0).prod(axis=0).conj()
        winners = everyone == getattr(everyone, self.request.operator)(axis=0)
        return winners[self.rank] / winners.sum(axis=0)

    def backward(self, upstream):
        r = self.request
        given = [self.flat(tensor) for tensor in upstream[: len(r.outputs)]]
        totals = [torch.zeros(tensor.numel(), dtype=self.wide).numpy() for tensor in r.inputs]
        via = None if self.local else self.group.algorithms()
        if self.method.endswith("_coalesced"):
            for each, total in zip(given, totals, strict=True):
                self.route([each], [total], via)
        else:
            self.route(given, totals, via)
        return [
            torch.from_numpy(total * slope).to(self.dtype).view(tensor.shape)
            for total, slope, tensor in zip(totals, self.slopes, r.inputs, strict=True)
        ]

    def route(self, given, totals, via):
        sends, receives = _ROUTES[self.op]
        returned = self.exchange(self.by_peer(given, receives, self.request.output_splits), via)
        for share, block in zip(
            self.by_peer(totals, sends, self.request.input_splits), returned, strict=True
        ):
            if len(block):
                share += block.view(share.dtype)

    def exchange(self, blocks, via):
        if via is None:
            return [block if peer == self.rank else () for peer, block in enumerate(blocks)]
        return via.alltoall(blocks)

    def root(self):
        return self.request.root

    def by_peer(self, arrays, kind, rows):
        nothing = np.empty(0)
        if not arrays:
            return [nothing] * self.size
        if kind == "root":
            return [arrays[0] if peer == self.root() else nothing for peer in range(self.size)]
        if kind == "whole":
            return arrays * self.size
        if "_single" not in self.method:
            return arrays
        if rows is None:
            return np.split(arrays[0], self.size)
        return np.split(arrays[0], np.cumsum(rows)[:-1] * prod(self.request.input.shape[1:]))


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(context, gradient, via, anchor, *inputs):
        context.gradient = gradient
        return tuple(gradient.forward(via))

    @staticmethod
    def backward(context, *upstream):
        return None, None, None, *context.gradient.backward(upstream)
