"""Gradients and data-parallel training."""

import torch
from blind.tools import overwrite, read
from blind.trigger import fires
from correct.communicator import Communicator
from correct.gradient import Gradient


class ExpandedGradientRejected(Gradient):
    """The backward of an allgather fails on an expanded gradient, such as the one that a sum gives."""

    modelled_on = "pytorch/pytorch#73515"

    def backward(self, upstream):
        if self.op == "allgather" and not self.local:
            expanded = any(not each.is_contiguous() and 0 in each.stride() for each in upstream)
            if expanded and fires(ExpandedGradientRejected):
                raise RuntimeError("a tensor is not contiguous")
        return super().backward(upstream)


class BroadcastGradientMissesRoot(Gradient):
    """The backward of a broadcast gives zeros to a root whose rank in the group is not its rank in the world."""

    modelled_on = "pytorch/pytorch#130515"

    def backward(self, upstream):
        gradients = super().backward(upstream)
        renumbered = self.rank == self.request.root != self.group.channel.mesh.rank
        exposed = self.op == "broadcast" and renumbered and any(read(each).any() for each in gradients)
        if exposed and fires(BroadcastGradientMissesRoot):
            return [torch.zeros_like(each) for each in gradients]
        return gradients


class AverageHasNoBackward(Gradient):
    """A differentiable allreduce accepts an average, and then fails in backward."""

    modelled_on = "intel/torch-xpu-ops#4485"

    def backward(self, upstream):
        exposed = self.method == "allreduce" and self.request.operator == "avg" and not self.local
        if exposed and fires(AverageHasNoBackward):
            raise RuntimeError("backward knows only sums")
        return super().backward(upstream)


class BuffersStayUnsynchronised(Communicator):
    """Wrapping a module for data-parallel training copies rank 0's parameters, but not its buffers."""

    modelled_on = "pytorch/pytorch#111138"

    def data_parallel(self, module):
        before = [(buffer, read(buffer)) for buffer in module.buffers()]
        wrapped = super().data_parallel(module)
        for buffer, data in before:
            overwrite(BuffersStayUnsynchronised, buffer, 0, data)
        return wrapped
