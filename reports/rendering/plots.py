"""Where the lines and ticks of a soak's plots go. `soak.html` draws them as SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean

from reports.analysis.soaks import bandwidth, by_call, latency, size, span
from reports.records import SoakRecord, SoakSeries

WIDTH, HEIGHT = 440, 260
#: The frame within them.
LEFT, RIGHT, TOP, BOTTOM = 70, 416, 10, 236
_MAX_LINES = 24
_MAX_TICKS = 6
#: Figures beyond this are no measurements.
_RANGE = 1e-15, 1e21

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    name: str
    #: A call has the same number, and so the same colour and dashes, in every plot.
    number: int
    #: Each with its place and its figures in words.
    points: list[tuple[float, float, str]]


@dataclass(frozen=True)
class Plot:
    title: str
    about: str
    lines: list[Line]
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]


@dataclass(frozen=True)
class _Scale:
    words: Callable[[float], str]
    #: Of the logarithm; 0 for a linear scale from zero.
    base: int

    def fitted(
        self, values: list[float], start: int, end: int
    ) -> tuple[Callable[[float], float], list[float]]:
        """What gives a value its place between `start` and `end`, and the values that get a tick."""
        if self.base:
            low, high = (math.log(each, self.base) for each in (min(values), max(values)))
            first: float = math.floor(low + 1e-9)
            last: float = max(math.ceil(high - 1e-9), first + 1)
            step = math.ceil((last - first + 1) / (_MAX_TICKS + 1))
            ticks = [float(self.base) ** power for power in range(int(first), int(last) + 1, step)]
        else:
            unit = next(each for each in (3600, 60, 1) if max(values) >= 2 * each or each == 1)
            decade = unit * 10 ** math.floor(math.log10(max(values) / unit / _MAX_TICKS))
            gap = next(
                decade * each for each in (1, 2, 5, 10, 20) if decade * each * _MAX_TICKS >= max(values)
            )
            ticks = [gap * number for number in range(math.ceil(max(values) / gap) + 1)]
            first, last = 0, ticks[-1]

        def place(value: float) -> float:
            share = ((math.log(value, self.base) if self.base else value) - first) / (last - first)
            return round(start + share * (end - start), 1)

        return place, ticks


def soak_plots(world: SoakRecord) -> list[Plot]:
    calls = dict(list(by_call(world).items())[:_MAX_LINES])
    timed = {name: [each for each in series if each.median > 0] for name, series in calls.items()}
    time = _Scale(span, 0)
    plots = (
        _plot(
            "Bus bandwidth against size",
            "At the median latency, on logarithmic scales.",
            {name: [(each.bytes, each.bus_bandwidth) for each in own] for name, own in timed.items()},
            _Scale(size, 2),
            _Scale(bandwidth, 10),
        ),
        _plot(
            "Latency over time, at the smallest size",
            "The mean in each part of the soak, on a logarithmic scale.",
            {name: [point[:2] for s in own[:1] for point in s.over_time] for name, own in timed.items()},
            time,
            _Scale(latency, 10),
        ),
        _plot(
            "Latency over time, at all sizes",
            "The mean, as a multiple of each size's median. Look for a step or a drift.",
            {name: _relative(own) for name, own in timed.items()},
            time,
            _Scale(lambda ratio: f"{ratio:.4g}\N{MULTIPLICATION SIGN}", 2),
        ),
    )
    return [plot for plot in plots if plot]


def _relative(series: list[SoakSeries]) -> list[Point]:
    parts = defaultdict(list)
    for each in series:
        for at, mean, _ in each.over_time:
            parts[at].append(min(max(mean / each.median, 0), _RANGE[1]))
    return [(at, fmean(ratios)) for at, ratios in sorted(parts.items())]


def _plot(title: str, about: str, data: Mapping[str, list[Point]], x: _Scale, y: _Scale) -> Plot | None:
    kept = {
        name: [point for point in points if all(_RANGE[0] < value < _RANGE[1] for value in point)]
        for name, points in data.items()
    }
    if not (every := [point for points in kept.values() for point in points]):
        return None
    across, x_ticks = x.fitted([point[0] for point in every], LEFT, RIGHT)
    up, y_ticks = y.fitted([point[1] for point in every], BOTTOM, TOP)
    lines = [
        Line(name, number, [(across(a), up(b), f"{x.words(a)}: {y.words(b)}") for a, b in points])
        for number, (name, points) in enumerate(kept.items())
        if points
    ]
    return Plot(
        title,
        about,
        lines,
        [(across(tick), x.words(tick)) for tick in x_ticks],
        [(up(tick), y.words(tick)) for tick in y_ticks],
    )
