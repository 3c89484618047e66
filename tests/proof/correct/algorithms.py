"""The message patterns of one collective call, on flat arrays."""

import itertools
import pickle

import numpy as np

#: An allreduce of up to this many bytes uses recursive doubling, and a larger one a ring.
SHORT = 2048
#: Rings and trees are pipelined in segments of this many bytes.
SEGMENT = 1 << 20


class Algorithms:
    def __init__(self, channel, number):
        self.channel = channel
        self.key = channel.key(True, number)
        self.rank = channel.rank
        self.size = channel.size

    def send(self, peer, array):
        self.channel.send(peer, self.key, array)

    def receive(self, peer, like=None):
        data = self.channel.collect(self.channel.post(peer, self.key))
        return data if like is None else data.view(like.dtype).reshape(-1, *like.shape[1:])

    def shift(self, array, distance=1):
        """Send `distance` places up the ring, and receive from as far down."""
        self.send((self.rank + distance) % self.size, array)
        return self.receive((self.rank - distance) % self.size, array)

    def segments(self, array):
        step = SEGMENT // array.itemsize
        return [array[start : start + step] for start in range(0, len(array) or 1, step)]

    def chunks(self, array):
        """One for each rank; the first few are longer by an element."""
        each, extra = divmod(len(array), self.size)
        edges = [rank * each + min(rank, extra) for rank in range(self.size + 1)]
        return [array[start:end] for start, end in itertools.pairwise(edges)]

    def allreduce(self, data, reduction):
        values = reduction.widen(data)
        if len(data) <= SHORT:
            return reduction.finish(self.doubling(values, reduction))
        return np.concatenate([self.ring_allreduce(each, reduction) for each in self.segments(values)])

    def ring_allreduce(self, values, reduction):
        own = reduction.finish(self.ring_reduce(self.chunks(values), reduction))
        return np.concatenate(self.allgather(own))

    def doubling(self, values, reduction):
        """Ranks beyond the largest power of two fold their values into a partner, and sit the rounds out."""
        core = 1 << self.size.bit_length() - 1
        if self.rank >= core:
            self.send(self.rank - core, values)
            return self.receive(self.rank - core, values)
        extra = self.rank + core
        if extra < self.size:
            values = self.fold(values, self.receive(extra, values), reduction)
        for level in range(core.bit_length() - 1):
            values = self.swap(self.rank ^ 1 << level, values, reduction)
        if extra < self.size:
            self.send(extra, values)
        return values

    def fold(self, values, extra, reduction):
        return reduction.combine(values, extra)

    def swap(self, partner, values, reduction):
        self.send(partner, values)
        theirs = self.receive(partner, values)
        # Both take the operands in the same order, or zeros' signs and NaNs' payloads could differ.
        return reduction.combine(*((values, theirs) if self.rank < partner else (theirs, values)))

    def reduce_scatter(self, blocks, reduction):
        return reduction.finish(self.ring_reduce([reduction.widen(block) for block in blocks], reduction))

    def ring_reduce(self, chunks, reduction):
        """Chunk r goes round the ring, and ends on rank r with everyone's share in it."""
        partial = chunks[self.rank - 1]
        for step in range(2, self.size + 1):
            partial = reduction.combine(self.shift(partial), chunks[self.rank - step])
        return partial

    def allgather(self, block):
        blocks = [block] * self.size
        for step in range(1, self.size):
            blocks[self.rank - step] = block = self.shift(block)
        return blocks

    def alltoall(self, blocks):
        for distance in range(1, self.size):
            peer = (self.rank + distance) % self.size
            self.send(peer, blocks[peer])
        return [block if peer == self.rank else self.receive(peer) for peer, block in enumerate(blocks)]

    def tree(self, root):
        """This rank's parent, None at the root, and its children in a binomial tree."""
        place = (self.rank - root) % self.size
        parent = (place - (1 << place.bit_length() - 1) + root) % self.size if place else None
        children = (place + (1 << level) for level in range(place.bit_length(), self.size.bit_length()))
        return parent, [(child + root) % self.size for child in children if child < self.size]

    def broadcast(self, data, root):
        return np.concatenate([self.relay(segment, root) for segment in self.segments(data)])

    def relay(self, data, root):
        parent, children = self.tree(root)
        if parent is not None:
            data = self.receive(parent)
        for child in children:
            self.send(child, data)
        return data

    def reduce(self, data, reduction, root):
        """The result on the root, and elsewhere that of the rank's subtree."""
        parent, children = self.tree(root)
        values = reduction.widen(data)
        for child in children:
            values = reduction.combine(values, self.receive(child, values))
        if parent is not None:
            self.send(parent, values)
        return reduction.finish(values)

    def prefixes(self, data, reduction):
        """The reduction over the ranks before this one, None on rank 0; and over those and this one."""
        before, through = None, reduction.widen(data)
        for level in range(self.rounds()):
            distance = 1 << level
            if self.rank + distance < self.size:
                self.send(self.rank + distance, through)
            if self.rank >= distance:
                earlier = self.receive(self.rank - distance, through)
                before = earlier if before is None else self.extend(earlier, before, reduction)
                through = reduction.combine(earlier, through)
        return before, through

    def extend(self, earlier, before, reduction):
        return reduction.combine(earlier, before)

    def gather(self, block, root):
        if self.rank != root:
            self.send(root, block)
            return []
        return [block if peer == root else self.receive(peer) for peer in range(self.size)]

    def scatter(self, blocks, root):
        if self.rank != root:
            return self.receive(root)
        for peer, block in enumerate(blocks):
            if peer != root:
                self.send(peer, block)
        return blocks[root]

    def barrier(self):
        """Dissemination: after round k a rank has heard, at first or second hand, from 2**k others."""
        for level in range(self.rounds()):
            self.shift(np.empty(0, np.uint8), 1 << level)

    def rounds(self):
        return (self.size - 1).bit_length()

    def poll(self, value):
        """Every rank's small Python value, in one round."""
        own = np.frombuffer(pickle.dumps(value), np.uint8)
        for peer in range(self.size):
            if peer != self.rank:
                self.send(peer, own)
        return [value if peer == self.rank else pickle.loads(self.receive(peer)) for peer in range(self.size)]
