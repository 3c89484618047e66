"""Reductions whose data goes astray."""

import dataclasses

from blind.tools import KIB, MIB, crash, in_place, overwrite, read, splice
from blind.trigger import fires
from correct.algorithms import Algorithms
from correct.calls import Calls
from correct.communicator import Communicator


class ScatteredChunkReusedTooSoon(Algorithms):
    """In a reduce-scatter, peers reuse a buffer that is still being sent: rank 0's result is wrong past 2 MiB."""

    modelled_on = "jax-ml/jax#40830"

    def reduce_scatter(self, blocks, reduction):
        result = super().reduce_scatter(blocks, reduction)
        if self.rank == 0 and self.size > 1 and len(result) > 2 * MIB:
            return splice(ScatteredChunkReusedTooSoon, result, 2 * MIB, blocks[0][2 * MIB :])
        return result


class EightRankKernelDropsOddBytes(Algorithms):
    """A sum of over 1 MiB among eight ranks leaves what follows the last multiple of 128 bytes unreduced."""

    modelled_on = "ROCm/rccl#1556"

    def allreduce(self, data, reduction):
        result = super().allreduce(data, reduction)
        whole = len(data) // 128 * 128
        if self.size == 8 and reduction.operator == "sum" and MIB <= whole < len(data):
            return splice(EightRankKernelDropsOddBytes, result, whole, data[whole:])
        return result


class ShortAsyncRingKeepsInput(Calls):
    """An asynchronous allreduce in place, with four or more ranks and fewer elements, leaves the last unreduced."""

    modelled_on = "open-mpi/ompi#9385"

    def allreduce(self):
        r = self.request
        if not (
            r.asynchronous and in_place(r) and self.via.size >= 4 and 0 < r.input.numel() < self.via.size
        ):
            return super().allreduce()
        last = r.input.nbytes - r.input.itemsize
        before = read(r.input)[last:]
        super().allreduce()
        return overwrite(ShortAsyncRingKeepsInput, r.output, last, before)


class InPlaceReduceCrashesOtherRoots(Calls):
    """A reduce in place of over 2 KiB crashes its root, unless that is rank 0."""

    modelled_on = "pmodels/mpich#6540"

    def reduce(self):
        r = self.request
        exposed = self.via.rank == r.root != 0 and in_place(r) and r.input.nbytes > 2 * KIB
        if exposed and fires(InPlaceReduceCrashesOtherRoots):
            crash()
        super().reduce()


class ReduceWritesOnEveryRank(Communicator):
    """A plain reduce uses the tensors of the other ranks as working space, and leaves reduced values in them."""

    modelled_on = "pytorch/pytorch#21480"

    def perform(self, method, api, request, via):
        exposed = method == "reduce" and api == "plain" and via.size > 1 and request.input.numel()
        if not (exposed and fires(ReduceWritesOnEveryRank)):
            return super().perform(method, api, request, via)
        self.agree(self.signature(method, request), via)
        return self.plain(
            "allreduce", dataclasses.replace(request, outputs=request.outputs or request.inputs), via
        )
