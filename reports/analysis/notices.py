"""What a reader must know before trusting the numbers: runs that were partial, cut off or mixed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from reports.reading.columns import Column, Night, details_of
from reports.reading.files import Run
from reports.records import Library
from reports.text import listing, one_line, plural

_ENDINGS = {
    "stopped": "The run was stopped early, after a failure",
    "interrupted": "The run was interrupted",
    "aborted": "The run was aborted by a fault outside the library",
}


@dataclass(frozen=True)
class Notice:
    text: str
    #: True when results are missing, so that no failures does not mean that all is well.
    partial: bool = False
    #: True when they are missing because whoever started the run left them out.
    chosen: bool = False
    #: True for the remark of a run of several backends, which need not concern each of them.
    unattributed: bool = False
    #: True when it changes how every result is to be read, and so comes before them.
    leads: bool = False

    @property
    def cut_short(self) -> bool:
        return self.partial and not self.chosen


def notices(runs: Sequence[Run], columns: Sequence[Column]) -> list[Notice]:
    """Every notice once, naming the columns that it concerns unless it concerns them all."""
    concerned: dict[Notice, list[str]] = defaultdict(list)
    for column in columns:
        for notice in dict.fromkeys(_about_column(column)):
            concerned[notice].append(column.title)
    found = [
        notice
        if len(names) == len(columns) or notice.unattributed
        else replace(notice, text=f"{listing(names)}: {notice.text}")
        for notice, names in concerned.items()
    ]
    for run in runs:
        found += [Notice(warning) for warning in run.warnings]
        if not (run.cases or run.soaks or run.header.backends):
            found += [Notice(f"{one_line(str(run.path))} holds no results.", True), *_about_run(run)]
    return sorted(dict.fromkeys(found), key=lambda notice: (not notice.leads, not notice.partial))


def is_whole(night: Night) -> bool:
    """Whether a night ran all of its profile to the end."""
    return not any(notice.partial for notice in _about_night(night))


def is_selection(night: Night) -> bool:
    """Whether a night was asked for part of its profile, and ran all of that part."""
    gaps = [notice for notice in _about_night(night) if notice.partial]
    return bool(gaps) and all(notice.chosen for notice in gaps)


def _about_column(column: Column) -> Iterator[Notice]:
    if column.not_covered and not column.build.soak:
        yield Notice(column.not_covered, leads=True)
    yield from _about_night(column.nights[-1])
    for night in column.nights[:-1]:
        if shown := sum(column.cases[case] is record for case, record in night.cases.items()):
            text = f"The latest run lacks {plural(shown, 'case')}, shown from the run of {night.when}."
            patched = bool(night.runs[0].header.shard and _missing_shards(column.nights[-1]))
            yield Notice(text + " Shards of different runs do not make a whole one." * patched, patched)
    builds = sorted(set(map(_build, column.loaded)))
    if len(builds) > 1:
        yield Notice(f"The ranks did not all load the same build: {listing(builds, limit=4)}.")


def _build(library: Library) -> str:
    details = details_of(library)
    return one_line(f"{library.version} at {library.path}") + f" ({details})" * bool(details)


def _about_run(run: Run) -> Iterator[Notice]:
    planned, recorded = run.header.planned, len(run.cases)
    progress = f"{recorded:,} of {planned:,} planned results" if planned else plural(recorded, "result")
    if run.soaks:
        progress = plural(sum(soak.calls for soak in run.soaks), "checked call")
    if run.end is None:
        yield Notice(f"The run was interrupted or is still going: it has {progress} and no end record.", True)
    elif run.end.status == "out of time":
        yield Notice(f"The run used up its time budget: it has {progress}.", True, chosen=True)
    elif run.end.status != "finished":
        ending = _ENDINGS.get(run.end.status, f"The run ended as {one_line(run.end.status, 40)}")
        yield Notice(f"{ending}: it has {progress}.", True)
    elif recorded < planned:
        yield Notice(f"The run is incomplete: it has {progress}.", True)
    if run.end and run.end.left_out:
        yield Notice(f"The run gave up on a backend and left out {plural(run.end.left_out, 'case')}.", True)
    if run.header.filters:
        filters = one_line(" ".join(run.header.filters))
        yield Notice(f"The run was filtered, so it covers only part of its profile: {filters}", True, True)
    if run.end:
        remark = partial(Notice, unattributed=len(run.header.backends) > 1)
        if stale := [one_line(entry, 400) for entry in run.end.stale]:
            yield remark(f"Listed as known failures, but now passing: {listing(stale, limit=4)}")
        yield from (remark(one_line(note, 400)) for note in run.end.notes[:10])


def _about_night(night: Night) -> Iterator[Notice]:
    for run in night.runs:
        yield from _about_run(run)
    if night.runs[0].is_soak:
        if idle := [plural(soak.world_size, "rank") for soak in night.soaks if not soak.calls]:
            yield Notice(f"The soak made no call on {listing(idle)}.", True)
        elif not night.soaks:
            yield Notice("The soak left no summary of its calls.", True)
    elif all(record.verdict == "skipped" for record in night.cases.values()):
        yield Notice("No case was run.", True, chosen=bool(night.runs[0].header.filters))
    if missing := _missing_shards(night):
        # One shard is what one job of a sharded run compares. Of several, all were meant to be there.
        yield Notice(f"The run of {night.when} lacks {missing}.", True, chosen=len(night.runs) == 1)


def _missing_shards(night: Night) -> str:
    """`shards 1 and 3 of 4`, or "" if none is missing."""
    shard = night.runs[0].header.shard
    if len(shard) != 2 or len(night.runs) >= shard[1]:
        return ""
    present = {run.header.shard[0] for run in night.runs}
    count = shard[1] - len(present)
    named = [str(index) for index in islice((i for i in range(1, shard[1] + 1) if i not in present), 8)]
    rest = [f"{count - len(named):,} more"] * (count > len(named))
    return f"shard{'s' * (count > 1)} {listing(named + rest, limit=9)} of {shard[1]}"
