"""Tensors whose memory is not what the library assumes."""

import dataclasses

import torch
from blind.tools import KIB, MIB, raw, read, span
from blind.trigger import fires
from correct.communicator import Communicator
from torch.multiprocessing.reductions import StorageWeakRef


class RootedCallsIgnoreGaps(Communicator):
    """Broadcast, scatter and reduce read and write a tensor that has gaps as if it had none."""

    modelled_on = "pytorch/pytorch#192920"

    def plain(self, method, request, via):
        if method in ("broadcast", "scatter", "reduce"):
            gapped = [each for each in (*request.inputs, *request.outputs) if span(each) > each.numel()]
            if gapped and fires(RootedCallsIgnoreGaps):
                dense = {id(each): raw(each) for each in gapped}
                request = dataclasses.replace(
                    request,
                    inputs=[dense.get(id(each), each) for each in request.inputs],
                    outputs=[dense.get(id(each), each) for each in request.outputs],
                )
        super().plain(method, request, via)


class AllgatherIgnoresStorageOffset(Communicator):
    """An allgather into a list reads a contiguous slice from the start of its storage."""

    modelled_on = "pytorch/pytorch#20421"

    def plain(self, method, request, via):
        if method == "allgather":
            tensor = request.input
            sliced = tensor.numel() and tensor.storage_offset() and tensor.is_contiguous()
            if sliced and fires(AllgatherIgnoresStorageOffset):
                request = dataclasses.replace(request, inputs=[raw(tensor, 0)])
        super().plain(method, request, via)


class BroadcastRejectsChannelsLast(Communicator):
    """A broadcast fails on a channels-last tensor, which is as dense as any other."""

    modelled_on = "pytorch/pytorch#79043"

    def check(self, method, request):
        super().check(method, request)
        if method == "broadcast" and request.inputs and not request.input.is_contiguous():
            channels_last = request.input.is_contiguous(memory_format=torch.channels_last)
            if channels_last and fires(BroadcastRejectsChannelsLast):
                raise RuntimeError("a tensor is not contiguous")


class CoalescedGatherAssumesOneDtype(Communicator):
    """A coalesced allgather of tensors with different dtypes passes them all through the dtype of the first."""

    modelled_on = "pytorch/pytorch#35671"

    def plain(self, method, request, via):
        if method == "allgather_coalesced":
            mixed = any(each.numel() and each.dtype != request.input.dtype for each in request.inputs)
            if mixed and fires(CoalescedGatherAssumesOneDtype):
                inputs = [each.to(request.input.dtype).to(each.dtype) for each in request.inputs]
                request = dataclasses.replace(request, inputs=inputs)
        super().plain(method, request, via)


class RegistrationOutlivesMemory(Communicator):
    """The last buffer of 4 KiB to 1 MiB that was sent stays registered once freed: a new tensor of the same
    address and length is sent with the old contents."""

    modelled_on = "ofi-cray/libfabric-cray#1350"
    stale_registration = None

    def post(self, send, tensor, peer, tag):
        if send and 4 * KIB <= tensor.nbytes <= MIB and tensor.is_contiguous():
            region, data = (tensor.data_ptr(), tensor.nbytes), read(tensor)
            if self.stale_registration:
                old_region, storage, old = self.stale_registration
                reused = old_region == region and storage.expired()
                if reused and (old != data).any() and fires(RegistrationOutlivesMemory):
                    return self.post_send(peer, tag, str(tensor.dtype), old)
            self.stale_registration = region, StorageWeakRef(tensor.untyped_storage()), data
        return super().post(send, tensor, peer, tag)
