"""How far a reduction may be from the reference: a derived rounding bound, and what is only an advisory."""

import numpy as np

from conformance.data.elements import Array, decode
from conformance.data.reference import ideal, widened
from conformance.data.streams import Streams
from conformance.spec.dtypes import BITWISE, PREMUL_FACTOR, DType


def rounding_bound(magnitude: Array, roundings: int, dtype: DType) -> Array:
    """The most that so many roundings to nearest can add up to, in any order, on terms of this total size."""
    if not roundings:
        return np.zeros_like(magnitude)
    # The last factor covers the reference's own, far smaller, error.
    relative = np.expm1(roundings * np.log1p(2.0**-dtype.precision)) * (1 + 2**-8)
    return np.asarray(magnitude * relative + roundings * 2.0 ** (dtype.min_exponent - dtype.precision + 1))


def grade(streams: Streams, columns: Array, expected: Array, actual: Array) -> tuple[Array, set[str]]:
    """Of reduced elements whose bits differ from the reference: which are wrong, and the advisories met."""
    dtype = streams.dtype
    if dtype.kind == "bool" or streams.operator in BITWISE:
        return np.ones(len(actual), bool), set()
    if dtype.kind == "float":
        columns = (columns[:, None] * dtype.parts + np.arange(dtype.parts)).reshape(-1)
        wrong, excuses = _floats(streams, columns, widened(actual, dtype))
    else:
        wrong, excuses = np.ones(len(actual), bool), _integers(streams, columns, expected, actual)
    advisories = set()
    for clause, excused in excuses.items():
        if (wrong & excused).any():
            advisories.add(clause)
            wrong &= ~excused
    return np.asarray(wrong.reshape(-1, dtype.parts).any(axis=1)), advisories


def gradient_bound(magnitude: Array, ranks: int, dtype: DType) -> Array:
    """A sum over the ranks and a product over them, each with a division."""
    return rounding_bound(magnitude, 2 * ranks + 2, dtype)


def reduction_bound(streams: Streams) -> Array:
    """For one period of a reduction of floats: how far from the ideal result each number may be."""
    dtype, operator, ranks = streams.dtype, streams.operator, len(streams.bits)
    numbers, result = abs(widened(streams.bits, dtype)), ideal(streams.bits, dtype, operator)
    roundings = 0
    if operator == "avg" and ranks > 1:
        # The additions, a rounded 1/size, and the multiplication by it.
        roundings = ranks + 1
    elif streams.values == "random" and operator in ("sum", "premul", "product"):
        roundings = ranks - 1
    scale = {"avg": 1 / ranks, "premul": PREMUL_FACTOR}.get(operator, 1)
    magnitude = abs(result) if operator == "product" else numbers.sum(axis=0) * scale
    bound = np.where(np.isfinite(result), rounding_bound(magnitude, roundings, dtype), 0)
    if operator == "premul" and streams.values != "exact":
        # Scaling is exact, unless it makes a number denormal.
        tiny = 2.0**dtype.min_exponent
        bound = bound + ranks * tiny * 2.0 ** (1 - dtype.precision) * (numbers < tiny / scale).any(axis=0)
    return np.asarray(bound)


def _floats(streams: Streams, columns: Array, actual: Array) -> tuple[Array, dict[str, Array]]:
    dtype, operator, ranks = streams.dtype, streams.operator, len(streams.bits)
    numbers, result = widened(streams.bits, dtype), ideal(streams.bits, dtype, operator)
    total, tiny = abs(numbers).sum(axis=0), 2.0**dtype.min_exponent
    expected, bound = result[columns], reduction_bound(streams)[columns]
    error = abs(actual - expected)
    right = (actual == expected) | (error <= bound) | (np.isnan(actual) & np.isnan(expected))

    shrink = {"avg": ranks, "premul": 4}.get(operator, 1)
    underflows = ((abs(numbers) < tiny * shrink) & (numbers != 0)).any(axis=0) | (abs(result) < tiny)
    underflows &= streams.values != "exact" or operator == "avg"
    # Where a whole column is tiny, flushing gives 0; elsewhere it loses at most one tiny term for each rank.
    flushed = actual == 0 if streams.values in ("denormals", "extremes") else error <= bound + ranks * tiny
    excuses = {"values.denormals": underflows[columns] & flushed}
    if operator in ("min", "max") and streams.values in ("nan", "signed_nan"):
        excuses["values.nan_minmax"] = np.isnan(expected) & (actual == numbers[:, columns]).any(axis=0)
    if operator == "avg":
        # A type without infinities overflows to NaN, or saturates.
        overflowed = ~np.isfinite(actual) | (not dtype.has_infinity)
        excuses["values.half_average"] = (np.isfinite(total) & (total > dtype.largest))[columns] & overflowed
    return ~right, excuses


def overflows(streams: Streams) -> Array:
    """For one period of a reduction of integers: where it may overflow, in some order."""
    numbers, limits = decode(streams.bits, streams.dtype).astype(object), np.iinfo(streams.dtype.name)
    if streams.operator == "product":
        return np.asarray(np.maximum(abs(numbers), 1).prod(axis=0) > limits.max, bool)
    rises, falls = np.maximum(numbers, 0).sum(axis=0), np.minimum(numbers, 0).sum(axis=0)
    return np.asarray((rises > limits.max) | (falls < limits.min), bool)


def _integers(streams: Streams, columns: Array, expected: Array, actual: Array) -> dict[str, Array]:
    if streams.values in ("exact", "zeros") or streams.operator in ("min", "max"):
        return {}
    numbers = decode(streams.bits, streams.dtype).astype(object)
    excuses = {}
    if streams.values == "random":
        excuses["values.integer_overflow"] = overflows(streams)[columns]
    if streams.operator == "avg":
        got, wanted = (decode(bits, streams.dtype).astype(object) for bits in (actual, expected))
        # Each rank may round its own share.
        excuses["values.integer_average"] = (abs(got - wanted) < len(numbers)).astype(bool)
    return excuses
