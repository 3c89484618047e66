"""The same case more than once: trends over nights, flaky cases, and the repeats of one run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from reports.analysis.notices import is_whole
from reports.reading.columns import Build, Column, Night, in_order, titles
from reports.records import CaseRecord
from reports.states import is_failure, state_of
from reports.text import listing, one_line, plural

_AT_FAULT = ("wrong", "raised", "hung", "died")


@dataclass(frozen=True)
class Point:
    night: Night
    version: str
    counts: Counter[str]
    partial: bool
    #: Against the point before; None for the first.
    broke: int | None
    fixed: int | None

    @property
    def failures(self) -> int:
        return self.counts["unexpected"] + self.counts["known"]


@dataclass(frozen=True)
class Unsteady:
    """A case that both passed and failed on one build."""

    case: str
    #: Its state in each night, oldest first.
    states: list[str]
    failures: int
    tries: int
    #: False if it changed once and stayed so, which may be a real regression or fix.
    flaky: bool


def trends(columns: Sequence[Column]) -> dict[str, list[Point]]:
    """The nights of each backend that has several, across versions: a nightly build has a new one daily."""
    series: dict[Build, list[Column]] = defaultdict(list)
    for column in columns:
        series[replace(column.build, library="", version="", torch="")].append(column)
    found = {}
    for title, versions in zip(titles(list(series)), series.values(), strict=True):
        nights = _chronological(versions)
        if sum(before is not after for (_, before), (_, after) in pairwise(nights)) < len(versions):
            found[title] = nights
        else:
            # Versions that take turns are tested side by side, and one is not the other's past.
            found |= {column.title: _chronological([column]) for column in versions}
    return {title: _points(nights) for title, nights in found.items() if len(nights) > 1}


def _chronological(columns: list[Column]) -> list[tuple[Night, Column]]:
    nights = {id(night.runs[0]): (night, column) for column in columns for night in column.nights}
    return [nights[id(run)] for run in in_order([night.runs[0] for night, _ in nights.values()])]


def _points(nights: list[tuple[Night, Column]]) -> list[Point]:
    points: list[Point] = []
    for night, column in nights:
        broke = fixed = None
        if points:
            before = points[-1].night.cases
            pairs = [(before[case], now) for case, now in night.cases.items() if case in before]
            broke = sum(_passed(old) and is_failure(new) for old, new in pairs)
            fixed = sum(is_failure(old) and _passed(new) for old, new in pairs)
        counts = Counter(map(state_of, night.cases.values()))
        points.append(Point(night, column.library, counts, not is_whole(night), broke, fixed))
    return points


def unsteady(column: Column) -> list[Unsteady]:
    """Flaky cases first, the most often failing of them at the top."""
    if len(column.nights) == 1 and not column.repeats:
        return []
    suspects = {case for night in column.nights for case, record in night.cases.items() if is_failure(record)}
    found = []
    for case in suspects:
        nights = [n.repeats.get(case) or [n.cases[case]] for n in column.nights if case in n.cases]
        outcomes = [[is_failure(r) for r in night if is_failure(r) or _passed(r)] for night in nights]
        tries = [failed for night in outcomes for failed in night]
        if not all(tries):
            flips = sum(before != after for before, after in pairwise(tries))
            flaky = flips > 1 or any(len(set(night)) > 1 for night in outcomes)
            states = [state_of(n.cases[case]) if case in n.cases else "absent" for n in column.nights]
            found.append(Unsteady(case, states, sum(tries), len(tries), flaky))
    return sorted(found, key=lambda each: (not each.flaky, -each.failures, each.case))


def repeats_summary(column: Column, cases: Sequence[CaseRecord]) -> str:
    """`failed 3 of 60 repeats; by rank: 1 (3); by host: a (3)`, or "" if none of `cases` was repeated."""
    if not column.repeats:
        return ""
    tries = [record for case in cases for record in column.repeats.get(case.case, [])]
    if not tries:
        return ""
    failed = [record for record in tries if is_failure(record)]
    verb = "failed"
    if not failed and any(record.advisories for record in tries):
        verb, failed = "seen in", [record for record in tries if record.advisories]
    ranks: Counter[str] = Counter()
    hosts: Counter[str] = Counter()
    for record in failed:
        culprits = [rank for rank in record.ranks if rank.outcome in _AT_FAULT]
        ranks.update(f"rank {rank.rank}" for rank in culprits)
        hosts.update(sorted({one_line(rank.host, 60) for rank in culprits if rank.host}))
    parts = [f"{verb} {len(failed):,} of {plural(len(tries), 'repeat')}"]
    for name, counts in (("rank", ranks), ("host", hosts)):
        if counts:
            parts.append(f"by {name}: {listing([f'{key} ({n:,})' for key, n in counts.most_common()])}")
    return "; ".join(parts)


def _passed(record: CaseRecord) -> bool:
    return record.verdict == "pass" and not record.required
