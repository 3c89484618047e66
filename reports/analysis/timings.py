"""How long backends took to notice a fault and to recover from it, laid out on a logarithmic axis."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reports.reading.columns import Column

_SHORTEST, _LONGEST = 1e-3, 1e5


@dataclass(frozen=True)
class Spread:
    fault: str
    column: str
    count: int
    #: Minimum, lower quartile, median, upper quartile and maximum.
    seconds: list[float]


@dataclass(frozen=True)
class Plot:
    rows: list[Spread]
    #: The powers of ten at the two ends of the axis.
    low: int
    high: int

    @property
    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]

    def percent(self, seconds: float) -> float:
        return round(100 * (_power(seconds) - self.low) / (self.high - self.low), 2)


def plot(columns: Sequence[Column], measure: str) -> Plot | None:
    """The spread of `measure`, a field of the case records, by kind of fault and then by column."""
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for column in columns:
        for record in column.cases.values():
            if (seconds := getattr(record, measure)) is not None:
                samples[record.axes.get("fault", ""), column.title].append(min(max(seconds, 0), _LONGEST))
    if not samples:
        return None
    rows = [
        Spread(fault, title, len(values), np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist())
        for (fault, title), values in sorted(samples.items(), key=lambda item: item[0][0])
    ]
    low = math.floor(min(_power(row.seconds[0]) for row in rows))
    return Plot(rows, low, max(low + 1, math.ceil(max(_power(row.seconds[-1]) for row in rows))))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{float(f'{seconds:.3g}'):g} s"


def _power(seconds: float) -> float:
    return math.log10(max(seconds, _SHORTEST))
