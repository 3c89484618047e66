"""Input values, crafted so that a reduction has one right answer in whatever order it is done.

Every function makes a matrix with a row for each rank and a column for each element.
"""

from functools import cached_property
from math import ceil, floor, log2

import numpy as np

from conformance.data.elements import Array
from conformance.spec.dtypes import BITWISE, DType

_ADDITIVE = ("sum", "avg", "premul")


_ONE = np.uint64(1)


def _remainder(numbers: Array, count: int) -> Array:
    """NumPy divides by a constant several times as fast as it takes a remainder."""
    divisor = np.uint64(count)
    return np.asarray(
        numbers - numbers // divisor * divisor if count & (count - 1) else numbers & (divisor - _ONE)
    )


class RandomMatrix:
    """Random matrices. Only raw PCG64 output is used, which NumPy keeps the same in every release."""

    def __init__(self, key: tuple[int, ...], ranks: int, columns: int) -> None:
        self._bits = np.random.PCG64(list(key))
        self.ranks, self.columns = ranks, columns
        #: Each column's leading rank.
        self.leaders = self.column(ranks)

    @cached_property
    def turn(self) -> Array:
        """How many places after the column's leading rank each rank comes."""
        places = np.arange(self.ranks)[:, None] - self.leaders
        return np.asarray(places + self.ranks * (places < 0))

    def raw(self) -> Array:
        return np.asarray(self._bits.random_raw((self.ranks, self.columns)))

    def each(self, count: int) -> Array:
        """A number below `count` for every rank and column."""
        return _remainder(self.raw() >> _ONE, count).view(np.int64)

    def column(self, count: int) -> Array:
        """A number below `count` for every column."""
        return _remainder(np.asarray(self._bits.random_raw(self.columns) >> _ONE), count).view(np.int64)

    def signs(self) -> Array:
        return np.asarray(1 - 2 * self.each(2))

    def pick(self, *options: float) -> Array:
        return np.array(options)[self.each(len(options))]


