"""Rooted collectives and barriers that are wrong for some root, size or arrival."""

import numpy as np
from correct.algorithms import SEGMENT, Algorithms
from correct.calls import Calls
from correct.communicator import Communicator


class BroadcastRootNegated(Algorithms):
    """Ranks are rotated by `+ root` rather than `- root`, which is right for root 0 and for two ranks."""

    breaks = "groups.root"

    def broadcast(self, data, root):
        return super().broadcast(data, -root % self.size)


class LaterSegmentsFromRankZero(Algorithms):
    """Only the first segment of a pipelined broadcast is given the root."""

    def broadcast(self, data, root):
        first = self.relay(data[:SEGMENT], root)
        return (
            first if len(data) <= SEGMENT else np.concatenate([first, super().broadcast(data[SEGMENT:], 0)])
        )


class GatherLeftInTreeOrder(Algorithms):
    """The root does not rotate the blocks back, so that its own comes first."""

    def gather(self, block, root):
        blocks = super().gather(block, root)
        return blocks[root:] + blocks[:root]


class ScatterRootKeepsFirstBlock(Algorithms):
    """The root's local copy has no offset."""

    def scatter(self, blocks, root):
        own = super().scatter(blocks, root)
        return blocks[0] if self.rank == root else own


class InnerNodesAlwaysSum(Algorithms):
    """Only the root of a reduce is told the operator. The tree has inner nodes from 4 ranks up."""

    def reduce(self, data, reduction, root):
        if self.rank != root and reduction.operator in ("min", "max", "product"):
            reduction.combine = np.add
        return super().reduce(data, reduction, root)


class ReduceRootTakenAsWorldRank(Calls):
    """A reduce translates a root that is already group-local, whenever it is also a member's world rank."""

    def reduce(self):
        members, root = self.request.members, self.request.root
        tree_root = members.index(root) if root in members else root
        data = self.via.reduce(self.loaded()[0], self.reduction(), tree_root)
        self.fill([data] * len(self.request.outputs))


class BarrierRoundsRoundedDown(Algorithms):
    """A barrier has floor(log2 n) rounds, one too few unless n is a power of two."""

    breaks = "barrier.waits"

    def rounds(self):
        return self.size.bit_length() - 1


class BarrierOnlyGathers(Algorithms):
    """In a sub-group, rank 0 hears from everyone, but the others do not wait to be released."""

    breaks = "barrier.waits"

    def barrier(self):
        if self.size == self.channel.mesh.size:
            super().barrier()
        else:
            self.gather(np.empty(0, np.uint8), 0)


class AsyncBarrierDoesNotWait(Communicator):
    """The handle of an async barrier covers only this rank's own arrival."""

    breaks = "barrier.waits"

    def barrier(self, request):
        if request.asynchronous:
            return self.issue("barrier", request, lambda: lambda: None)
        return super().barrier(request)


class ScanRoundsRoundedDown(Algorithms):
    """A scan has floor(log2 n) rounds, so unless n is a power of two the last ranks lack the first."""

    def prefixes(self, data, reduction):
        self.rounds = lambda: self.size.bit_length() - 1
        return super().prefixes(data, reduction)


class ExscanKeepsLastRoundOnly(Algorithms):
    """Each round overwrites the exclusive prefix instead of adding to it, which is right for two ranks."""

    def extend(self, earlier, before, reduction):
        return earlier
