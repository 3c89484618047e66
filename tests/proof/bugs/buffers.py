"""Reading and writing the caller's memory wrongly, for some layout or form."""

import numpy as np
import torch
from correct.calls import Calls
from correct.memory import Memory, as_tensor


def _run(tensor, start=0, length=None):
    """The storage from a tensor's first element on, as a library that has only the pointer sees it."""
    length = tensor.numel() if length is None else length
    return tensor.detach().as_strided((length,), (1,), tensor.storage_offset() + start)


def _room(tensor):
    return tensor.untyped_storage().nbytes() // tensor.itemsize - tensor.storage_offset()


def _dense(tensor):
    return tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).is_contiguous()


class VectorStrideIgnored(Memory):
    """Anything with one dimension is taken to be contiguous when it is written."""

    breaks = "buffers.bounds"

    def store(self, tensor, data):
        super().store(_run(tensor) if tensor.dim() == 1 else tensor, data)


class DenseReadInStorageOrder(Memory):
    """A tensor without gaps is read as it lies in memory, even if it is transposed."""

    breaks = "buffers.order"

    def load(self, tensor):
        return super().load(_run(tensor) if _dense(tensor) else tensor)


class ChannelsLastTakenAsContiguous(Memory):
    """Both ends skip the copy for channels-last, which is right only if every buffer has that format."""

    def flat(self, tensor):
        return _run(tensor) if tensor.is_contiguous(memory_format=torch.channels_last) else tensor

    def load(self, tensor):
        return super().load(self.flat(tensor))

    def store(self, tensor, data):
        super().store(self.flat(tensor), data)


class ExpandedReadAsDense(Memory):
    """The test for gaps passes a stride of 0."""

    def load(self, tensor):
        expanded = 0 in tensor.stride() and tensor.numel() <= _room(tensor)
        return super().load(_run(tensor) if expanded else tensor)


class ConjugateBitIgnored(Memory):
    """A lazily conjugated tensor is sent as it is stored."""

    def load(self, tensor):
        return super().load(tensor.conj() if tensor.is_conj() else tensor)


class UnalignedHeadSkipped(Memory):
    """The vector loop starts at the first 16-byte boundary, and nothing copies what lies before it."""

    def store(self, tensor, data):
        head = -tensor.data_ptr() % 16
        if tensor.is_contiguous() and head < len(data) == tensor.nbytes:
            data = np.concatenate([self.load(tensor)[:head], data[head:]])
        super().store(tensor, data)


class OddHalvesWrittenInPairs(Memory):
    """16-bit elements are written two at a time, so an odd count writes one too many."""

    breaks = "buffers.bounds"

    def store(self, tensor, data):
        super().store(tensor, data)
        count = tensor.numel()
        if tensor.itemsize == 2 and count % 2 and tensor.is_contiguous() and count < _room(tensor):
            _run(tensor, count, 1).zero_()


class ScalarResultGainsDimension(Memory):
    """A result that the library allocates has at least one dimension."""

    breaks = "values.shape"

    def allocate(self, like):
        return torch.atleast_1d(super().allocate(like))


class BroadcastBySumming(Calls):
    """float32 is broadcast by adding zeros from the other ranks, which loses the sign of a zero."""

    breaks = "values.moved"

    def broadcast(self):
        super().broadcast()
        if self.request.output.dtype == torch.float32 and self.via.rank != self.root():
            self.request.output.detach().add_(0.0)


class ReduceScatterAccumulates(Calls):
    """The single-tensor SUM adds to its output, which it takes to be zeroed."""

    breaks = "buffers.overwrite"

    def reduce_scatter_single(self):
        r, reduction = self.request, self.reduction()
        before = self.memory.load(r.output)
        super().reduce_scatter_single()
        if r.operator == "sum":
            total = reduction.combine(reduction.widen(before), reduction.widen(self.memory.load(r.output)))
            self.memory.store(r.output, reduction.finish(total))


class PremultipliesCallersInput(Calls):
    """reduce_scatter applies the factor of a premultiplied sum in the caller's tensors."""

    breaks = "buffers.inputs"

    def reduce_scatter(self):
        super().reduce_scatter()
        if self.request.operator == "premul":
            reduction = self.reduction()
            for tensor, data in zip(self.request.inputs, self.loaded(), strict=True):
                self.memory.store(tensor, reduction.finish(reduction.widen(data)))


class ReduceUsesInputAsScratch(Calls):
    """An inner node of the tree keeps its partial result in the caller's tensor."""

    breaks = "buffers.reduce_input"

    def reduce(self):
        data = self.via.reduce(self.loaded()[0], self.reduction(), self.root())
        self.memory.store((self.request.outputs or self.request.inputs)[0], data)


class AllgatherClearsOutputFirst(Calls):
    """The output is zeroed before the input is read, which destroys an input that lies inside it."""

    def allgather_single(self):
        for tensor in self.request.outputs:
            self.memory.store(tensor, np.zeros(tensor.nbytes, np.uint8))
        super().allgather_single()


class StagingFlushedAgain(Calls):
    """A gather's registered output is cleared when the next call takes the registration over."""

    breaks = "buffers.released"
    registered = None

    def fill(self, blocks):
        if (earlier := type(self).registered) is not None:
            type(self).registered = None
            self.memory.store(earlier, np.zeros(earlier.nbytes, np.uint8))
        super().fill(blocks)

    def gather(self):
        super().gather()
        if self.request.outputs:
            type(self).registered = self.request.output


class SplitsCountedInElements(Calls):
    """Send offsets treat a split as elements rather than rows, which is right only in one dimension."""

    def split(self, tensor, rows=None):
        blocks = super().split(tensor, rows)
        if rows is None:
            return blocks
        data, starts = self.memory.load(tensor), np.cumsum([0, *rows[:-1]]) * tensor.itemsize
        return [data[start : start + len(block)] for start, block in zip(starts, blocks, strict=True)]


class ZeroSplitResetsOffset(Calls):
    """An empty block gets offset 0, and the next block's offset is worked out from it."""

    def split(self, tensor, rows=None):
        data, start, blocks = self.memory.load(tensor), 0, []
        for block in super().split(tensor, rows):
            blocks.append(data[start : start + len(block)])
            start = start + len(block) if len(block) else 0
        return blocks


class FusedOffsetsRoundedDown(Calls):
    """Tensors are packed tightly into the fusion buffer, but read back from 8-byte boundaries."""

    def unfuse(self, fused, lengths):
        starts = np.cumsum([0, *lengths[:-1]]) & ~7
        return [fused[start : start + length] for start, length in zip(starts, lengths, strict=True)]


class CoalescedScatterForgetsOperator(Calls):
    """The coalescing path does not pass MIN or MAX on."""

    def reduce_scatter_single_coalesced(self):
        r = self.request
        if r.operator in ("min", "max"):
            self.reduction = lambda: self.parts.reduction("sum", r.input.dtype, self.via.size)
        super().reduce_scatter_single_coalesced()


class ScatterSendsHalfOfComplex(Calls):
    """Scatter views complex numbers as reals, without doubling the count."""

    def scatter(self):
        data = self.via.scatter(self.loaded(), self.root())
        if self.request.output.is_complex():
            as_tensor(data, self.request.output.dtype.to_real())[self.request.output.numel() :] = 0
        self.fill([data])
