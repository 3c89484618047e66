"""Runs into columns: one for each build of a backend, with its shards joined and its nights in order."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from functools import partial

from reports.reading.files import Run
from reports.records import Backend, CaseRecord, Library, SoakRecord
from reports.states import gravity
from reports.text import listing, natural, one_line

#: Shards that name no job belong to one run only if they started this close together.
SHARD_WINDOW = timedelta(hours=6)
SHARED = "with shared GPUs"


@dataclass(frozen=True)
class Build:
    """What two runs must share for their results to go in one column.

    The host is left out, because shards and nights land on whichever runner is free.
    """

    backend: str
    label: str
    library: str
    version: str
    torch: str
    settings: str
    hardware: str
    implementation: str
    #: Such as the version of NCCL. The driver belongs to the host, and is left out like it.
    details: tuple[tuple[str, str], ...]
    #: Ranks that share a GPU talk over another transport than ranks that have one each.
    shared: bool
    #: A soak and a conformance run have no case in common, so they never share a column.
    soak: bool

    @property
    def family(self) -> str:
        """`mpi`, of the column `mpi (ring)` of a sweep."""
        return self.backend.partition(" (")[0] if self.variant else self.backend

    @property
    def variant(self) -> str:
        """`ring`, of the same."""
        return self.backend.partition(" (")[2][:-1] if self.backend.endswith(")") else ""


@dataclass
class Night:
    """One backend's part of a run, or of the shards that make up a run."""

    runs: list[Run] = field(default_factory=list)
    #: The gravest record of each case.
    cases: dict[str, CaseRecord] = field(default_factory=dict)
    #: Every record of the cases that ran more than once.
    repeats: dict[str, list[CaseRecord]] = field(default_factory=dict)
    #: Of a soak: one for each of its worlds.
    soaks: list[SoakRecord] = field(default_factory=list)

    @property
    def when(self) -> str:
        started = start_of(self.runs[0])
        return f"{started:%Y-%m-%d %H:%M:%S} UTC" if started else one_line(str(self.runs[0].path))

    @property
    def hosts(self) -> str:
        hosts = {one_line(str(run.header.machine.get("host") or ""), 60) for run in self.runs}
        return listing(sorted(hosts - {""}), limit=4)


@dataclass(frozen=True)
class Column:
    #: Unique in a report, and only as long as it takes to be so.
    title: str
    build: Build
    #: Oldest first.
    nights: list[Night]
    #: The latest result of each case.
    cases: dict[str, CaseRecord]
    repeats: dict[str, list[CaseRecord]]

    @property
    def library(self) -> str:
        return one_line(f"{self.build.library} {self.build.version}", 80)

    @property
    def details(self) -> str:
        return ", ".join(filter(None, (details_of(self.loaded[0]), SHARED * self.build.shared)))

    @property
    def profile(self) -> str:
        name = self.nights[-1].runs[0].header.options.get("profile")
        return one_line(f"{name} profile", 40) if name else ""

    @property
    def not_covered(self) -> str:
        return one_line(_declared(self.nights[-1].runs[0], self.build.backend).not_covered, 400)

    @property
    def loaded(self) -> list[Library]:
        """The distinct builds that the ranks of the latest night loaded."""
        found = [each for run in self.nights[-1].runs for each in _libraries(run, self.build.backend)]
        return [each for index, each in enumerate(found) if each not in found[:index]]

    def replay(self, record: CaseRecord) -> str:
        if record.replay:
            return record.replay
        run = self.nights[-1].runs[0]
        spec = _declared(run, record.backend).spec or record.backend
        seed = record.seed or run.header.options.get("seed", 0)
        return shlex.join(["collconf", "replay", record.case, "--backend", spec, "--seed", str(seed)])


def details_of(library: Library) -> str:
    """`implementation legacy, nccl 2.27.5, driver 580.65`."""
    details = {"implementation": library.implementation} | library.details
    return one_line(", ".join(f"{name} {value}" for name, value in details.items() if value), 400)


def start_of(run: Run) -> datetime | None:
    try:
        # Python 3.10 does not read the Z suffix.
        started = datetime.fromisoformat(run.header.started.replace("Z", "+00:00"))
        return started.replace(tzinfo=started.tzinfo or timezone.utc).astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return None


def in_order(runs: Sequence[Run]) -> list[Run]:
    """Oldest first; as given, if any run does not say when it started."""
    if not all(start_of(run) for run in runs):
        return list(runs)
    return sorted(runs, key=lambda run: start_of(run) or datetime.min)


def build_of(run: Run, backend: str) -> Build:
    library = _declared(run, backend).library
    if not library.version:
        library = _libraries(run, backend)[0]
    versions = run.header.versions
    name, version = library.name, library.version
    if not version:
        name = backend if backend in versions else "torch" if "torch" in versions else ""
        version = versions.get(name, "")
    settings = " ".join(f"{key}={value}" for key, value in sorted(library.settings.items()))
    torch, label = versions.get("torch", ""), run.header.label
    details = tuple(each for each in library.details.items() if each[0] != "driver")
    about = _hardware(run), library.implementation, tuple(sorted(details)), _shares_gpus(run), run.is_soak
    return Build(backend, label, name, version, torch, settings, *about)


