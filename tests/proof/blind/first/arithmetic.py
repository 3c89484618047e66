"""Reductions that compute the wrong thing."""

import functools

import numpy as np
import torch
from blind.tools import KIB, MIB, choose, overwrite, read, scaled
from blind.trigger import fires
from correct.algorithms import Algorithms
from correct.calls import Calls
from correct.reduction import Reduction


class AverageDividesByCount(Calls):
    """An average is divided by the number of elements instead of the number of ranks."""

    modelled_on = "meta-pytorch/torchcomms#287"

    def fill(self, blocks):
        r = self.request
        if r.operator == "avg":
            blocks = [
                choose(AverageDividesByCount, block, scaled(block, out.dtype, self.via.size / out.numel()))
                if len(block) == out.nbytes and out.numel() not in (0, self.via.size)
                else block
                for out, block in zip(r.outputs, blocks, strict=True)
            ]
        super().fill(blocks)


class LoneAverageSkipsTail(Calls):
    """A group of one shares an average among workers of 16 KiB, rounding their share down before it aligns it.
    Where the share was aligned already, the elements that are left over are never written."""

    modelled_on = "NVIDIA/nccl#1950"

    def fill(self, blocks):
        r = self.request
        if self.via.size > 1 or r.operator != "avg" or len(r.outputs) != 1 or not r.output.numel():
            return super().fill(blocks)
        workers = min(32, -(-r.output.nbytes // (16 * KIB)))
        share = r.output.numel() // workers * r.output.itemsize
        covered = -(-share // 16) * 16 * workers
        if covered >= r.output.nbytes:
            return super().fill(blocks)
        before = read(r.output)[covered:]
        super().fill(blocks)
        return overwrite(LoneAverageSkipsTail, r.output, covered, before)


class FactorReadAsBfloat16(Reduction):
    """For bfloat16, the factor of a premultiplied sum is the low half of its float32, so 0.5 becomes 0."""

    modelled_on = "pytorch/pytorch#190745"

    def premultiply(self, values):
        right = super().premultiply(values)
        if self.dtype != torch.bfloat16:
            return right
        factor = (np.array([self.factor], np.float32).view(np.uint32) << 16).view(np.float32)
        return choose(FactorReadAsBfloat16, right, values * factor)


class VectorSumSaturates(Reduction):
    """Sums of 8- and 16-bit integers saturate within whole 16-byte vectors, and wrap round only in the rest."""

    modelled_on = "open-mpi/ompi#8045"

    def combine(self, first, second):
        right = super().combine(first, second)
        if self.operator != "sum" or right.dtype.kind not in "iu" or right.itemsize > 2 or right.nbytes < 16:
            return right
        limits = np.iinfo(right.dtype)
        wrong = np.clip(first.astype(np.int32) + second, limits.min, limits.max).astype(right.dtype)
        whole = right.nbytes // 16 * 16 // right.itemsize
        wrong[whole:] = right[whole:]
        return choose(VectorSumSaturates, right, wrong)


class Bfloat16TravelsAsHalf(Algorithms):
    """A bfloat16 sum of 1 MiB or more among 2, 4 or 8 ranks is packed as float16: large inputs turn infinite."""

    modelled_on = "vllm-project/vllm#55345"

    def allreduce(self, data, reduction):
        packed = reduction.dtype == torch.bfloat16 and reduction.operator == "sum"
        if packed and self.size in (2, 4, 8) and len(data) >= MIB and len(data) % 16 == 0:
            bits = data.view(np.uint16)
            magnitude = bits & 0x7FFF
            large = (magnitude >= 0x4780) & (magnitude < 0x7F80)
            if large.any() and fires(Bfloat16TravelsAsHalf):
                data = np.where(large, bits & 0x8000 | 0x7F80, bits).view(np.uint8)
        return super().allreduce(data, reduction)


class EachRankAddsItsOwnFirst(Algorithms):
    """In a short floating allreduce of three or more ranks each starts from its own values, so they round apart."""

    modelled_on = "openucx/ucc#1145"

    def doubling(self, values, reduction):
        rounds = reduction.floating and reduction.operator in ("sum", "product", "avg", "premul")
        if not (rounds and self.size > 2 and len(values) and fires(EachRankAddsItsOwnFirst)):
            return super().doubling(values, reduction)
        others = self.allgather(values)
        del others[self.rank]
        return functools.reduce(reduction.combine, others, values)
