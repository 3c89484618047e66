"""What a set of failing cases shares and the passing ones lack.

A condition is kept only if it explains more than it costs to state (minimum description length).
Without that test, any handful of failures would seem to be caused by the dtypes they happen to have.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from reports.analysis.axes import NON_CONTIGUOUS

#: Positions in a `Space`.
Rows = NDArray[np.intp]
#: For each restricted axis, which of its values are allowed.
Conditions = dict[str, NDArray[np.bool_]]

# In nats. Weak evidence is enough for conditions under which most cases fail. It takes strong evidence to
# blame them for occasional failures, or to call one group of failures two faults.
_WEAK = 0.5
_STRONG = 5.0
_MAX_SPLITS = 8
_MAX_CONDITIONS = 3
_MAX_VALUES = 7
# A condition goes unsaid if it rules out fewer passes than this for each failure.
_NEGLIGIBLE = 0.3


@dataclass(frozen=True)
class Space:
    """Cases as points: for each axis its values, and each case's index into them."""

    values: dict[str, list[str]]
    codes: dict[str, NDArray[np.intp]]
    #: The same, with the values of all axes numbered in one sequence, so that one pass counts them all.
    points: NDArray[np.int32]
    #: Where each axis starts in that sequence, and where the last one ends.
    bounds: list[int]

    def count_all(self, rows: Rows) -> NDArray[np.intp]:
        return np.bincount(self.points[rows].ravel(), minlength=self.bounds[-1])

    def count(self, axis: str, rows: Rows) -> NDArray[np.intp]:
        return np.bincount(self.codes[axis][rows], minlength=len(self.values[axis]))

    def named(self, axis: str, which: NDArray[np.bool_]) -> list[str]:
        return [self.values[axis][index] for index in np.flatnonzero(which)]

    def within(self, conditions: Conditions, rows: Rows) -> Rows:
        for axis, allowed in conditions.items():
            rows = rows[allowed[self.codes[axis][rows]]]
        return rows


def space_of(axes: pd.DataFrame) -> Space:
    """The space of an `axes_frame`, without the collective, which findings name apart."""
    names = [name for name in axes.columns if name != "op"]
    values = {name: list(axes[name].cat.categories) for name in names}
    codes = {name: np.asarray(axes[name].cat.codes, dtype=np.intp) for name in names}
    bounds = [0, *accumulate(map(len, values.values()))]
    points = np.column_stack(list(codes.values())) + bounds[:-1]
    return Space(values, codes, points.astype(np.int32), bounds)


def shared(space: Space, failing: Rows, passing: Rows, without: Collection[str] = ()) -> Conditions:
    """A few conditions that every failing case meets, and that rule out many passing ones."""
    conditions = _conditions(space, failing, passing, _WEAK, without)
    if not conditions or len(space.within(conditions, passing)) <= len(failing):
        return conditions
    return _conditions(space, failing, passing, _STRONG, without)


def _conditions(
    space: Space, failing: Rows, passing: Rows, evidence: float, without: Collection[str]
) -> Conditions:
    seen = space.count_all(failing) > 0
    allowed_on = {axis: seen[a:b] for axis, (a, b) in zip(space.codes, pairwise(space.bounds), strict=True)}
    conditions: Conditions = {}
    left = passing
    while len(left):
        passes = space.count_all(left)
        by_axis = np.add.reduceat([passes * seen, seen | (passes > 0), seen], space.bounds[:-1], axis=1)
        scores = {
            axis: _fit(len(failing), kept) - _fit(len(failing), len(left)) - _cost(present, chosen)
            for axis, (kept, present, chosen) in zip(space.codes, by_axis.T.tolist(), strict=True)
            if kept < len(left) and axis not in without
        }
        if max(scores.values(), default=-math.inf) < evidence:
            break
        best = max(scores, key=scores.__getitem__)
        conditions[best] = allowed_on[best]
        left = space.within({best: allowed_on[best]}, left)
    # An early choice can be a mere correlate of the later ones.
    for axis in list(conditions):
        others = {name: allowed for name, allowed in conditions.items() if name != axis}
        if len(space.within(others, passing)) == len(left):
            conditions = others
    return conditions


def essential(space: Space, conditions: Conditions, failing: Rows, passing: Rows) -> Conditions:
    """The few of `conditions` that are worth a reader's time."""
    conditions = {
        axis: kept
        for axis, kept in conditions.items()
        if min(kept.sum(), (~kept & (space.count(axis, passing) > 0)).sum()) <= _MAX_VALUES
    }
    allowed = len(space.within(conditions, passing)) + _NEGLIGIBLE * len(failing)
    while len(conditions) > 1:
        fewer = [{name: kept for name, kept in conditions.items() if name != axis} for axis in conditions]
        best = min(fewer, key=lambda each: len(space.within(each, passing)))
        if len(conditions) <= _MAX_CONDITIONS and len(space.within(best, passing)) > allowed:
            break
        conditions = best
    return conditions


def separate(space: Space, failing: Rows, passing: Rows) -> list[Rows]:
    """Split `failing` where it takes more than one set of conditions to tell it from `passing`."""
    parts: list[Rows] = []
    while len(failing):
        parts.append(_densest(space, failing, passing) if len(parts) < _MAX_SPLITS else failing)
        failing = np.setdiff1d(failing, parts[-1])
    return parts


def strided_axis(space: Space, conditions: Conditions) -> str | None:
    """The axis, if any, on which `conditions` allow only layouts that are not contiguous."""
    for axis in ("layout", "upstream"):
        if axis in conditions and NON_CONTIGUOUS.issuperset(space.named(axis, conditions[axis])):
            return axis
    return None


def _densest(space: Space, failing: Rows, passing: Rows) -> Rows:
    """Narrow down to the failures of one region that cannot be cut any further."""
    while True:
        passing = space.within(shared(space, failing, passing), passing)
        score, cut = max((_cut(space, axis, failing, passing) for axis in space.codes), key=lambda x: x[0])
        if score < _STRONG:
            return failing
        failing, passing = space.within(cut, failing), space.within(cut, passing)


def _cut(space: Space, axis: str, failing: Rows, passing: Rows) -> tuple[float, Conditions]:
    """The values of `axis` that best set some, but not all, of the failures apart."""
    fails, passes = space.count(axis, failing), space.count(axis, passing)
    present = int(np.count_nonzero(fails + passes))
    order = np.argsort(-fails / np.maximum(fails + passes, 1), kind="stable")[: np.count_nonzero(fails) - 1]
    best, taken = -math.inf, 0
    running = zip(fails[order].cumsum().tolist(), passes[order].cumsum().tolist(), strict=True)
    for size, (failed, passed) in enumerate(running, 1):
        fit = _fit(failed, passed) + _fit(len(failing) - failed, len(passing) - passed)
        score = fit - _fit(len(failing), len(passing)) - _cost(present, size)
        if score > best:
            best, taken = score, size
    return best, {axis: np.isin(np.arange(len(fails)), order[:taken])}


def _fit(failed: int, passed: int) -> float:
    """The log-likelihood of a region in which every case is as likely to fail as any other."""
    return sum(count * math.log(count / (failed + passed)) for count in (failed, passed) if count)


def _cost(values: int, chosen: int) -> float:
    """What it takes to say which `chosen` of `values` values are meant."""
    return math.lgamma(values + 1) - math.lgamma(chosen + 1) - math.lgamma(values - chosen + 1)
