"""Input values, crafted so that a reduction has one right answer in whatever order it is done.

Every function makes a matrix with a row for each rank and a column for each element.
"""

from math import ceil, floor, log2

import numpy as np

from conformance.data.elements import Array
from conformance.spec.dtypes import BITWISE, DType

_ADDITIVE = ("sum", "avg", "premul")


class Dice:
    """Random matrices. Only raw PCG64 output is used, which NumPy keeps the same in every release."""

    def __init__(self, key: tuple[int, ...], ranks: int, columns: int) -> None:
        self._bits = np.random.PCG64(list(key))
        self.ranks, self.columns = ranks, columns
        #: How many places after the column's leading rank each rank comes.
        self.turn: Array = (np.arange(ranks)[:, None] - self.column(ranks)) % ranks

    def raw(self) -> Array:
        return np.asarray(self._bits.random_raw((self.ranks, self.columns)))

    def each(self, count: int) -> Array:
        """A number below `count` for every rank and column."""
        return (self.raw() >> np.uint64(1)).view(np.int64) % count

    def column(self, count: int) -> Array:
        """A number below `count` for every column."""
        return np.asarray(self._bits.random_raw(self.columns) >> np.uint64(1)).view(np.int64) % count

    def signs(self) -> Array:
        return np.asarray(1 - 2 * self.each(2))

    def pick(self, *options: float) -> Array:
        return np.array(options)[self.each(len(options))]


def craft(dice: Dice, dtype: DType, operator: str, values: str) -> Array:
    """Numbers that the dtype holds exactly. `values` may also be `small`, for gradients."""
    if dtype.kind == "opaque":
        return dice.each(256)
    if dtype.kind == "bool":
        return _sparse_bits(dice, operator) & np.uint64(1)
    if values == "small":
        return _small(dice, dtype, operator)
    return (_floats if dtype.kind == "float" else _integers)(dice, dtype, operator, values)


def _sparse_bits(dice: Dice, operator: str) -> Array:
    """With even odds, the AND of many ranks would always be 0 and their OR always 1."""
    bits = dice.raw()
    if operator in ("", "bxor"):
        return bits
    for _ in range(ceil(log2(dice.ranks)) - 1):
        bits &= dice.raw()
    return ~bits if operator in ("band", "product", "min") else bits


