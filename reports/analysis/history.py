"""The same case more than once: trends over nights, flaky cases, and the repeats of one run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from reports.analysis.changes import BREAKING, DISAPPEARED, FIX, kind_of
from reports.analysis.notices import is_whole
from reports.reading.columns import Build, Column, Night, in_order, titles
from reports.records import CaseRecord
from reports.states import is_failure, is_torchs, state_of
from reports.text import listing, one_line, plural

_AT_FAULT = ("wrong", "raised", "hung", "died")


@dataclass(frozen=True)
class Point:
    night: Night
    column: Column
    partial: bool
    #: Against the point before, as `collconf diff` counts them; None for the first point.
    regressed: list[tuple[CaseRecord, CaseRecord]] | None = None
    fixed: int = 0
    #: The cases of the point before that this one did not run.
    uncompared: int = 0

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(map(state_of, self.night.cases.values()))

    @property
    def failures(self) -> int:
        return self.counts["unexpected"] + self.counts["known"]


@dataclass(frozen=True)
class Unsteady:
    """A case that both passed and failed."""

    case: str
    #: Its state in each night, oldest first.
    states: list[str]
    failures: int
    tries: int
    #: False if it changed once and stayed so, which may be a real regression or fix.
    flaky: bool
    #: How many builds it ran on.
    builds: int
    #: Where it last failed.
    failed_in: Point


def series(columns: Sequence[Column]) -> dict[str, list[Point]]:
    """The nights of each backend, across versions: a nightly build has a new one daily."""
    backends: dict[Build, list[Column]] = defaultdict(list)
    for column in columns:
        backends[replace(column.build, library="", version="", torch="", details=())].append(column)
    found = {}
    for title, versions in zip(titles(list(backends)), backends.values(), strict=True):
        nights = _chronological(versions)
        if sum(before is not after for (_, before), (_, after) in pairwise(nights)) < len(versions):
            found[title] = nights
        else:
            # Versions that take turns are tested side by side, and one is not the other's past.
            found |= {column.title: _chronological([column]) for column in versions}
    return {title: _points(nights) for title, nights in found.items()}


def _chronological(columns: list[Column]) -> list[tuple[Night, Column]]:
    nights = {id(night.runs[0]): (night, column) for column in columns for night in column.nights}
    return [nights[id(run)] for run in in_order([night.runs[0] for night, _ in nights.values()])]


def _points(nights: list[tuple[Night, Column]]) -> list[Point]:
    points: list[Point] = []
    for night, column in nights:
        point = Point(night, column, not is_whole(night))
        if points:
            changes = defaultdict(list)
            for case, old in sorted(points[-1].night.cases.items()):
                changes[kind_of(old, night.cases.get(case), allow_known=False)].append(old)
            regressed = [(old, night.cases[old.case]) for kind in BREAKING for old in changes[kind]]
            point = replace(
                point, regressed=regressed, fixed=len(changes[FIX]), uncompared=len(changes[DISAPPEARED])
            )
        points.append(point)
    return points


def unsteady(points: list[Point]) -> list[Unsteady]:
    """Flaky cases first, the most often failing of them at the top."""
    if len(points) == 1 and not points[0].night.repeats:
        return []
    last_failed = {
        case: point for point in points for case, record in point.night.cases.items() if _failed(record)
    }
    found = []
    for case, failed_in in last_failed.items():
        ran = [point for point in points if case in point.night.cases]
        nights = [point.night.repeats.get(case) or [point.night.cases[case]] for point in ran]
        outcomes = [[_failed(r) for r in night if _failed(r) or _passed(r)] for night in nights]
        tries = [
            (failed, point.column.build)
            for point, night in zip(ran, outcomes, strict=True)
            for failed in night
        ]
        flips = [(before[1], after[1]) for before, after in pairwise(tries) if before[0] != after[0]]
        flaky = len(flips) > 1 or any(len(set(night)) > 1 for night in outcomes)
        # One change that came with a new build is a regression or a fix, and the trend shows those.
        if flaky or (flips and flips[0][0] == flips[0][1]):
            states = [state_of(p.night.cases[case]) if case in p.night.cases else "absent" for p in points]
            failures, builds = sum(failed for failed, _ in tries), len({build for _, build in tries})
            found.append(Unsteady(case, states, failures, len(tries), flaky, builds, failed_in))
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
    if column.build.soak:
        # A soak keeps no record of the passes of a round that has failed.
        parts = [f"{verb} {plural(len(failed), 'recorded round')}"]
    for name, counts in (("rank", ranks), ("host", hosts)):
        if counts:
            parts.append(f"by {name}: {listing([f'{key} ({n:,})' for key, n in counts.most_common()])}")
    return "; ".join(parts)


def _failed(record: CaseRecord) -> bool:
    return is_failure(record) and not is_torchs(record)


def _passed(record: CaseRecord) -> bool:
    return record.verdict == "pass" and not record.required
