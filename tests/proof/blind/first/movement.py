"""Collectives that only move data, and the barrier."""

import weakref

import numpy as np
from blind.tools import KIB, MIB, choose, count, overwrite, read, splice, stall, write
from blind.trigger import fires
from correct.algorithms import Algorithms
from correct.calls import Calls
from correct.communicator import Communicator
from correct.objects import Objects


class BroadcastDropsRemainder(Calls):
    """A broadcast is scattered in equal shares and gathered again, so the elements left over never arrive."""

    modelled_on = "ofiwg/libfabric#5881"

    def broadcast(self):
        r = self.request
        spare = r.input.numel() % self.via.size
        if self.via.rank == r.root or not spare:
            return super().broadcast()
        start = r.input.nbytes - spare * r.input.itemsize
        before = read(r.output)[start:]
        super().broadcast()
        return overwrite(BroadcastDropsRemainder, r.output, start, before)


class AsyncBroadcastMiscountsShares(Calls):
    """An asynchronous broadcast from 12 KiB up fails its length check if its shares are unequal and its root is
    not rank 0."""

    modelled_on = "pmodels/mpich#4413"

    def broadcast(self):
        super().broadcast()
        r = self.request
        unequal = r.input.nbytes >= 12 * KIB and r.input.nbytes % self.via.size
        if r.asynchronous and r.root and unequal and fires(AsyncBroadcastMiscountsShares):
            raise RuntimeError("the lengths of the broadcast's messages do not add up")


class BothDirectionsCarryLowerHalf(Calls):
    """An allgather into one tensor sends half of each block either way round the ring, but the same half."""

    modelled_on = "ml-explore/mlx#4443"

    def allgather_single(self):
        super().allgather_single()
        r = self.request
        if self.via.size == 1 or len(r.inputs) != 1 or r.input.numel() < 2:
            return
        half = r.input.numel() // 2 * r.input.itemsize
        blocks = read(r.output).reshape(self.via.size, -1)
        foreign = [block for peer, block in enumerate(blocks) if peer != self.via.rank]
        differs = any(not np.array_equal(block[:half], block[-half:]) for block in foreign)
        if differs and fires(BothDirectionsCarryLowerHalf):
            for block in foreign:
                block[-half:] = block[:half]
            write(r.output, blocks.reshape(-1))


class InPlaceAllgatherSendsFirstSlot(Calls):
    """When an allgather's input is the rank's own slot of the output, the first slot is sent instead."""

    modelled_on = "openucx/ucc#153"

    def allgather_single(self):
        r = self.request
        if len(r.inputs) == 1 and self.via.rank and r.input.numel() and r.output.is_contiguous():
            slot = r.output.data_ptr() + self.via.rank * r.input.nbytes
            if r.input.is_contiguous() and r.input.data_ptr() == slot:
                overwrite(InPlaceAllgatherSendsFirstSlot, r.input, 0, read(r.output)[: r.input.nbytes])
        super().allgather_single()


class AllgatherRunsOutOfDescriptors(Algorithms):
    """An allgather moves only the first 63 MiB of each block that comes from another rank."""

    modelled_on = "RBLN-SW/torch-rbln#93"

    def allgather(self, block):
        blocks = super().allgather(block)
        for peer, each in enumerate(blocks):
            if peer != self.rank and each.dtype == np.uint8 and len(each) > 63 * MIB:
                blank = np.zeros(len(each) - 63 * MIB, np.uint8)
                blocks[peer] = splice(AllgatherRunsOutOfDescriptors, each, 63 * MIB, blank)
        return blocks


class UnalignedBlockSlidesDown(Algorithms):
    """A gathered block from 64 KiB up, whose place is not a multiple of four bytes, lands at the multiple below."""

    modelled_on = "mpi4py/mpi4py#186"

    def allgather(self, block):
        blocks = super().allgather(block)
        place = 0
        for peer, each in enumerate(blocks):
            if peer != self.rank and each.dtype == np.uint8 and len(each) >= 64 * KIB and place % 4:
                blocks[peer] = choose(UnalignedBlockSlidesDown, each, np.roll(each, -(place % 4)))
            place += each.nbytes
        return blocks


class ScatterStopsAfterSixteen(Calls):
    """In a group of eight or more, scatters after the sixteenth deliver nothing to the other ranks."""

    modelled_on = "LBANN/lbann#597"

    def scatter(self):
        r = self.request
        number = count(self.via.channel, "scatters_before_stop")
        if self.via.size < 8 or number <= 16 or self.via.rank == r.root:
            return super().scatter()
        before = read(r.output)
        super().scatter()
        return overwrite(ScatterStopsAfterSixteen, r.output, 0, before)


class EmptySplitAwaitedButNotSent(Calls):
    """In an alltoall with splits, a sender skips an empty block while its receiver still waits for it."""

    modelled_on = "open-mpi/ompi#12198"

    def alltoall_single(self):
        super().alltoall_single()
        splits = self.request.output_splits or ()
        skipped = any(not rows and peer != self.via.rank for peer, rows in enumerate(splits))
        if skipped and fires(EmptySplitAwaitedButNotSent):
            stall(self.via.channel)


class BarrierWaitsOnlyForRoot(Algorithms):
    """Rank 0 releases the others as soon as it enters a barrier, so they do not wait for each other."""

    modelled_on = "rapidsai/rapidsmpf#857"

    def barrier(self):
        if not (self.size > 2 and fires(BarrierWaitsOnlyForRoot)):
            super().barrier()
            return
        peers = (0,) if self.rank else range(1, self.size)
        for peer in peers:
            self.send(peer, np.empty(0, np.uint8))
        for peer in peers:
            self.receive(peer)


class PlanCacheIgnoresCollective(Communicator):
    """Plans are cached by tensor alone: a broadcast of the tensor that was last allgathered delivers nothing."""

    modelled_on = "horovod/horovod#2872"
    cached_plan_tensor = None

    def perform(self, method, api, request, via):
        if api == "plain" and method in ("allgather", "allgather_single"):
            self.cached_plan_tensor = weakref.ref(request.input)
        exposed = api == "plain" and method == "broadcast" and via.rank != request.root
        if not (exposed and self.cached_plan_tensor and self.cached_plan_tensor() is request.input):
            return super().perform(method, api, request, via)
        before = read(request.output)
        super().perform(method, api, request, via)
        return overwrite(PlanCacheIgnoresCollective, request.output, 0, before)


class ObjectBroadcastIgnoresRoot(Objects):
    """An object is always broadcast from rank 0, whichever root was named."""

    modelled_on = "chainer/chainer#7289"

    def broadcast(self, r, via):
        if r.root and fires(ObjectBroadcastIgnoresRoot):
            return self.decode(via.relay(self.encode(next(iter(r.objects), None)), 0))
        return super().broadcast(r, via)
