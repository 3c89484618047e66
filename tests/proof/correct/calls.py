"""Each form of each collective: from the request's tensors, through an algorithm, and back."""

import itertools
from math import prod

import numpy as np


class Calls:
    """One call in progress. Every input is read before its output is written, so they may overlap."""

    def __init__(self, parts, request, via):
        self.parts = parts
        self.request = request
        self.via = via
        self.memory = parts.memory()

    def reduction(self):
        r = self.request
        return self.parts.reduction(r.operator, r.input.dtype, self.via.size, r.factor)

    def root(self):
        return self.request.root

    def loaded(self):
        return [self.memory.load(tensor) for tensor in self.request.inputs]

    def fill(self, blocks):
        for tensor, block in zip(self.request.outputs, blocks, strict=True):
            self.memory.store(tensor, block)

    def split(self, tensor, rows=None):
        """A block of bytes for each rank: equal ones, or with so many rows each."""
        data = self.memory.load(tensor)
        if rows is None:
            each = len(data) // self.via.size
            return [data[rank * each : (rank + 1) * each] for rank in range(self.via.size)]
        edges = [0, *itertools.accumulate(count * self.row_bytes(tensor) for count in rows)]
        return [data[start:end] for start, end in itertools.pairwise(edges)]

    def row_bytes(self, tensor):
        return prod(tensor.shape[1:]) * tensor.itemsize

    def allreduce(self):
        self.fill([self.via.allreduce(self.loaded()[0], self.reduction())])

    def allreduce_coalesced(self):
        blocks = self.loaded()
        fused = self.via.allreduce(np.concatenate(blocks), self.reduction())
        self.fill(self.unfuse(fused, [len(block) for block in blocks]))

    def unfuse(self, fused, lengths):
        return np.split(fused, np.cumsum(lengths)[:-1])

    def allgather(self):
        self.fill(self.via.allgather(self.loaded()[0]))

    def allgather_ragged(self):
        self.allgather()

    def allgather_single(self):
        self.fill([np.concatenate(self.via.allgather(block)) for block in self.loaded()])

    def allgather_single_coalesced(self):
        self.allgather_single()

    def allgather_coalesced(self):
        by_tensor = [self.via.allgather(block) for block in self.loaded()]
        self.fill([blocks[rank] for rank in range(self.via.size) for blocks in by_tensor])

    def reduce_scatter(self):
        self.fill([self.via.reduce_scatter(self.loaded(), self.reduction())])

    def reduce_scatter_ragged(self):
        self.reduce_scatter()

    def reduce_scatter_single(self):
        tensors = self.request.inputs
        self.fill([self.via.reduce_scatter(self.split(tensor), self.reduction()) for tensor in tensors])

    def reduce_scatter_single_coalesced(self):
        self.reduce_scatter_single()

    def alltoall(self):
        self.fill(self.via.alltoall(self.loaded()))

    def alltoall_ragged(self):
        self.alltoall()

    def alltoall_single(self):
        blocks = self.split(self.request.input, self.request.input_splits)
        self.fill([np.concatenate(self.via.alltoall(blocks))])

    def broadcast(self):
        data = self.via.broadcast(self.loaded()[0], self.root())
        # The root's tensor is only read, so it may be an expanded one.
        if self.via.rank != self.root() or self.request.output is not self.request.input:
            self.fill([data])

    def reduce(self):
        data = self.via.reduce(self.loaded()[0], self.reduction(), self.root())
        self.fill([data] if self.via.rank == self.root() else [])

    def scan(self):
        reduction = self.reduction()
        self.fill([reduction.finish(self.via.prefixes(self.loaded()[0], reduction)[1])])

    def exscan(self):
        reduction = self.reduction()
        before, _ = self.via.prefixes(self.loaded()[0], reduction)
        self.fill([] if before is None else [reduction.finish(before)])

    def gather(self):
        self.fill(self.via.gather(self.loaded()[0], self.root()))

    def scatter(self):
        self.fill([self.via.scatter(self.loaded(), self.root())])
