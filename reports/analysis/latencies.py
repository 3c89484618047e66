"""How the latencies of two soaks compare."""

from dataclasses import dataclass

from reports.analysis.soaks import latency, size
from reports.reading.columns import Column
from reports.records import SoakSeries
from reports.text import one_line, plural

#: By how many percent a median may grow.
MAX_SLOWDOWN = 25.0
#: With this many calls on both sides, two medians differ even if the old calls' slowest were slower still.
ENOUGH_CALLS = 100


@dataclass(frozen=True)
class Latencies:
    """A line for each series of note, the greatest change first."""

    slower: list[str]
    faster: list[str]
    #: Each with the reason.
    uncompared: list[str]
    compared: int

    @property
    def sections(self) -> list[tuple[str, bool, list[str]]]:
        """Each with its heading, and whether it fails the diff."""
        every = (
            ("Slower", True, self.slower),
            ("Faster", False, self.faster),
            ("Latencies not compared", False, self.uncompared),
        )
        return [each for each in every if each[2]]


def compare_latencies(old: Column | None, new: Column | None, max_slowdown: float) -> Latencies:
    before, after = _series(old), _series(new)
    factor = 1 + max_slowdown / 100
    slower, faster, unsettled, compared = [], [], [], 0
    for key in sorted(before.keys() & after.keys(), key=lambda key: before[key].median / after[key].median):
        was, now = before[key], after[key]
        ratio, enough = now.median / was.median, min(was.calls, now.calls) >= ENOUGH_CALLS
        line = (
            f"{_name(key, now)}: median {latency(was.median)} → {latency(now.median)} ({ratio - 1:+.0%}); "
            f"old p99 {latency(was.p99)}; {was.calls:,} and {plural(now.calls, 'call')}"
        )
        if ratio > factor and not (enough or now.median > was.p99):
            unsettled.append(f"{line}, too few to tell")
            continue
        compared += 1
        if ratio > factor:
            slower.append(line)
        elif ratio * factor < 1 and (enough or was.median > now.p99):
            faster.append(line)
    lone = [
        f"{_name(key, series)}: timed only in the {side} soak"
        for side, own, other in (("old", before, after), ("new", after, before))
        for key, series in own.items()
        if key not in other
    ]
    return Latencies(slower, faster[::-1], unsettled + lone, compared)


def _series(column: Column | None) -> dict[tuple[int, str], SoakSeries]:
    """Those of the latest soak that have a latency, by world size and case."""
    worlds = column.nights[-1].soaks if column else []
    return {(w.world_size, s.case): s for w in worlds for s in w.series if s.calls > 0 and s.median > 0}


def _name(key: tuple[int, str], series: SoakSeries) -> str:
    return f"{one_line(key[1])} ({size(series.bytes)})"
