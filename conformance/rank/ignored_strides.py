"""Whether a wrong result is exactly what a library gives if it ignores strides.

Such a library takes a tensor for dense memory: the caller's own (`raw`), or a `clone` of it, which has no gaps
but keeps the order of the dimensions. We know every rank's storage, guard cells included, so we can work out
the result of each way and compare it with the whole buffer. A different fault in the same call does not match.
"""

from collections.abc import Iterator
from functools import cache
from math import prod

import numpy as np
import torch

from conformance.data.elements import Array, identical
from conformance.data.reference import Reference, ideal, reduce_rows, widened
from conformance.data.tolerance import rounding_bound
from conformance.generate.calls import layout_of, plan_of
from conformance.rank.guarded_tensor import guard_cells, guard_salt
from conformance.spec.axes import Call
from conformance.spec.collectives.plan import REDUCED, Buffer, Piece, Shape
from conformance.spec.dtypes import BITWISE, DTYPES
from conformance.spec.layouts import Strides, place

_WAYS = ("raw", "clone", "logical")


def _cells(shape: Shape, strides: Shape, way: str) -> Array:
    """For each element in logical order, where the library takes it to be."""
    if way == "logical" or not shape:
        return np.arange(prod(shape))
    if way == "clone":
        strides = torch.empty_like(torch.empty_strided(shape, strides, device="meta")).stride()
    cells = np.zeros((), np.int64)
    for length, stride in zip(shape, strides, strict=True):
        cells = cells[..., None] + np.arange(length) * stride
    return cells.reshape(-1)


def _as_dense(content: Array, cells: Array, guards: Array) -> Array:
    dense, inside = guards.copy(), cells < len(content)
    dense[cells[inside]] = content[inside]
    return dense


class IgnoredStrides:
    def __init__(self, call: Call, members: tuple[int, ...], rank: int, reference: Reference) -> None:
        self.call, self.members, self.rank, self.reference = call, members, rank, reference
        self.dtype, self.size = reference.streams.dtype, len(members)
        self.plans = [plan_of(call, each, self.size) for each in range(self.size)]
        self._read = cache(self._read_input)

    def explains(self, buffer: Buffer, strides: Shape, before: Array | None, actual: Array) -> bool:
        before = np.zeros_like(actual) if before is None else before
        if self.dtype.kind == "bool":
            # A sum of bools as bytes would be just as wrong without strides.
            right = np.hstack([self._terms(piece, "logical") for piece in buffer.pieces])
            if self._matches(right, np.arange(len(actual)), before, actual):
                return False
        return any(self._matches(*guess, actual) for guess in self._guesses(buffer, strides, before))

    def _guesses(self, buffer: Buffer, strides: Shape, before: Array) -> Iterator[tuple[Array, Array, Array]]:
        """The terms that the library reduced or moved; the column of them that each element of the buffer
        got; and what an element holds if its column is beyond the last."""
        for reading in _WAYS:
            terms = np.hstack([self._terms(piece, reading) for piece in buffer.pieces])
            for writing in _WAYS:
                yield terms, _cells(buffer.shape, strides, writing), before
        (piece, *others), plan = buffer.pieces, self.plans[self.rank]
        if others or piece.source != REDUCED or not self.call.collective.per_rank:
            return
        # A reduce_scatter that is made of allreduces: on a clone of the whole input, or in the output itself.
        index, start = self._find(self.rank, piece)
        whole = np.stack([self._read(rank, index, "clone") for rank in range(self.size)])
        cells = _cells(plan.inputs[index].shape, self._strides(self.rank, index).strides, "clone")
        yield whole, cells[start : start + piece.length], before
        own, cells = self._terms(piece, "logical")[self.rank], _cells(buffer.shape, strides, "raw")
        salt = guard_salt(self.members[self.rank], len(plan.inputs) + plan.outputs.index(buffer))
        offset = place(layout_of(self.call, "outputs", self.rank, self.size), buffer.shape).offset
        terms = self._terms(piece, "clone")
        terms[self.rank] = _as_dense(own, cells, guard_cells(self.dtype, salt, offset, len(own)))
        yield terms, cells, own

    def _strides(self, rank: int, index: int) -> Strides:
        return place(layout_of(self.call, "inputs", rank, self.size), self.plans[rank].inputs[index].shape)

    def _find(self, rank: int, piece: Piece) -> tuple[int, int]:
        """Which of a rank's inputs has this piece of its stream, and where in it."""
        for index, buffer in enumerate(self.plans[rank].inputs):
            position = 0
            for each in buffer.pieces:
                if each[1:] == piece[1:]:
                    return index, position
                position += each.length
        raise LookupError(piece)

    def _read_input(self, rank: int, index: int, way: str) -> Array:
        buffer, (strides, offset) = self.plans[rank].inputs[index], self._strides(rank, index)
        content = self.reference.content(buffer)
        guards = guard_cells(self.dtype, guard_salt(self.members[rank], index), offset, len(content))
        return _as_dense(content, _cells(buffer.shape, strides, way), guards)

    def _terms(self, piece: Piece, way: str) -> Array:
        """A row for each rank that the piece comes from."""
        rows = []
        for rank in range(len(self.reference.terms.bits)) if piece.source == REDUCED else [piece.source]:
            index, start = self._find(rank, piece)
            rows.append(self._read(rank, index, way)[start : start + piece.length])
        return np.stack(rows)

    def _matches(self, terms: Array, columns: Array, rest: Array, actual: Array) -> bool:
        written, operator = columns < terms.shape[1], self.reference.streams.operator
        # A sample first, since most guesses are wrong.
        for step in (len(actual) // 64 + 1, 1):
            chosen = np.flatnonzero(written)[::step]
            if not self._is_result(np.ascontiguousarray(terms[:, columns[chosen]]), operator, actual[chosen]):
                return False
        rest, actual = rest[~written], actual[~written]
        # The division of an average may be a step of its own, which does follow the strides.
        alone = np.vstack([rest, *[np.zeros_like(rest)] * (len(terms) - 1)])
        return identical(rest, actual) or (operator == "avg" and self._is_result(alone, operator, actual))

    def _is_result(self, terms: Array, operator: str, actual: Array) -> bool:
        dtype = self.dtype
        if identical(reduce_rows(terms, dtype, operator) if operator else terms[0], actual):
            return True
        if operator and dtype.kind == "bool":
            # Guard cells are no valid bools, so it matters that libraries reduce bools as bytes.
            return identical(reduce_rows(terms, DTYPES["uint8"], operator), actual)
        if dtype.kind != "float" or operator in ("", *BITWISE):
            return False
        numbers, result, tiny = (
            abs(widened(terms, dtype)),
            ideal(terms, dtype, operator),
            2.0**dtype.min_exponent,
        )
        # Guard cells are arbitrary numbers. Where they overflow or underflow, the order decides the result.
        if operator == "product":
            magnitude = abs(result)
            sure = (np.maximum(numbers, 1).prod(axis=0) <= dtype.largest) & (
                np.minimum(numbers, 1).prod(axis=0) >= tiny
            )
        else:
            magnitude = numbers.sum(axis=0)
            sure = magnitude <= dtype.largest
        error = abs(widened(actual, dtype) - result)
        return bool((~sure | (error <= rounding_bound(magnitude, 2 * len(terms), dtype))).all())
