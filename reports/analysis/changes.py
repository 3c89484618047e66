"""What changed between two sets of runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from reports.analysis.grouping import Group, Symptom, group
from reports.analysis.latencies import MAX_SLOWDOWN, Latencies, compare_latencies
from reports.analysis.notices import is_selection, notices
from reports.reading.columns import Build, Column, merge
from reports.reading.files import Run
from reports.records import CaseRecord
from reports.states import is_failure, is_torchs, verdict_of
from reports.text import listing, one_line, plural


@dataclass(frozen=True)
class Kind:
    heading: str
    #: Whether the new result has a message and a replay command worth showing.
    has_evidence: bool = False


REGRESSION = Kind("Regressions", True)
LOST_SUPPORT = Kind("Lost support", True)
EXCUSED = Kind("Now known failures", True)
NEW_FAILURE = Kind("Failures in cases that did not run before", True)
OTHER_FAILURE = Kind("Failing in another way", True)
TORCHS = Kind("New faults of torch's own", True)
DISAPPEARED = Kind("Disappeared")
NEW_ADVISORY = Kind("New advisories", True)
FIX = Kind("Fixes")
GAINED_SUPPORT = Kind("Gained support")
CLEARED_ADVISORY = Kind("Cleared advisories")
_KINDS = (
    REGRESSION,
    LOST_SUPPORT,
    EXCUSED,
    NEW_FAILURE,
    OTHER_FAILURE,
    TORCHS,
    DISAPPEARED,
    NEW_ADVISORY,
    FIX,
    GAINED_SUPPORT,
    CLEARED_ADVISORY,
)
#: The changes that always fail a diff.
BREAKING = (REGRESSION, LOST_SUPPORT)


@dataclass(frozen=True)
class Change(Group):
    """Cases that changed in the same way. Each is its new record, or its old one if it has no other."""

    @property
    def title(self) -> str:
        clauses = f" ({', '.join(self.clauses)})" if self.clauses else ""
        return one_line(f"{self.symptom.kind[1]} in {self.ops}{clauses}", 400)


@dataclass(frozen=True)
class Section:
    kind: Kind
    #: Whether these changes make the diff exit with 1.
    fails: bool
    groups: list[Change]

    @property
    def size(self) -> int:
        return sum(len(group.cases) for group in self.groups)


@dataclass(frozen=True)
class Comparison:
    title: str
    new: Column | None
    tally: str
    sections: list[Section]
    #: How many cases ran on both sides, and how many only on the old one.
    compared: int
    uncompared: int
    #: Only of soaks.
    latencies: Latencies | None = None

    @property
    def regressions(self) -> int:
        return sum(section.size for section in self.sections if section.fails)


@dataclass(frozen=True)
class Diff:
    warnings: list[str]
    comparisons: list[Comparison]
    #: Why the new results are empty or cut short. Any such reason fails the diff.
    gaps: list[str]
    #: True where the user has taken the regressions as the new baseline.
    accepted: bool = False

    @property
    def regressions(self) -> int:
        return sum(each.regressions for each in self.comparisons)

    @property
    def slower(self) -> int:
        return sum(each.latencies.worse for each in self.comparisons if each.latencies)

    @property
    def fails(self) -> bool:
        return bool(self.gaps or ((self.regressions or self.slower) and not self.accepted))

    @property
    def conclusion(self) -> str:
        # The rounds that two soaks have in common are counted as their latencies.
        compared = sum(each.compared for each in self.comparisons if not each.latencies)
        uncompared = sum(each.uncompared for each in self.comparisons if not each.latencies)
        timed = [each.latencies for each in self.comparisons if each.latencies]
        parts = ["The new results are incomplete.", *self.gaps[:3]] if self.gaps else []
        if self.regressions:
            parts.append(
                f"{plural(self.regressions, 'case')} regressed{', which was accepted' * self.accepted}."
            )
        elif not compared and not timed:
            parts.append("Nothing was compared.")
        elif compared and not (uncompared or self.gaps or self.slower):
            parts.append("No regressions.")
        if uncompared:
            old = plural(compared + uncompared, "earlier case")
            parts.append(f"Not compared: {uncompared:,} of the {old}, which the new results did not run.")
        if compared and not self.regressions and (uncompared or self.gaps):
            parts.append(f"Of the {plural(compared, 'case')} compared, none regressed.")
        sections = (section for each in self.comparisons for section in each.sections)
        if torchs := sum(section.size for section in sections if section.kind is TORCHS):
            parts.append(f"torch's own layer newly goes wrong in {plural(torchs, 'case')}.")
        if timed:
            parts.append(_about_latencies(timed))
        worse = [
            each for each in self.comparisons if each.regressions or (each.latencies and each.latencies.worse)
        ]
        if 0 < len(worse) < len(self.comparisons) and (
            names := [each.new.title for each in worse if each.new]
        ):
            parts.append(f"Worse: {listing(list(dict.fromkeys(names)), limit=12)}.")
        return " ".join(parts)


def _about_latencies(timed: list[Latencies]) -> str:
    compared, slower = sum(each.compared for each in timed), sum(len(each.slower) for each in timed)
    unsettled, suspects = (
        sum(len(each.unsettled) for each in timed),
        sum(len(each.suspects) for each in timed),
    )
    text = f"The new soak names {plural(suspects, 'new suspect')}. " * bool(suspects)
    if compared:
        text += f"{plural(compared, 'latency', 'latencies')} compared: {slower or 'none'} got "
        noise = f"clearly slower, and {unsettled:,} rose within the noise. Longer soaks can tell more."
        text += noise if unsettled else "slower."
    else:
        text += "No latency was compared."
    uncompared = sum(len(each.uncompared) for each in timed)
    return text + f" Not compared: {plural(uncompared, 'latency', 'latencies')}." * bool(uncompared)


def compare(
    old_runs: Sequence[Run],
    new_runs: Sequence[Run],
    *,
    allow_known: bool = False,
    strict: bool = False,
    max_slowdown: float = MAX_SLOWDOWN,
) -> Diff:
    """Without `old_runs` there is nothing to compare, but the new runs must still be whole."""
    old, new = merge(old_runs), merge(new_runs)
    about_new = notices(new_runs, new)
    gaps = [notice.text for notice in about_new if notice.cut_short]
    ran = any(column.nights[-1].soaks or any(map(_ran, column.cases.values())) for column in new)
    if not gaps and not ran:
        gaps = ["No case was run."]
    warnings = [f"Old results: {notice.text}" for notice in notices(old_runs, old)]
    warnings += [f"New results: {notice.text}" for notice in about_new]
    failing = {*BREAKING, *([DISAPPEARED, NEW_FAILURE, TORCHS] if strict else [])}
    comparisons = []
    for before, after in _pairs(old, new) if old_runs else []:
        soak = any(column and column.build.soak for column in (before, after))
        # Which rounds a soak gets to is a matter of time, and some are run only after a failure.
        comparison = _comparison(before, after, failing | {NEW_FAILURE} if soak else failing, allow_known)
        if soak:
            latencies = compare_latencies(before, after, max_slowdown)
            tally = f"{plural(latencies.compared, 'latency', 'latencies')} measured on both sides."
            comparison = replace(comparison, tally=tally, latencies=latencies)
        comparisons.append(comparison)
        if before and after:
            warnings += _caveats(before, after)
    return Diff(warnings, comparisons, gaps)


def _ran(record: CaseRecord | None) -> bool:
    return record is not None and record.verdict != "skipped"


def _pairs(old: list[Column], new: list[Column]) -> list[tuple[Column | None, Column | None]]:
    """Match columns by the most specific key that leaves no doubt; the rest stand alone."""
    keys: list[Callable[[Build], object]] = [
        lambda build: build,
        lambda build: replace(build, library="", version="", torch=""),
        lambda build: replace(build, library="", version="", torch="", details=()),
        lambda build: (build.backend, build.label),
        lambda build: (build.backend, build.version),
        lambda build: build.backend,
    ]
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    pairs: list[tuple[Column | None, Column | None]] = []
    for key in keys:
        for after in new:
            wanted = key(after.build), after.build.soak
            olds = [column for column in old if (key(column.build), column.build.soak) == wanted]
            news = [column for column in new if (key(column.build), column.build.soak) == wanted]
            if len(olds) == len(news) == 1:
                pairs.append((olds[0], after))
                old = [column for column in old if column is not olds[0]]
                new = [column for column in new if column is not after]
    # One baseline against several candidates, or the reverse: comparing each pair misses no regression.
    crossed = [(a, b) for a in old for b in new if _same_backend(a.build, b.build)]
    pairs += crossed
    pairs += [(column, None) for column in old if not any(column is a for a, _ in crossed)]
    pairs += [(None, column) for column in new if not any(column is b for _, b in crossed)]
    return pairs


def _same_backend(old: Build, new: Build) -> bool:
    """A backend with its defaults is the baseline of each column of a sweep of it."""
    return old.soak == new.soak and (old.backend in (new.backend, new.family) or new.backend == old.family)


def _caveats(old: Column, new: Column) -> Iterator[str]:
    if old.details and new.details and old.details != new.details:
        yield f"{new.title}: the build differs: {old.details}; then {new.details}."
    if old.build.shared != new.build.shared:
        yield f"{new.title}: ranks shared GPUs only in the {'old' if old.build.shared else 'new'} results."
    if old.build.family != new.build.family:
        yield f"These are different backends: {old.title} and {new.title}."
    elif old.build.version and not new.build.soak and _fingerprint(old) == _fingerprint(new):
        yield (
            f"{new.title}: both sides loaded the same build ({new.library}) with the same settings. "
            "If you meant to compare two builds, one of the runs picked up the wrong one."
        )
    before, after = (column.nights[-1].runs[0].header.options for column in (old, new))
    for option in ("profile", "seed"):
        if option in before and option in after and before[option] != after[option]:
            yield one_line(f"{new.title}: the {option} differs: {before[option]}, then {after[option]}.")
    if old.cases.keys().isdisjoint(new.cases):
        yield f"{new.title}: the two sides have no case in common."


def _fingerprint(column: Column) -> object:
    loaded = {(each.version, each.path, *sorted(each.settings.items())) for each in column.loaded}
    return column.build.backend, column.details, column.build.version, column.build.torch, loaded


def kind_of(old: CaseRecord | None, new: CaseRecord | None, allow_known: bool) -> Kind | None:
    if new is None or new.verdict == "skipped":
        return DISAPPEARED if old and (old.verdict != "skipped") else None
    if is_torchs(new):
        ran_before = old is not None and old.verdict != "skipped"
        return TORCHS if (ran_before or new.unexpected) and not (old and is_torchs(old)) else None
    if old is None or old.verdict == "skipped":
        return NEW_FAILURE if new.unexpected else None
    if is_failure(new):
        if not is_failure(old) or is_torchs(old):
            return EXCUSED if allow_known and not new.unexpected else REGRESSION
        no_longer_excused = new.unexpected and not old.unexpected
        if (old.verdict, old.clause or "") == (new.verdict, new.clause or ""):
            another_fault = old.diagnoses and set(new.diagnoses) - set(old.diagnoses)
            return REGRESSION if no_longer_excused and another_fault else None
        return REGRESSION if no_longer_excused else OTHER_FAILURE
    if old.verdict == "pass" and new.verdict == "unsupported":
        return LOST_SUPPORT
    if old.verdict == "unsupported" and new.verdict == "pass":
        return GAINED_SUPPORT
    if old.verdict != new.verdict:
        return FIX
    if set(new.advisories) - set(old.advisories):
        return NEW_ADVISORY
    return CLEARED_ADVISORY if set(old.advisories) - set(new.advisories) else None


def _symptom(kind: Kind, old: CaseRecord | None, new: CaseRecord | None) -> Symptom:
    change = " → ".join(verdict_of(side) if side else "not run" for side in (old, new))
    clause = (new and new.clause) or (old and old.clause) or ""
    if old and new and kind in (NEW_ADVISORY, CLEARED_ADVISORY):
        clause = min(set(old.advisories) ^ set(new.advisories))
        change = "advisory" if kind is NEW_ADVISORY else "no advisory"
    if kind is DISAPPEARED:
        # Where a run happened to stop is no pattern worth looking for.
        return Symptom((kind.heading, change), "", indivisible=True)
    return Symptom((kind.heading, change), clause)


def _comparison(old: Column | None, new: Column | None, failing: set[Kind], allow_known: bool) -> Comparison:
    before, after = (column.cases if column else {} for column in (old, new))
    ran = [_ran(after.get(case)) for case, record in before.items() if _ran(record)]
    only_old = len(before.keys() - after.keys())
    if new and is_selection(new.nights[-1]):
        before = {case: record for case, record in before.items() if case in after}
    records = list((before | after).values())
    changed: dict[Symptom, list[int]] = defaultdict(list)
    steady = []
    for row, record in enumerate(records):
        sides = before.get(record.case), after.get(record.case)
        if kind := kind_of(*sides, allow_known):
            changed[_symptom(kind, *sides)].append(row)
        elif all(sides):
            steady.append(row)
    # A case that fails on both sides cannot show where a regression stops.
    controls = [row for row in steady if records[row].verdict == "pass"]
    changes = [Change(**vars(each)) for each in group(records, changed, controls)]
    sections = [
        Section(kind, kind in failing, own)
        for kind in _KINDS
        if (own := [change for change in changes if change.symptom.kind[0] == kind.heading])
    ]
    common = len(before.keys() & after.keys())
    tally = f"{plural(common, 'case')} on both sides, {len(steady):,} of them unchanged"
    for side, count in (("old", only_old), ("new", len(after) - common)):
        if count:
            tally += f"; {count:,} only in the {side} results"
    return Comparison(
        f"{_side(old)} → {_side(new)}", new, f"{tally}.", sections, sum(ran), len(ran) - sum(ran)
    )


def _side(column: Column | None) -> str:
    if column is None:
        return "not run"
    return column.title if column.build.version in column.title else f"{column.title}, {column.library}"