def merge(runs: Sequence[Run]) -> list[Column]:
    nights: dict[Build, list[Night]] = defaultdict(list)
    for run in in_order(runs):
        records: dict[str, list[CaseRecord]] = {backend.name: [] for backend in run.header.backends}
        for record in run.cases:
            records.setdefault(record.backend, []).append(record)
        for soak in run.soaks:
            records.setdefault(soak.backend, [])
        for backend, own in records.items():
            series = nights[build_of(run, backend)]
            night = next((each for each in reversed(series) if _is_further_shard(each, run)), None)
            if night is None:
                series.append(night := Night())
            _add(night, run, own)
            night.soaks += [soak for soak in run.soaks if soak.backend == backend]
    # Labels keep the order in which they ran, so that "before" stands left of "after".
    builds = sorted(nights, key=lambda build: (build.soak, natural(build.backend), natural(build.version)))
    return [_column(title, build, nights[build]) for build, title in zip(builds, titles(builds), strict=True)]


def titles(builds: Sequence[Build]) -> list[str]:
    """A distinct name for each build: its backend and label, and whatever else tells it from the others."""
    names = [one_line(f"{b.backend} ({b.label})" if b.label else b.backend, 200) for b in builds]
    details: list[Callable[[Build], str]] = [
        lambda build: "soak" * build.soak,
        lambda build: build.implementation and f"({build.implementation})",
        lambda build: build.version,
        lambda build: build.torch and f"on torch {build.torch}",
        *(partial(_detail, name) for name in _detail_names(builds)),
        lambda build: SHARED * build.shared,
        lambda build: build.hardware and f"on {build.hardware}",
        lambda build: build.settings,
    ]
    for detail in details:
        seen = defaultdict(set)
        for name, build in zip(names, builds, strict=True):
            seen[name].add(detail(build))
        names = [
            f"{name} {one_line(detail(build), 80)}".strip() if len(seen[name]) > 1 else name
            for name, build in zip(names, builds, strict=True)
        ]
    uses = Counter(names)
    return [
        f"{name} #{index + 1}" if uses[name] > 1 or not name else name for index, name in enumerate(names)
    ]


def _detail_names(builds: Sequence[Build]) -> list[str]:
    """The one that is named like a backend comes first, so that NCCL's version is preferred to CUDA's."""
    names = {name for build in builds for name, _ in build.details}
    return sorted(names, key=lambda name: (not any(name in build.backend for build in builds), name))[:8]


def _detail(name: str, build: Build) -> str:
    value = dict(build.details).get(name)
    return f"with {name} {value}" if value else ""


def _shares_gpus(run: Run) -> bool:
    options, accelerators = run.header.options, run.header.machine.get("accelerators")
    return bool(options.get("share_devices") and accelerators and options.get("devices") != ["cpu"])


def _declared(run: Run, backend: str) -> Backend:
    return next((each for each in run.header.backends if each.name == backend), Backend(backend))


def _libraries(run: Run, backend: str) -> list[Library]:
    loaded = [each.library for each in run.end.loaded if each.backend == backend] if run.end else []
    return loaded or [_declared(run, backend).library]


def _hardware(run: Run) -> str:
    machine = run.header.machine
    accelerators = machine.get("accelerators") or []
    names = {str(each) for each in accelerators} if isinstance(accelerators, list) else {str(accelerators)}
    # Only the architecture: the rest of a platform string changes with every kernel update.
    architecture = re.findall(r"x86_64|aarch64|arm64|ppc64le|s390x|riscv64", str(machine.get("platform")))
    return ", ".join([*sorted(names), *architecture[:1]])


def _is_further_shard(night: Night, run: Run) -> bool:
    header, first = run.header, night.runs[0].header
    return (
        len(header.shard) == 2
        and header.shard[1:] == first.shard[1:]
        and all(header.shard != other.header.shard for other in night.runs)
        and all(header.options.get(key) == first.options.get(key) for key in ("seed", "profile"))
        and header.filters == first.filters
        and header.job == first.job
        and (bool(header.job) or _started_together(night.runs[0], run))
    )


def _started_together(first: Run, other: Run) -> bool:
    one, another = start_of(first), start_of(other)
    return one is None or another is None or abs(another - one) <= SHARD_WINDOW


def _add(night: Night, run: Run, records: list[CaseRecord]) -> None:
    night.runs.append(run)
    for record in records:
        kept = night.cases.setdefault(record.case, record)
        if kept is not record:
            night.repeats.setdefault(record.case, [kept]).append(record)
            night.cases[record.case] = min(kept, record, key=gravity)


def _column(title: str, build: Build, nights: list[Night]) -> Column:
    cases: dict[str, CaseRecord] = {}
    repeats: dict[str, list[CaseRecord]] = {}
    for night in nights:
        cases.update(night.cases)
        repeats = {case: each for case, each in repeats.items() if case not in night.cases} | night.repeats
    # Sorted, so that no rendering depends on which worker or shard finished first.
    return Column(title, build, nights, {case: cases[case] for case in sorted(cases)}, repeats)
