"""Rings, doubling and pipelines that are wrong at some count or world size."""

import os

import numpy as np
from correct.algorithms import SEGMENT, SHORT, Algorithms


class RemainderNotReduced(Algorithms):
    """The ring cuts equal chunks, and the elements left over keep their local values."""

    def ring_allreduce(self, values, reduction):
        even = len(values) - len(values) % self.size
        return np.concatenate(
            [super().ring_allreduce(values[:even], reduction), reduction.finish(values[even:])]
        )


class SmallAverageDividedTwice(Algorithms):
    """With fewer elements than ranks, the fallback path and its caller both divide."""

    def allreduce(self, data, reduction):
        result = super().allreduce(data, reduction)
        if reduction.operator == "avg" and len(data) // reduction.dtype.itemsize < self.size:
            return reduction.finish(reduction.widen(result))
        return result


class LoneAverageLeavesTail(Algorithms):
    """On one rank, AVG is a copy of whole 16-byte vectors."""

    def reduce_scatter(self, blocks, reduction):
        result = super().reduce_scatter(blocks, reduction)
        if self.size == 1 and reduction.operator == "avg":
            result[len(result) & ~15 :] = 0
        return result


class InPlaceSumFromFourRanks(Algorithms):
    """Later rounds of doubling send the caller's input again, rather than the partial sum."""

    original = None

    def swap(self, partner, values, reduction):
        if reduction.operator != "sum":
            return super().swap(partner, values, reduction)
        if self.original is None:
            self.original = values
        self.send(partner, self.original)
        return reduction.combine(values, self.receive(partner, values))


class OnlyFirstExtraRankFolded(Algorithms):
    """Doubling expects at most one rank beyond a power of two: right up to 5 ranks, wrong at 6 and 7."""

    def fold(self, values, extra, reduction):
        return values if self.rank else super().fold(values, extra, reduction)


class EachRankSumsInItsOwnOrder(Algorithms):
    """A short allreduce adds the others' values to the rank's own, so that rounding differs by rank."""

    breaks = "values.identical"

    def doubling(self, values, reduction):
        total = values
        for _ in range(1, self.size):
            values = self.shift(values)
            total = reduction.combine(total, values)
        return total


class ThresholdFallsBetweenAlgorithms(Algorithms):
    """One algorithm is for fewer than 2048 bytes, and the other for more."""

    def allreduce(self, data, reduction):
        return data if len(data) == SHORT else super().allreduce(data, reduction)


class MediumProtocolDropsLastLine(Algorithms):
    """From 8 to 64 KiB an allgather moves lines of 120 bytes, and forgets a last partial line."""

    def allgather(self, block):
        blocks = super().allgather(block)
        for peer, each in enumerate(blocks):
            if peer != self.rank and 8 << 10 <= len(each) < 64 << 10:
                each[len(each) - len(each) % 120 :] = 0
        return blocks


class FullLastSegmentLost(Algorithms):
    """A broadcast's last segment has `length % SEGMENT` bytes, which is none if it is full."""

    def broadcast(self, data, root):
        if len(data) and len(data) % SEGMENT == 0:
            return np.concatenate([super().broadcast(data[:-SEGMENT], root), data[-SEGMENT:]])
        return super().broadcast(data, root)


class StagingSlotsWrap(Algorithms):
    """An allreduce has four staging slots, so that above 4 MiB a segment lands on an earlier one."""

    def allreduce(self, data, reduction):
        result = super().allreduce(data, reduction)
        late = result[4 * SEGMENT : 8 * SEGMENT]
        result[: len(late)] = late
        return result


class LargeReduceScatterCrashes(Algorithms):
    """Inputs of more than 6 MiB overrun a fixed scratch area."""

    breaks = "liveness.survives"

    def reduce_scatter(self, blocks, reduction):
        if sum(map(len, blocks)) > 6 << 20:
            os.abort()
        return super().reduce_scatter(blocks, reduction)


class UnevenScatterOmitsOwnShare(Algorithms):
    """An uneven reduce_scatter takes another path, which reduces only what it receives."""

    def reduce_scatter(self, blocks, reduction):
        if len({len(block) for block in blocks}) == 1:
            return super().reduce_scatter(blocks, reduction)
        chunks = [reduction.widen(block) for block in blocks]
        partial = self.shift(chunks[self.rank - 1])
        for step in range(2, self.size):
            partial = self.shift(reduction.combine(partial, chunks[self.rank - step]))
        return reduction.finish(partial)


class AlltoallPairsByXor(Algorithms):
    """Step k pairs a rank with `rank ^ k`, which misses some pairs unless the size is a power of two."""

    def alltoall(self, blocks):
        received = super().alltoall(blocks)
        return [each if peer ^ self.rank < self.size else each * 0 for peer, each in enumerate(received)]


class AlltoallLengthIsSixteenBits(Algorithms):
    """A block's length wraps at 64 KiB."""

    def alltoall(self, blocks):
        received = super().alltoall(blocks)
        for peer, block in enumerate(received):
            if peer != self.rank:
                block[len(block) & 0xFFFF :] = 0
        return received


class NothingToSendSkipsAlltoall(Algorithms):
    """A rank whose splits are all zero sends nothing, though its peers wait for its empty blocks."""

    breaks = "liveness.returns"

    def alltoall(self, blocks):
        if any(map(len, blocks)):
            return super().alltoall(blocks)
        return [block if peer == self.rank else self.receive(peer) for peer, block in enumerate(blocks)]


class EmptyReduceDividesByZero(Algorithms):
    """The segment count of an empty reduce is zero, and is divided by."""

    def reduce(self, data, reduction, root):
        if not len(data):
            os.abort()
        return super().reduce(data, reduction, root)


class CallNumberWraps(Algorithms):
    """A group's call number has ten bits; when it wraps, an allreduce takes its flags for already set."""

    def allreduce(self, data, reduction):
        return data if self.key.tag and self.key.tag % 1024 == 0 else super().allreduce(data, reduction)
