"""What a reader should conclude from a soak, and its figures in words."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

from reports.analysis.axes import ordered
from reports.analysis.notices import is_whole
from reports.analysis.vocabulary import word
from reports.reading.columns import Column, Night, titles
from reports.records import CaseRecord, SoakPair, SoakRecord, SoakSeries
from reports.states import gravity, is_failure
from reports.text import listing, natural, one_line, plural

#: A matrix of pairs shows at most so many ranks.
MAX_RANKS = 32


@dataclass(frozen=True)
class Soak:
    """One backend's part of a run of `collconf soak`."""

    title: str
    column: Column
    night: Night

    @property
    def worlds(self) -> list[SoakRecord]:
        return self.night.soaks

    @cached_property
    def failures(self) -> list[CaseRecord]:
        """One record of each round that failed, the unexpected ones first."""
        return sorted(filter(is_failure, self.night.cases.values()), key=gravity)

    @property
    def calls(self) -> int:
        return sum(world.calls for world in self.worlds)

    @property
    def suspects(self) -> list[str]:
        return [line for world in self.worlds for line in world.suspects]

    @property
    def troubles(self) -> list[str]:
        """What fails the soak: `3 wrong calls`, `1 missed threshold`."""
        found = _troubles(self.worlds)
        if not found and (unexpected := sum(record.unexpected for record in self.failures)):
            found.append(plural(unexpected, "failed round"))
        missed = sum(len(world.too_slow) for world in self.worlds)
        return found + [plural(missed, "missed threshold")] * bool(missed)

    @property
    def gap(self) -> str:
        """Why the soak shows less than it was asked to, or ""."""
        end = self.night.runs[0].end
        if end is None:
            return "it was cut off or is still going"
        if end.status != "finished":
            return f"it was {one_line(end.status, 40)}"
        if not self.calls:
            return "it made no call"
        if not all(world.calls for world in self.worlds):
            return "it made no call in some of its worlds"
        return "" if is_whole(self.night) else "some of its results are missing"

    @property
    def state(self) -> str:
        """One of `STATES`. Only a whole soak with no failure and no suspect is a `pass`."""
        if self.troubles:
            return "unexpected"
        if self.failures:
            return "known"
        if self.suspects:
            return "advisory"
        return "skipped" if self.gap else "pass"

    @property
    def conclusion(self) -> str:
        calls, parts = plural(self.calls, "checked call"), []
        if self.troubles:
            parts.append(f"Failed: {listing(self.troubles)}" + f", in {calls}" * bool(self.calls) + ".")
        if self.gap:
            parts.append(f"Incomplete: {self.gap}.")
        if self.failures and not self.troubles:
            parts.append(f"{plural(len(self.failures), 'round')} failed in a known way, in {calls}.")
        elif self.calls and not self.troubles:
            parts.append(f"No wrong data, hang or crash in {calls}.")
        if self.suspects:
            parts.append(f"The evidence names {plural(len(self.suspects), 'suspect')}.")
        return " ".join(parts)


@dataclass(frozen=True)
class PairMatrix:
    """The latency of one call on each pair of ranks."""

    title: str
    ranks: list[int]
    #: How many ranks are not shown, since their pairs are neither wrong nor among the slowest.
    hidden: int
    #: Each pair both ways round.
    cells: dict[tuple[int, int], SoakPair]
    #: The latency of the median pair.
    usual: float


def soaks(columns: Sequence[Column]) -> list[Soak]:
    """All of them, the latest of each backend first: a later soak does not undo what an earlier one saw."""
    own = [column for column in columns if column.build.soak]
    return [
        Soak(f"{title}, {night.when}" if len(column.nights) > 1 else title, column, night)
        for column, title in zip(own, titles([column.build for column in own]), strict=True)
        for night in reversed(column.nights)
    ]


def world_title(world: SoakRecord) -> str:
    """`4 ranks on cpu, hosts a and b`."""
    hosts = sorted({one_line(host, 60) for host in world.hosts if host}, key=natural)
    where = f", host{'s' * (len(hosts) > 1)} {listing(hosts, limit=5)}" if hosts else ""
    return f"{plural(world.world_size, 'rank')} on {one_line(world.device, 20)}{where}"