def make_values(rng: RandomMatrix, dtype: DType, operator: str, values: str) -> Array:
    """Numbers that the dtype holds exactly. `values` may also be `small`, for gradients."""
    if dtype.kind == "opaque":
        return rng.each(256)
    if dtype.kind == "bool":
        return _sparse_bits(rng, operator) & np.uint64(1)
    if values == "whole":
        most = max(1, min((2**dtype.precision - 1) // rng.ranks**3, 2**16))
        return np.asarray((1 + rng.each(most)) * rng.signs(), np.float64)
    if values == "small":
        return _small(rng, dtype, operator)
    return (_floats if dtype.kind == "float" else _integers)(rng, dtype, operator, values)


def _sparse_bits(rng: RandomMatrix, operator: str) -> Array:
    """With even odds, the AND of many ranks would always be 0 and their OR always 1."""
    bits = rng.raw()
    if operator in ("", "bxor"):
        return bits
    for _ in range(ceil(log2(rng.ranks)) - 1):
        bits &= rng.raw()
    return ~bits if operator in ("band", "product", "min") else bits


def _terms(rng: RandomMatrix, precision: int) -> Array:
    """Magnitudes whose sum in each column is below 2**precision. None is 0 unless there is no room."""
    total = 2**precision - 1
    if total < 1:
        return np.zeros(rng.turn.shape, np.uint64)
    raw = rng.raw()
    # Shrinking the others in half of the columns leaves the leading rank room to use every bit.
    shrink = np.maximum(rng.column(2 * precision) - precision, 0).astype(np.uint64)
    others = (_remainder(raw, max(1, total // rng.ranks)) >> shrink) + np.uint64(1)
    others *= (rng.turn > 0) & (rng.turn <= min(total // 2, rng.ranks))
    leads = rng.leaders, np.arange(rng.columns)
    others[leads] = raw[leads] % (np.uint64(total) - others.sum(axis=0, dtype=np.uint64)) + _ONE
    return np.asarray(others)


def _integers(rng: RandomMatrix, dtype: DType, operator: str, values: str) -> Array:
    kind = np.dtype(dtype.name)
    limits = np.iinfo(kind)
    sign = rng.signs().astype(kind) if dtype.kind == "int" else kind.type(1)
    if values == "extremes":
        edges = np.array([limits.min, limits.max, limits.min + 1, limits.max - 1, limits.max // 2 + 1], kind)
        extreme = edges[rng.each(len(edges))]
        if operator in (*_ADDITIVE, "product"):
            return np.where(rng.turn == 0, extreme, kind.type(operator == "product"))
        return extreme
    if values == "random":
        shift = rng.column(2) * (dtype.precision * 3 // 4)
        return np.asarray(rng.raw().astype(kind) >> shift.astype(kind))
    if operator == "sum":
        numbers = _terms(rng, dtype.precision).astype(kind) * sign
    elif operator == "avg":
        # Multiples of the size, so that dividing before or after the sum gives the same.
        terms = _terms(rng, dtype.precision - ceil(log2(rng.ranks))) * np.uint64(rng.ranks)
        numbers = terms.astype(kind) * sign
    elif operator == "product":
        factors = min(rng.ranks - 1, dtype.precision // 3)
        lead = rng.raw() % np.uint64(limits.max // 3**factors) + np.uint64(1)
        others = np.where(rng.turn <= factors, 2 + rng.each(2), 1).astype(np.uint64)
        numbers = np.where(rng.turn == 0, lead, others).astype(kind) * sign
    else:
        numbers = (_sparse_bits(rng, operator) if operator in BITWISE else rng.raw()).astype(kind)
        if operator in ("min", "max"):
            # In every other column the ranks differ only in their low bits, which a cast would lose.
            close = (numbers[0] & ~kind.type(15)) | (numbers & kind.type(15))
            numbers = np.where(rng.column(2) == 0, close, numbers)
    return np.asarray(numbers * rng.each(2).astype(kind) if values == "zeros" else numbers)


def _exponents(rng: RandomMatrix, dtype: DType, margin: int) -> Array:
    """For each column, a power of two to scale significands by, `margin` away from the ends of the range.

    Most columns stay near 1, so that messages are easy to read.
    """
    high = floor(log2(dtype.largest) - log2(2**dtype.precision - 1) + 1e-9) - margin
    low = min(dtype.min_exponent + margin, high)
    anywhere = low + rng.column(high - low + 1)
    near = rng.column(8) - dtype.precision + 4
    return np.where(rng.column(3) == 0, anywhere, np.minimum(np.maximum(near, low), high))


def _significands(rng: RandomMatrix, dtype: DType) -> Array:
    half = 2 ** (dtype.precision - 1)
    return np.asarray((half + rng.each(half)) * rng.signs(), np.float64)


def _floats(rng: RandomMatrix, dtype: DType, operator: str, values: str) -> Array:
    if values == "extremes":
        return _extreme_floats(rng, dtype, operator)
    if values == "denormals":
        unit = 2.0 ** (dtype.min_exponent - dtype.precision + 1) * (4 if operator == "premul" else 1)
        tiny = _terms(rng, dtype.precision - 1) * unit
        return np.asarray(
            (np.where(rng.turn == 0, tiny, 1.0) if operator == "product" else tiny) * rng.signs()
        )
    numbers = _normal_floats(rng, dtype, operator, exact=values != "random")
    if values == "zeros":
        return np.where(rng.each(2) == 0, rng.pick(0.0, -0.0), numbers)
    if values in ("inf", "nan", "signed_nan"):
        special = rng.pick(np.inf, -np.inf) if values == "inf" else np.nan
        return np.where(rng.each(rng.ranks + 1) == 0, special, numbers)
    return numbers


def _normal_floats(rng: RandomMatrix, dtype: DType, operator: str, exact: bool) -> Array:
    if operator == "product":
        return _factors(rng, dtype, exact)
    if operator in _ADDITIVE:
        headroom = ceil(log2(rng.ranks)) + 2
        if exact:
            margin = {"sum": 0, "premul": 2, "avg": min(headroom, -dtype.min_exponent // 2)}[operator]
            return np.ldexp(_terms(rng, dtype.precision) * 1.0 * rng.signs(), _exponents(rng, dtype, margin))
        significands = _significands(rng, dtype)
        return np.asarray(np.ldexp(significands, _exponents(rng, dtype, headroom) - rng.each(3)))
    numbers = _significands(rng, dtype)
    if operator in ("min", "max"):
        # In every other column the ranks differ only in their last bits, which a cast would lose.
        close = np.trunc(numbers[0] / 4) * 4 + np.sign(numbers[0]) * rng.each(4)
        numbers = np.where(rng.column(2) == 0, close, numbers)
    return np.ldexp(numbers, _exponents(rng, dtype, 0))


def _factors(rng: RandomMatrix, dtype: DType, exact: bool) -> Array:
    """One arbitrary factor, times a few near 1: powers of two if the product must be exact."""
    count = min(rng.ranks - 1, 7, -dtype.min_exponent // 2)
    lead = np.ldexp(_significands(rng, dtype), _exponents(rng, dtype, count + 1))
    if exact:
        near_one = rng.pick(2.0, -2.0, 0.5, -0.5)
    else:
        near_one = np.ldexp(_significands(rng, dtype), rng.each(2) - dtype.precision)
    others = np.where(rng.turn <= count, near_one, rng.signs())
    if not dtype.part:
        return np.where(rng.turn == 0, lead, others)
    # Both parts of a complex element have the same leading rank; the others are real or imaginary.
    leads = np.repeat(rng.turn[:, 0::2] == 0, 2, axis=1)
    kept = np.repeat(rng.each(2)[:, 0::2], 2, axis=1) == np.arange(rng.columns) % 2
    return np.where(leads, lead, np.repeat(others[:, 0::2], 2, axis=1) * kept)


def _extreme_floats(rng: RandomMatrix, dtype: DType, operator: str) -> Array:
    tiny = 2.0**dtype.min_exponent
    extreme = rng.pick(dtype.largest, tiny, 1 + 2.0 ** (1 - dtype.precision)) * rng.signs()
    if operator == "product":
        return np.where(rng.turn == 0, extreme, rng.signs())
    if operator not in _ADDITIVE:
        return np.asarray(extreme)
    alone = np.where(rng.turn == 0, extreme, 0.0)
    if operator != "avg":
        return alone
    # The average fits the dtype, although the sum does not.
    return np.where(rng.column(3) == 0, 2.0 ** floor(log2(dtype.largest) - 1e-9), alone)


def _small(rng: RandomMatrix, dtype: DType, operator: str) -> Array:
    if operator == "product":
        return np.where(rng.turn < 4, rng.pick(2.0, -2.0, 0.5, 3.0), rng.signs())
    if operator in ("min", "max"):
        # No ties for the winner, at which the gradient would not be defined.
        behind = np.minimum(rng.turn, 16) * (1 if operator == "min" else -1)
        return np.asarray(rng.column(16) - 8 + behind, np.float64)
    # Finer steps where the dtype has them, so that a backward through a narrower type shows.
    fraction = 2 ** max(0, dtype.precision - 12)
    return np.asarray((1 + rng.each(9 * fraction)) / fraction * rng.signs())
