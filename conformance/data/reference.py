"""The right result of a call, from the routing table and plain arithmetic. It uses no collective library."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from conformance.data.elements import Array, decode, encode
from conformance.data.streams import Streams, cycle
from conformance.spec.collectives.plan import REDUCED, Buffer, Plan
from conformance.spec.dtypes import BITWISE, PREMUL_FACTOR, DType

_FOLDS: dict[str, Any] = {
    "sum": np.add,
    "avg": np.add,
    "premul": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}
_ON_BOOLS = {"sum": "bor", "max": "bor", "product": "band", "min": "band"}


def widened(bits: Array, dtype: DType) -> Array:
    """Floats as numbers with more precision and range than the dtype, so that the reference adds no error."""
    numbers = decode(bits, dtype)
    return numbers.astype(np.longdouble) if dtype.precision > 24 else numbers


def ideal(bits: Array, dtype: DType, operator: str) -> Array:
    """The reduction of the rows of floats, before it is rounded to the dtype."""
    numbers = widened(bits, dtype)
    if dtype.part and operator == "product":
        product = np.multiply.reduce(numbers[:, 0::2] + 1j * numbers[:, 1::2])
        return np.stack([product.real, product.imag], axis=-1).reshape(-1)
    return np.asarray(_FOLDS[operator].reduce(numbers) * _scale(operator, len(bits), numbers.dtype))


def _scale(operator: str, ranks: int, kind: np.dtype[Any]) -> Any:
    return kind.type(1) / ranks if operator == "avg" else PREMUL_FACTOR if operator == "premul" else 1


def reduce_rows(bits: Array, dtype: DType, operator: str) -> Array:
    """The reduction of the rows of bit patterns. Integers wrap around."""
    if dtype.kind == "bool":
        operator = _ON_BOOLS.get(operator, operator)
    if operator in BITWISE:
        return np.asarray(_FOLDS[operator].reduce(bits))
    if dtype.kind == "float":
        return encode(ideal(bits, dtype, operator), dtype)
    numbers = decode(bits, dtype)
    if operator == "avg":
        total = numbers.astype(object).sum(axis=0)
        return encode(np.sign(total) * (abs(total) // len(bits)), dtype)
    return encode(_FOLDS[operator].reduce(numbers, dtype=numbers.dtype), dtype)


class Reference:
    """The content of any buffer of one call."""

    def __init__(self, streams: Streams, contributors: int | None = None) -> None:
        self.streams = streams
        self._contents: dict[Buffer, Array] = {}
        #: The streams that are reduced.
        self.terms = streams if contributors is None else replace(streams, bits=streams.bits[:contributors])

    @cached_property
    def reduced(self) -> Array:
        return reduce_rows(self.terms.bits, self.streams.dtype, self.streams.operator)

    def content(self, buffer: Buffer) -> Array:
        """Flat, in logical order. It must not be changed."""
        # An output's content is needed twice: for what it starts as, and for its check.
        if (content := self._contents.get(buffer)) is None:
            content = self._contents[buffer] = self._joined(buffer)
        return content

    def _joined(self, buffer: Buffer) -> Array:
        parts = [
            cycle(self.reduced if source == REDUCED else self.streams.bits[source], start, length)
            for source, start, length in buffer.pieces
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def columns(self, buffer: Buffer, elements: Array) -> tuple[Array, Array]:
        """For some elements of a buffer, their sources and their columns in the streams."""
        sources, starts, lengths = np.array(buffer.pieces).T
        ends = np.cumsum(lengths)
        piece = np.searchsorted(ends, elements, side="right")
        return sources[piece], (starts[piece] + elements - (ends - lengths)[piece]) % self.streams.period


def adjoint(
    plans: Sequence[Plan], rank: int, losses: Sequence[int], inputs: Streams, upstream: Streams
) -> list[tuple[Array, Array]]:
    """The gradient of each of a rank's inputs, summed over the `losses` of some ranks.

    It is the routing table read backwards. Each comes with the sum of its terms' magnitudes, which bounds
    its rounding error.
    """
    dtype, parts = inputs.dtype, inputs.dtype.parts
    slope = _slope(inputs, rank)
    gradients = widened(upstream.bits, dtype)
    terms: dict[int, list[Array]] = {}
    for loss in losses:
        position = 0
        for source, start, length in (piece for buffer in plans[loss].outputs for piece in buffer.pieces):
            if source in (rank, REDUCED):
                term = cycle(gradients[loss], position * parts, length * parts)
                terms.setdefault(start, []).append(term * cycle(slope, start * parts, length * parts))
            position += length
    result = []
    for buffer in plans[rank].inputs:
        stacks = [
            np.array(terms.get(start, [np.zeros(length * parts)])) for _, start, length in buffer.pieces
        ]
        total = np.concatenate([stack.sum(axis=0) for stack in stacks])
        result.append((total, np.concatenate([abs(stack).sum(axis=0) for stack in stacks])))
    return result


def _slope(inputs: Streams, rank: int) -> Array:
    """For one period, the derivative of a result by this rank's element."""
    numbers = widened(inputs.bits, inputs.dtype)
    if inputs.operator == "product":
        return np.asarray(np.delete(numbers, rank, axis=0).prod(axis=0))
    if inputs.operator in ("min", "max"):
        return np.asarray(numbers[rank] == _FOLDS[inputs.operator].reduce(numbers), numbers.dtype)
    return np.full(numbers.shape[1], _scale(inputs.operator, len(numbers), numbers.dtype), numbers.dtype)
