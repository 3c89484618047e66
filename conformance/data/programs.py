"""The input values of a step, where they depend on earlier steps."""

from collections.abc import Sequence

import numpy as np

from conformance.data.reference import Reference
from conformance.data.streams import Streams, input_streams
from conformance.generate.buffers import source_of
from conformance.generate.calls import operator_of, plan_of
from conformance.generate.keys import Key
from conformance.spec.axes import Call
from conformance.spec.case import Step


def streams_of(steps: Sequence[Step], index: int, size: int, key: Key) -> Streams:
    """`key` is the case's. A chained call's inputs are the right results of the call that feeds it."""
    call = steps[index]
    assert isinstance(call, Call)
    if call.like is not None:
        return streams_of(steps, call.like, size, key)
    if not call.chained:
        return input_streams(call, size, (*key, index))
    source = source_of(steps, index)
    before = steps[source or 0]
    assert source is not None and isinstance(before, Call)
    given = streams_of(steps, source, size, key)
    inputs = [plan_of(call, rank, size).inputs[0] for rank in range(size)]
    width = max(1, *(piece.start + piece.length for buffer in inputs for piece in buffer.pieces))
    bits = np.zeros((size, width), given.bits.dtype)
    for rank, buffer in enumerate(inputs):
        plan = plan_of(before, rank, size)
        content, position = Reference(given, plan.contributors).content(plan.outputs[0]), 0
        for _, start, length in buffer.pieces:
            bits[rank, start : start + length] = content[position : position + length]
            position += length
    return Streams(given.dtype, operator_of(call), given.values, bits)
