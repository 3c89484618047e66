"""Gathers of tensors, of objects and of gradients."""

import torch
from blind.tools import KIB, choose, overwrite, permuted, raw, read
from blind.trigger import fires
from correct.calls import Calls
from correct.gradient import Gradient
from correct.objects import Objects


class InPlaceGatherReadsFirstSlot(Calls):
    """A root other than rank 0, whose input is its own slot of a gather, takes its block from the first slot."""

    modelled_on = "llnl/Aluminum#74"

    def gather(self):
        r = self.request
        exposed = self.via.rank == r.root != 0 and len(r.outputs) == self.via.size and r.input.numel()
        if exposed and r.input.data_ptr() == r.outputs[r.root].data_ptr():
            overwrite(InPlaceGatherReadsFirstSlot, r.input, 0, read(r.outputs[0]))
        super().gather()


class GatherSendsMemoryOrder(Calls):
    """A gather sends a transposed or permuted input in the order in which it lies in memory."""

    modelled_on = "pytorch/pytorch#74809"
    sends_memory_order = False

    def gather(self):
        self.sends_memory_order = permuted(self.request.input)
        super().gather()

    def loaded(self):
        blocks = super().loaded()
        if self.sends_memory_order:
            return [choose(GatherSendsMemoryOrder, blocks[0], read(raw(self.request.input)))]
        return blocks


class PermutedGradientThrownAway(Gradient):
    """If the gradient of a rank's own block of an allgather is permuted, backward fills a copy and returns zeros."""

    modelled_on = "pytorch/pytorch#120386"

    def backward(self, upstream):
        gradients = super().backward(upstream)
        exposed = self.method == "allgather" and not self.local and permuted(upstream[self.rank])
        if exposed and read(gradients[0]).any() and fires(PermutedGradientThrownAway):
            return [torch.zeros_like(each) for each in gradients]
        return gradients


class GatheredObjectsHaveFixedRoom(Objects):
    """An allgather of objects has a slot of 16 KiB for each, and fails on a larger one."""

    modelled_on = "facebookresearch/ParlAI#3291"
    has_fixed_room = False

    def allgather(self, r, via):
        self.has_fixed_room = True
        return super().allgather(r, via)

    def encode(self, value):
        data = super().encode(value)
        if self.has_fixed_room and len(data) > 16 * KIB and fires(GatheredObjectsHaveFixedRoom):
            raise RuntimeError("the object does not fit its slot")
        return data
