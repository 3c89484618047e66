"""Collectives on Python objects."""

import functools
import operator
import pickle

import numpy as np

_OPERATORS = {
    "sum": operator.add,
    "product": operator.mul,
    "min": min,
    "max": max,
    "band": operator.and_,
    "bor": operator.or_,
    "bxor": operator.xor,
}


class Objects:
    def encode(self, value):
        return np.frombuffer(pickle.dumps(value), np.uint8)

    def decode(self, data):
        return pickle.loads(data)

    def allgather(self, r, via):
        return [self.decode(block) for block in via.allgather(self.encode(r.objects[0]))]

    def allreduce(self, r, via):
        # The type is kept, so that bools reduce as they do in tensors.
        return type(r.objects[0])(functools.reduce(_OPERATORS[r.operator], self.allgather(r, via)))

    def broadcast(self, r, via):
        return self.decode(via.relay(self.encode(r.objects[0]) if via.rank == r.root else None, r.root))

    def gather(self, r, via):
        return [self.decode(block) for block in via.gather(self.encode(r.objects[0]), r.root)] or None

    def scatter(self, r, via):
        return self.decode(via.scatter([self.encode(each) for each in r.objects], r.root))
