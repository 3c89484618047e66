"""Summaries of latencies, whose size does not grow with their number."""

import math
from collections import Counter

#: A bucket is this much wider than the one before, which bounds the error of a quantile.
_GROWTH = math.log(1.01)
#: How many parts a soak is cut into, for latency over time.
PARTS = 60


class Latencies:
    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self.count, self.worst = 0, 0.0

    def add(self, seconds: float) -> None:
        self._buckets[round(math.log(max(seconds, 1e-7)) / _GROWTH)] += 1
        self.count, self.worst = self.count + 1, max(self.worst, seconds)

    def quantile(self, share: float) -> float:
        """0 if there are none."""
        left = max(1, math.ceil(share * self.count))
        for bucket in sorted(self._buckets):
            if (left := left - self._buckets[bucket]) <= 0:
                return min(math.exp(bucket * _GROWTH), self.worst)
        return 0.0


class OverTime:
    def __init__(self, seconds: float) -> None:
        self._length = seconds / PARTS
        #: For each part: the number of calls, and their total and worst latency.
        self._parts: dict[int, tuple[int, float, float]] = {}

    def add(self, at: float, latency: float) -> None:
        count, total, worst = self._parts.get(part := min(int(at / self._length), PARTS - 1), (0, 0.0, 0.0))
        self._parts[part] = count + 1, total + latency, max(worst, latency)

    def points(self) -> list[tuple[float, float, float]]:
        return [
            (round((part + 0.5) * self._length, 2), float(f"{total / count:.3g}"), float(f"{worst:.3g}"))
            for part, (count, total, worst) in sorted(self._parts.items())
        ]
