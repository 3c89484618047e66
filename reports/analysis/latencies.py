"""How the latencies of two soaks compare."""

from dataclasses import dataclass

from reports.analysis.soaks import latency, size
from reports.analysis.vocabulary import word
from reports.reading.columns import Column
from reports.records import SoakSeries
from reports.text import one_line, plural

#: By how many percent a median may grow.
MAX_SLOWDOWN = 25.0
#: Calls run in rounds of up to 32, and one hiccup can slow a whole round.
_ENOUGH_CALLS = 64
#: Two like soaks of 8 parts each fall apart into a quick and a slow one by chance once in 12,870 times.
_ENOUGH_PARTS = 8


@dataclass(frozen=True)
class Latencies:
    """A line for each series of note, the greatest change first."""

    slower: list[str]
    faster: list[str]
    #: Grown by more than is allowed, but by no more than chance may explain.
    unsettled: list[str]
    #: Each with the reason.
    uncompared: list[str]
    compared: int
    #: The new soak's lines about ranks, hosts and links that the old one did not name.
    suspects: list[str]

    @property
    def worse(self) -> int:
        return len(self.slower) + len(self.suspects)

    @property
    def sections(self) -> list[tuple[str, bool, list[str]]]:
        """Each with its heading, and whether it fails the diff."""
        every = (
            ("New suspects", True, self.suspects),
            ("Slower", True, self.slower),
            ("Higher, but within the noise", False, self.unsettled),
            ("Faster", False, self.faster),
            ("Latencies not compared", False, self.uncompared),
        )
        return [each for each in every if each[2]]


def compare_latencies(old: Column | None, new: Column | None, max_slowdown: float) -> Latencies:
    before, after = _series(old), _series(new)
    factor = 1 + max_slowdown / 100
    slower: list[str] = []
    faster: list[str] = []
    unsettled: list[str] = []
    common = [key for key in before if key in after]
    for key in sorted(common, key=lambda key: before[key].median / after[key].median):
        was, now = before[key], after[key]
        ratio = now.median / was.median
        line = (
            f"{_name(key, now)}: median {latency(was.median)} → {latency(now.median)} ({ratio - 1:+.0%}); "
            f"old p99 {latency(was.p99)}; {was.calls:,} and {plural(now.calls, 'call')}"
        )
        if ratio > factor:
            (slower if _beyond_noise(was, now) else unsettled).append(line)
        elif ratio * factor < 1 and _beyond_noise(now, was):
            faster.append(line)
    lone = [
        f"{_name(key, series)}: timed only in the {side} soak"
        for side, own, other in (("old", before, after), ("new", after, before))
        for key, series in own.items()
        if key not in other
    ]
    return Latencies(slower, faster[::-1], unsettled, lone, len(common), _new_suspects(old, new))


def _new_suspects(old: Column | None, new: Column | None) -> list[str]:
    """A suspect is slow beside its peers in the same soak, which shows where noise hides the medians' change."""
    if not (old and new and old.build.soak):
        return []
    before, after = ([line for w in each.nights[-1].soaks for line in w.suspects] for each in (old, new))
    named = {line.partition(": ")[0] for line in before}
    return [f"suspect: {one_line(line, 1000)}" for line in after if line.partition(": ")[0] not in named]


def _beyond_noise(quick: SoakSeries, slow: SoakSeries) -> bool:
    """On a busy machine the medians of two healthy soaks differ severalfold, so they alone prove nothing."""
    calls = min(quick.calls, slow.calls)
    if calls >= _ENOUGH_CALLS and slow.median > quick.p99:
        return True
    # The largest sizes get few calls, and so does a soak that has become very slow.
    if calls >= 3 and slow.median > 10 * quick.worst:
        return True
    low, high = (sorted(mean for _, mean, _ in each.over_time) for each in (quick, slow))
    if min(len(low), len(high)) < _ENOUGH_PARTS:
        return False
    # A tenth of the parts on each side may overlap, as after a slow start.
    return high[len(high) // 10] > low[-1 - len(low) // 10]


def _series(column: Column | None) -> dict[tuple[int, str], SoakSeries]:
    """Those of the latest soak that have a latency, by world size and case."""
    worlds = column.nights[-1].soaks if column else []
    return {(w.world_size, s.case): s for w in worlds for s in w.series if s.calls > 0 and s.median > 0}


def _name(key: tuple[int, str], series: SoakSeries) -> str:
    call = one_line(f"{series.op} {word('operator', series.operator)} {series.dtype}", 80)
    return f"{call}, {size(series.bytes)}, {plural(key[0], 'rank')}"