def world_counts(world: SoakRecord) -> str:
    stops = (
        plural(world.hangs, "hang"),
        plural(world.crashes, "crash", "crashes"),
        plural(world.errors, "error"),
    )
    text = (
        f"{plural(world.calls, 'call')} in {span(world.seconds)}: {world.wrong:,} wrong, {', '.join(stops)}."
    )
    if world.left_out:
        text += (
            f" {plural(world.left_out, 'failure')} beyond the first {world.failure_limit:,} left no record."
        )
    return text


def by_call(world: SoakRecord) -> dict[str, list[SoakSeries]]:
    """The series of each call, by size. A call's name has its dtype and operator only if the soak had several."""
    dtypes, operators = ({getattr(s, axis) for s in world.series} - {""} for axis in ("dtype", "operator"))
    place = {op: index for index, op in enumerate(ordered("op", (each.op for each in world.series)))}
    found = defaultdict(list)
    for each in sorted(
        world.series, key=lambda each: (place[each.op], each.dtype, each.operator, each.bytes)
    ):
        words = (
            each.op,
            word("operator", each.operator) * (len(operators) > 1),
            each.dtype * (len(dtypes) > 1),
        )
        found[one_line(" ".join(words), 60)].append(each)
    return dict(found)


def series_rows(world: SoakRecord) -> list[tuple[str, SoakSeries]]:
    return [(name, each) for name, own in by_call(world).items() for each in own]


SERIES_HEADINGS = ("size", "calls", "wrong", "median", "p99", "worst", "algbw", "busbw")


def series_cells(series: SoakSeries) -> list[str]:
    """Under `SERIES_HEADINGS`."""
    figures = [latency(each) for each in (series.median, series.p99, series.worst)]
    figures += [bandwidth(each) for each in (series.algorithm_bandwidth, series.bus_bandwidth)]
    timed = figures if series.calls else ["-"] * len(figures)
    return [size(series.bytes), f"{series.calls:,}", f"{series.wrong:,}", *timed]


def pair_matrices(world: SoakRecord) -> list[PairMatrix]:
    calls: dict[tuple[str, int], list[SoakPair]] = defaultdict(list)
    for pair in world.pairs:
        calls[pair.op, pair.bytes].append(pair)
    matrices = []
    for (op, count), pairs in calls.items():
        worst_first = sorted(pairs, key=lambda pair: (-pair.wrong, -pair.median))
        ranks = list(dict.fromkeys(rank for pair in worst_first for rank in pair.ranks))
        if world.world_size <= MAX_RANKS:
            ranks = list(range(world.world_size))
        shown = sorted(ranks[:MAX_RANKS])
        cells = {key: pair for pair in pairs for key in (pair.ranks, (pair.ranks[1], pair.ranks[0]))}
        usual = median_low([pair.median for pair in pairs if pair.calls] or [0.0])
        title = f"{one_line(op, 40)} of {size(count)}"
        matrices.append(PairMatrix(title, shown, max(world.world_size - len(shown), 0), cells, usual))
    return matrices


def size(count: float) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.4g} {unit}"
    return f"{count:g} B"


def latency(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * scale:
            return f"{_digits(seconds / scale)} {unit}"
    return f"{_digits(seconds * 1e6)} µs"


def bandwidth(bytes_a_second: float) -> str:
    for unit, scale in (("GB/s", 1e9), ("MB/s", 1e6), ("kB/s", 1e3)):
        if bytes_a_second >= 0.9995 * scale:
            return f"{_digits(bytes_a_second / scale)} {unit}"
    return f"{_digits(bytes_a_second)} B/s"


def span(seconds: float) -> str:
    for unit, scale in (("h", 3600), ("min", 60)):
        if seconds >= 2 * scale:
            return f"{_digits(seconds / scale)} {unit}"
    return f"{_digits(seconds)} s"


def _digits(number: float) -> str:
    """Three significant digits, with no exponent, and at most six decimals."""
    return f"{float(f'{number:.3g}'):.6f}".rstrip("0").rstrip(".") if abs(number) < 1e9 else f"{number:.3g}"


def _troubles(worlds: list[SoakRecord]) -> list[str]:
    nouns = {
        "wrong": ("wrong call", ""),
        "hangs": ("hang", ""),
        "crashes": ("crash", "crashes"),
        "errors": ("error", ""),
    }
    counts = {name: sum(getattr(world, name) for world in worlds) for name in nouns}
    return [plural(count, *nouns[name]) for name, count in counts.items() if count]
