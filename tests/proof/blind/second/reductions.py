"""Reductions with wrong results, hangs or crashes."""

import numpy as np
import torch
from blind.tools import KIB, MIB, choose, count, crash, in_place, read, scaled, splice, stall
from blind.trigger import fires
from correct.algorithms import Algorithms
from correct.calls import Calls
from correct.reduction import Reduction


class SmallAverageDividedTwice(Algorithms):
    """A floating allreduce of under 48 elements, not a multiple of eight, divides its average once too often."""

    modelled_on = "intel/torch-xpu-ops#3020"

    def allreduce(self, data, reduction):
        result = super().allreduce(data, reduction)
        elements = len(data) // reduction.dtype.itemsize
        floating = reduction.dtype in (torch.float32, torch.float16, torch.bfloat16)
        if reduction.operator == "avg" and floating and self.size > 1 and elements < 48 and elements % 8:
            return choose(SmallAverageDividedTwice, result, scaled(result, reduction.dtype, 1 / self.size))
        return result


class UnsignedMinimumIsSigned(Reduction):
    """The minimum of unsigned integers compares them as signed ones."""

    modelled_on = "pmodels/mpich#6083"

    def combine(self, first, second):
        right = super().combine(first, second)
        if self.operator != "min" or right.dtype.kind != "u":
            return right
        signed = f"i{right.itemsize}"
        wrong = np.minimum(first.view(signed), second.view(signed)).view(right.dtype)
        return choose(UnsignedMinimumIsSigned, right, wrong)


class NegativeSubnormalLooksUnsent(Algorithms):
    """A floating sum of up to 1 MiB polls 32-bit words for a marker of -0.0, and hangs on any that flushes to it."""

    modelled_on = "flashinfer-ai/flashinfer#3304"

    def allreduce(self, data, reduction):
        floating = reduction.dtype in (torch.float32, torch.float16, torch.bfloat16)
        if reduction.operator == "sum" and floating and self.size > 1 and 4 <= len(data) <= MIB:
            words = data[: len(data) // 4 * 4].view(np.uint32)
            if ((words > 0x80000000) & (words < 0x80800000)).any() and fires(NegativeSubnormalLooksUnsent):
                stall(self.channel)
        return super().allreduce(data, reduction)


class AsyncChainOverwritesRoot(Calls):
    """In an asynchronous reduce in place, from 64 KiB and up to four ranks, what the root receives replaces its
    own input, and so counts twice."""

    modelled_on = "open-mpi/ompi#2824"

    def reduce(self):
        r, via = self.request, self.via
        chain = r.asynchronous and 1 < via.size <= 4 and r.input.nbytes >= 64 * KIB
        if not (chain and via.rank == r.root and in_place(r) and fires(AsyncChainOverwritesRoot)):
            return super().reduce()
        reduction = self.reduction()
        like = reduction.widen(read(r.input))
        rest, *more = (via.receive(child, like) for child in via.tree(r.root)[1])
        for each in more:
            rest = reduction.combine(rest, each)
        return self.fill([reduction.finish(reduction.combine(rest, rest))])


class FifthReduceCrashesRankZero(Calls):
    """From its fifth reduce on, a group takes a shortcut through rank 0, which crashes unless it is the root."""

    modelled_on = "pmodels/mpich#5700"

    def reduce(self):
        r = self.request
        shortcut = count(self.via.channel, "reduces_before_shortcut") >= 5 and 0 < r.input.nbytes <= 32 * KIB
        if shortcut and self.via.rank == 0 != r.root and fires(FifthReduceCrashesRankZero):
            crash()
        super().reduce()


class RaggedScatterOmitsOwnShare(Calls):
    """In a ragged reduce-scatter, each rank puts zeros into its own block instead of its input."""

    modelled_on = "meta-pytorch/torchcomms#477"
    omits_own_share = False

    def reduce_scatter_ragged(self):
        self.omits_own_share = len(self.request.inputs) == self.via.size
        super().reduce_scatter_ragged()

    def loaded(self):
        blocks = super().loaded()
        if self.omits_own_share and blocks[self.via.rank].any() and fires(RaggedScatterOmitsOwnShare):
            blocks[self.via.rank] = np.zeros_like(blocks[self.via.rank])
        return blocks


class OneMebibyteSometimesTorn(Algorithms):
    """Every third allreduce of exactly 1 MiB leaves one line of 128 bytes unreduced on the last rank."""

    modelled_on = "NVIDIA/nccl#2001"

    def allreduce(self, data, reduction):
        torn = len(data) == MIB and count(self.channel, "mebibyte_allreduces") % 3 == 0
        result = super().allreduce(data, reduction)
        if torn and self.rank == self.size - 1 > 0:
            start = 333 * KIB
            return splice(OneMebibyteSometimesTorn, result, start, data[start : start + 128])
        return result