def _terms(dice: Dice, precision: int) -> Array:
    """Magnitudes whose sum in each column is below 2**precision. None is 0 unless there is no room."""
    total = 2**precision - 1
    if total < 1:
        return np.zeros(dice.turn.shape, np.uint64)
    raw = dice.raw()
    # Shrinking the others in half of the columns leaves the leading rank room to use every bit.
    shrink = np.maximum(dice.column(2 * precision) - precision, 0).astype(np.uint64)
    others = (raw % np.uint64(max(1, total // dice.ranks)) >> shrink) + np.uint64(1)
    others *= (dice.turn > 0) & (dice.turn <= min(total // 2, dice.ranks))
    lead = raw % (np.uint64(total) - others.sum(axis=0, dtype=np.uint64)) + np.uint64(1)
    return np.asarray(np.where(dice.turn == 0, lead, others))


def _integers(dice: Dice, dtype: DType, operator: str, values: str) -> Array:
    kind = np.dtype(dtype.name)
    limits = np.iinfo(kind)
    sign = dice.signs().astype(kind) if dtype.kind == "int" else kind.type(1)
    if values == "extremes":
        edges = np.array([limits.min, limits.max, limits.min + 1, limits.max - 1, limits.max // 2 + 1], kind)
        extreme = edges[dice.each(len(edges))]
        if operator in (*_ADDITIVE, "product"):
            return np.where(dice.turn == 0, extreme, kind.type(operator == "product"))
        return extreme
    if values == "random":
        shift = dice.column(2) * (dtype.precision * 3 // 4)
        return np.asarray(dice.raw().astype(kind) >> shift.astype(kind))
    if operator == "sum":
        numbers = _terms(dice, dtype.precision).astype(kind) * sign
    elif operator == "avg":
        # Multiples of the size, so that dividing before or after the sum gives the same.
        terms = _terms(dice, dtype.precision - ceil(log2(dice.ranks))) * np.uint64(dice.ranks)
        numbers = terms.astype(kind) * sign
    elif operator == "product":
        factors = min(dice.ranks - 1, dtype.precision // 3)
        lead = dice.raw() % np.uint64(limits.max // 3**factors) + np.uint64(1)
        others = np.where(dice.turn <= factors, 2 + dice.each(2), 1).astype(np.uint64)
        numbers = np.where(dice.turn == 0, lead, others).astype(kind) * sign
    else:
        numbers = (_sparse_bits(dice, operator) if operator in BITWISE else dice.raw()).astype(kind)
        if operator in ("min", "max"):
            # In every other column the ranks differ only in their low bits, which a cast would lose.
            close = (numbers[0] & ~kind.type(15)) | (numbers & kind.type(15))
            numbers = np.where(dice.column(2) == 0, close, numbers)
    return np.asarray(numbers * dice.each(2).astype(kind) if values == "zeros" else numbers)


def _exponents(dice: Dice, dtype: DType, margin: int) -> Array:
    """For each column, a power of two to scale significands by, `margin` away from the ends of the range.

    Most columns stay near 1, so that messages are easy to read.
    """
    high = floor(log2(dtype.largest) - log2(2**dtype.precision - 1) + 1e-9) - margin
    low = min(dtype.min_exponent + margin, high)
    anywhere = low + dice.column(high - low + 1)
    near = dice.column(8) - dtype.precision + 4
    return np.where(dice.column(3) == 0, anywhere, np.minimum(np.maximum(near, low), high))


def _significands(dice: Dice, dtype: DType) -> Array:
    half = 2 ** (dtype.precision - 1)
    return np.asarray((half + dice.each(half)) * dice.signs(), np.float64)


def _floats(dice: Dice, dtype: DType, operator: str, values: str) -> Array:
    if values == "extremes":
        return _extreme_floats(dice, dtype, operator)
    if values == "denormals":
        unit = 2.0 ** (dtype.min_exponent - dtype.precision + 1) * (4 if operator == "premul" else 1)
        tiny = _terms(dice, dtype.precision - 1) * unit
        return np.asarray(
            (np.where(dice.turn == 0, tiny, 1.0) if operator == "product" else tiny) * dice.signs()
        )
    numbers = _normal_floats(dice, dtype, operator, exact=values != "random")
    if values == "zeros":
        return np.where(dice.each(2) == 0, dice.pick(0.0, -0.0), numbers)
    if values in ("inf", "nan"):
        special = dice.pick(np.inf, -np.inf) if values == "inf" else np.nan
        return np.where(dice.each(dice.ranks + 1) == 0, special, numbers)
    return numbers


def _normal_floats(dice: Dice, dtype: DType, operator: str, exact: bool) -> Array:
    if operator == "product":
        return _factors(dice, dtype, exact)
    if operator in _ADDITIVE:
        headroom = ceil(log2(dice.ranks)) + 2
        if exact:
            margin = {"sum": 0, "premul": 2, "avg": min(headroom, -dtype.min_exponent // 2)}[operator]
            return np.ldexp(
                _terms(dice, dtype.precision) * 1.0 * dice.signs(), _exponents(dice, dtype, margin)
            )
        significands = _significands(dice, dtype)
        return np.asarray(np.ldexp(significands, _exponents(dice, dtype, headroom) - dice.each(3)))
    numbers = _significands(dice, dtype)
    if operator in ("min", "max"):
        # In every other column the ranks differ only in their last bits, which a cast would lose.
        close = np.trunc(numbers[0] / 4) * 4 + np.sign(numbers[0]) * dice.each(4)
        numbers = np.where(dice.column(2) == 0, close, numbers)
    return np.ldexp(numbers, _exponents(dice, dtype, 0))


def _factors(dice: Dice, dtype: DType, exact: bool) -> Array:
    """One arbitrary factor, times a few near 1: powers of two if the product must be exact."""
    count = min(dice.ranks - 1, 7, -dtype.min_exponent // 2)
    lead = np.ldexp(_significands(dice, dtype), _exponents(dice, dtype, count + 1))
    if exact:
        near_one = dice.pick(2.0, -2.0, 0.5, -0.5)
    else:
        near_one = np.ldexp(_significands(dice, dtype), dice.each(2) - dtype.precision)
    others = np.where(dice.turn <= count, near_one, dice.signs())
    if not dtype.part:
        return np.where(dice.turn == 0, lead, others)
    # Both parts of a complex element have the same leading rank; the others are real or imaginary.
    leads = np.repeat(dice.turn[:, 0::2] == 0, 2, axis=1)
    kept = np.repeat(dice.each(2)[:, 0::2], 2, axis=1) == np.arange(dice.columns) % 2
    return np.where(leads, lead, np.repeat(others[:, 0::2], 2, axis=1) * kept)


def _extreme_floats(dice: Dice, dtype: DType, operator: str) -> Array:
    tiny = 2.0**dtype.min_exponent
    extreme = dice.pick(dtype.largest, tiny, 1 + 2.0 ** (1 - dtype.precision)) * dice.signs()
    if operator == "product":
        return np.where(dice.turn == 0, extreme, dice.signs())
    if operator not in _ADDITIVE:
        return np.asarray(extreme)
    alone = np.where(dice.turn == 0, extreme, 0.0)
    if operator != "avg":
        return alone
    # The average fits the dtype, although the sum does not.
    return np.where(dice.column(3) == 0, 2.0 ** floor(log2(dtype.largest) - 1e-9), alone)


def _small(dice: Dice, dtype: DType, operator: str) -> Array:
    if operator == "product":
        return np.where(dice.turn < 4, dice.pick(2.0, -2.0, 0.5, 3.0), dice.signs())
    if operator in ("min", "max"):
        # No ties for the winner, at which the gradient would not be defined.
        behind = np.minimum(dice.turn, 16) * (1 if operator == "min" else -1)
        return np.asarray(dice.column(16) - 8 + behind, np.float64)
    # Finer steps where the dtype has them, so that a backward through a narrower type shows.
    fraction = 2 ** max(0, dtype.precision - 12)
    return np.asarray((1 + dice.each(9 * fraction)) / fraction * dice.signs())
