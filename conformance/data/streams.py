"""Every rank's stream of input values for one call: a pure function of the seed, the case and the step.

A stream repeats after a prime number of elements, which no library's chunks are a multiple of. So the cost of
making and reducing the streams of all ranks is bounded, and a large buffer is filled at the speed of a copy.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from conformance.data.elements import Array, decode, encode
from conformance.data.values import RandomMatrix, make_values
from conformance.generate.calls import form_of, has_gradient, operator_of, shape_of
from conformance.generate.keys import Key
from conformance.spec.axes import Call
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import Site
from conformance.spec.dtypes import DTYPES, DType
from conformance.spec.sizes import PERIOD


@dataclass(frozen=True)
class Streams:
    dtype: DType
    operator: str
    values: str
    #: One period, with a row for each rank.
    bits: Array

    @property
    def period(self) -> int:
        return int(self.bits.shape[1])


def cycle(period: Array, start: int, length: int) -> Array:
    """Part of the endless repetition of `period`."""
    start %= len(period)
    if start + length <= len(period):
        return period[start : start + length]
    rows = np.empty((-(-(start + length) // len(period)), len(period)), period.dtype)
    rows[:] = period
    return rows.reshape(-1)[start : start + length]


def _period(call: Call, size: int, layout: str) -> int:
    shape = shape_of(call, size)
    if layout == "expanded":
        # An expanded tensor's rows share their memory, so every rank's data repeats from row to row.
        return max(shape[-1], 1) if len(shape) > 1 else 1
    slots = size if COLLECTIVES[call.op].per_rank else 8 if call.collective.point_to_point else 1
    slots *= form_of(call).tensors
    room = (Site(0, size, 0, shape).rows + 3) * prod(shape[1:])
    # Every rank makes the streams of all, so in a large group they are shorter.
    return max(1, min(PERIOD if size <= 32 else 251, slots * room))


def _streams(key: Key, dtype: DType, operator: str, values: str, size: int, period: int) -> Streams:
    rng = RandomMatrix(key, size, period * dtype.parts)
    bits = encode(make_values(rng, dtype, operator, values), dtype)
    if values == "nan" and not operator and dtype.has_infinity and not dtype.part:
        bits = _with_payloads(bits, rng, dtype)
    if values == "signed_nan":
        sign = bits.dtype.type(1 << 8 * dtype.itemsize - 1)
        bits = np.where(
            np.isnan(decode(bits, dtype)), bits & ~sign | sign * rng.each(2).astype(bits.dtype), bits
        )
    return Streams(dtype, operator, values, bits)


def _with_payloads(bits: Array, rng: RandomMatrix, dtype: DType) -> Array:
    """Moved NaNs get any payload, signalling ones too, which arithmetic on the way would change."""
    word = bits.dtype.type
    fraction = word(2 ** (dtype.precision - 1) - 1)
    exponent = word(2 ** (8 * dtype.itemsize - 1) - 1) ^ fraction
    payloads = rng.raw().astype(word) | exponent | word(1)
    return np.where(bits & exponent == exponent, payloads, bits)


def input_streams(call: Call, size: int, key: Key) -> Streams:
    dtype, operator, period = DTYPES[call.dtype], operator_of(call), _period(call, size, call.layout)
    if not has_gradient(call):
        return _streams(key, dtype, operator, call.values, size, period)
    streams = _streams(key, dtype, operator, "small", size, period)
    if call.values == "zeros":
        streams.bits[RandomMatrix((*key, 2), size, period).each(size + 1) == 0] = np.zeros(
            1, streams.bits.dtype
        )
    return streams


def upstream_streams(call: Call, size: int, key: Key) -> Streams:
    """The gradients that backward starts from. A rank's outputs take its stream from the start, in order."""
    return _streams((*key, 1), DTYPES[call.dtype], "sum", "small", size, _period(call, size, call.upstream))


def converted(streams: Streams, dtype: DType) -> Streams:
    """The same numbers in another dtype. They may be rounded on the way, so no sum of them is exact."""
    bits = encode(decode(streams.bits, streams.dtype), dtype)
    return Streams(dtype, streams.operator, "random" if dtype.kind == "float" else streams.values, bits)
