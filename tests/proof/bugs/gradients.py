"""Backward passes that are wrong for some operator, root, group or upstream layout."""

import numpy as np
import torch
from correct.communicator import Communicator
from correct.gradient import Gradient


class MaxBackwardAsSum(Gradient):
    """Every rank gets the gradient of a MAX, not only the one that held the maximum."""

    breaks = "gradients.adjoint"

    def slope(self, everyone):
        return 1 if self.request.operator == "max" and not self.local else super().slope(everyone)


class ProductBackwardDividesByInput(Gradient):
    """The slope of a PRODUCT is the result over the rank's input, which is NaN where that is zero."""

    def slope(self, everyone):
        if self.request.operator != "product":
            return super().slope(everyone)
        with np.errstate(all="ignore"):
            return (everyone.prod(axis=0) / everyone[self.rank]).conj()


class ScatteredAverageNotScaled(Gradient):
    """The backward of reduce_scatter is an allgather, whatever the operator."""

    def scale(self):
        return 1 if self.op == "reduce_scatter" else super().scale()


class BroadcastBackwardToWorldRank(Gradient):
    """Backward keeps the gradient on the rank whose group-local number is the root's world rank."""

    def backward(self, upstream):
        gradients = super().backward(upstream)
        if self.op == "broadcast" and not self.local and self.rank != self.request.global_root:
            return [torch.zeros_like(each) for each in gradients]
        return gradients


class UpstreamReadInStorageOrder(Gradient):
    """The backward of alltoall does not make a transposed upstream gradient contiguous."""

    def backward(self, upstream):
        if self.op == "alltoall":
            upstream = [self.as_stored(each) for each in upstream]
        return super().backward(upstream)

    def as_stored(self, tensor):
        return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))


class AllgatherBackwardOnlySlices(Gradient):
    """The single-tensor allgather takes its own slice, and forgets the other ranks' losses."""

    def exchange(self, blocks, via):
        return super().exchange(blocks, None if self.method == "allgather_single" else via)


class LocalBackwardUsesWorldRank(Gradient):
    """In the local mode, allgather picks its slice by world rank."""

    breaks = "gradients.local"

    def exchange(self, blocks, via):
        if self.local and self.op == "allgather":
            blocks = [blocks[self.group.channel.mesh.rank % self.size]] * self.size
        return super().exchange(blocks, via)


class DataParallelDividesByWorld(Communicator):
    """Gradients are averaged over the size of the world, also in a sub-group."""

    breaks = "gradients.data_parallel"

    def average(self, gradient):
        return super().average(gradient) * (self.size() / self.channel.mesh.size)


class BucketNotClearedBetweenSteps(Communicator):
    """A gradient is added to its bucket, which is right only in the first step."""

    breaks = "gradients.data_parallel"

    def data_parallel(self, module):
        self.buckets = {}
        return super().data_parallel(module)

    def average(self, gradient):
        self.buckets[gradient.shape] = super().average(gradient + self.buckets.get(gradient.shape, 0))
        return self.buckets[gradient.shape].clone()
