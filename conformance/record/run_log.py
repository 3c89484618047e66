"""The controller's log of one run: it writes the results, and finds stale known failures at the end."""

import os
import platform
import shlex
import socket
import time
import uuid
from collections import Counter, defaultdict
from datetime import datetime, timezone
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from conformance.adapter.capabilities import unknown_values
from conformance.forkserver.memory import memory
from conformance.known.capability_files import Measured
from conformance.known.failure_files import write_entries
from conformance.known.failures import KnownFailures
from conformance.options import Options
from conformance.pool.target import Target
from conformance.record.case_runner import FinishedCase
from conformance.record.replay_command import absolute_spec
from conformance.record.results_file import ResultsFile
from conformance.spec.clauses import CLAUSES
from conformance.suite import catalog
from reports.records import SCHEMA, Backend, CaseRecord, EndRecord, Loaded, RunRecord, SoakRecord
from reports.text import listing, plural

#: A backend, and the place of an entry among its known failures.
EntryKey = tuple[str, int]


class RunLog:
    def __init__(
        self, results: ResultsFile, options: Options, targets: list[Target], filters: list[str]
    ) -> None:
        self.results, self.options = results, options
        self.targets = {target.name: target for target in targets}
        self.filters = _filters(options) + filters
        #: How many cases were selected, and how many of them have a record.
        self.planned = self.finished = 0
        self._left_out = 0
        #: The first case that was left for want of time.
        self.start_at = ""
        self.counts: Counter[str] = Counter()
        self.unexpected: list[CaseRecord] = []
        self.notes = [
            f"the adapter of {target.spec} resets the library before every case: {target.description.resets}"
            for target in targets
            if target.description.resets
        ]
        self.notes += [
            f"the adapter of {target.spec} declares values that no case has: {listing(values)}"
            for target in targets
            if (values := unknown_values(target.capabilities))
        ]
        self.notes += [
            f"on {target.name}, ranks shared a card wherever a world had more ranks than there are cards, and then "
            f"talked over {target.capabilities.shared_transport}"
            for target in targets
            if options.share_devices and target.capabilities.exclusive_devices and target.devices != ["cpu"]
        ]
        #: For each backend and mistake in its adapter, the case that reports it.
        self._mistakes: dict[tuple[str, ...], str] = {}
        self._start, self._started = time.monotonic(), datetime.now(timezone.utc)
        self._loaded: list[Loaded] = []
        self._widest = 0
        #: For each entry, the cases of its that passed; and the entries with a case that did not.
        self._passed: dict[EntryKey, set[str]] = defaultdict(set)
        self._in_force: set[EntryKey] = set()
        self._stale: list[EntryKey] = []
        self._measured = Measured()

    def _header(self) -> RunRecord:
        targets = list(self.targets.values())
        options = msgspec.to_builtins(self.options)
        return RunRecord(
            SCHEMA,
            uuid.uuid4().hex,
            self._started.isoformat(timespec="seconds"),
            self.options.label,
            {
                "collconf": version("collective-conformance"),
                "python": platform.python_version(),
                "torch": targets[0].description.torch_version,
            },
            {
                "host": socket.gethostname(),
                "platform": platform.platform(),
                "cpus": len(os.sched_getaffinity(0)),
                "memory": memory().total,
                "accelerators": sorted(
                    {n for t in targets for names in t.description.devices.values() for n in names}
                ),
                "nodes": [node.name for node in targets[0].nodes],
            },
            {
                name: options[name]
                for name in options
                if name not in ("cases", "exclude", "live", "debug_rank")
            },
            self.filters,
            list(self.options.shard),
            self.planned,
            [
                Backend(
                    target.name, absolute_spec(target.spec), target.description.library, target.not_covered
                )
                for target in targets
            ],
            list(CLAUSES.values()),
            job=os.environ.get("COLLCONF_JOB") or os.environ.get("GITHUB_RUN_ID", ""),
            scenarios={name: scenario.tries for name, (_, scenario) in catalog.SCENARIOS.items()},
        )

    def append(self, record: CaseRecord | SoakRecord | EndRecord) -> None:
        if not self.results.started:
            self.results.append(self._header())
        self.results.append(record)

    def enter(self, finished: FinishedCase, loaded: list[Loaded]) -> None:
        record = finished.record
        if record.broken == ["adapter.methods"] and record.unexpected:
            first = self._mistakes.setdefault((record.backend, *record.diagnoses), record.case)
            if first != record.case:
                text = f"not judged, because of the adapter's mistake that {first} reports"
                unjudged: dict[str, Any] = {"clause": None, "broken": [], "ranks": [], "counterexample": None}
                record = finished.record = replace(record, verdict="skipped", message=text, **unjudged)
        if record.counterexample:
            saved = shlex.quote(
                str(self.results.save_counterexample(record, self.targets[record.backend].spec))
            )
            record.replay = record.replay.replace(f"replay {record.case} ", f"replay {saved} ", 1)
        for each in (*finished.late, record):
            self._enter_record(each)
        self.finished += 1
        self._left_out += finished.left_out
        for index in finished.matched + finished.excusing:
            if record.verdict == "pass" and index not in finished.excusing:
                self._passed[record.backend, index].add(record.case)
            else:
                self._in_force.add((record.backend, index))
        if finished.gave_up and finished.gave_up not in self.notes:
            self.notes.append(finished.gave_up)
        for build in loaded:
            same = next((old for old in self._loaded if replace(old, ranks=build.ranks) == build), None)
            if same:
                same.ranks = sorted({*same.ranks, *build.ranks})
            else:
                self._loaded.append(build)

    def _enter_record(self, record: CaseRecord) -> None:
        self.append(record)
        self.counts[record.verdict] += 1
        self._widest = max(self._widest, record.world_size)
        if record.unexpected:
            required = [clause for clause in record.advisories if clause in self.options.require]
            self.unexpected.append(
                replace(
                    record, ranks=[], mismatches=[], timeline=[], checked=[], axes={}, advisories=required
                )
            )
        self._measured.add(record)

    def find_stale(self) -> bool:
        """An entry is stale if all of its cases ran and passed: those of the default profile too."""
        partial = [text for text in self.filters if not text.startswith(("--world-sizes", "--devices"))]
        if partial or self.options.shard:
            return False
        for spec, target in self.targets.items():
            suspects = [
                index
                for index, entry in enumerate(target.known)
                if self._passed[spec, index] and (spec, index) not in self._in_force
                if not entry.varying and not entry.inherited
                # With other settings, a fault of the default ones need not show.
                if entry.settings or not target.swept
            ]
            if suspects and (self.options.profile == "smoke" or self.options.world_sizes):
                known = KnownFailures([target.known[index] for index in suspects])
                for case in catalog.profile_cases(Options(), target.devices, target.capabilities):
                    for place in known.matching(case) if case.steps else ():
                        if case.id not in self._passed[spec, suspects[place]]:
                            self._in_force.add((spec, suspects[place]))
            self._stale += [(spec, index) for index in suspects if (spec, index) not in self._in_force]
        return any(not self.targets[spec].known[index].lenient for spec, index in self._stale)

    def close(self, status: str, exit_code: int) -> None:
        stale = []
        for spec, index in self._stale:
            entry = self.targets[spec].known[index]
            text = f"{entry.origin}: all {len(self._passed[spec, index])} of its cases passed on {spec}: {entry.reason}"
            if entry.lenient:
                self.notes.append(f"a known failure is fixed in this build. {text}")
            else:
                stale.append(text)
        nodes = next(iter(self.targets.values())).nodes
        if 0 < self._widest < len(nodes):
            unused = ", ".join(node.name for node in nodes[self._widest :])
            self.notes.append(f"no rank ran on {unused}; --world-sizes all uses every slot")
        seconds = round(time.monotonic() - self._start, 2)
        self.append(
            EndRecord(
                status,
                exit_code,
                seconds,
                dict(self.counts),
                stale,
                self.notes,
                self._loaded,
                self._left_out,
                self.start_at,
            )
        )

    def write(self, write_expect: Path | None = None, write_capabilities: Path | None = None) -> list[str]:
        """Write the files that were asked for, and say so."""
        lines = []
        if write_expect:
            self._write_expect(write_expect)
            lines.append(f"known failures: {write_expect}")
        if write_capabilities:
            (target,) = self.targets.values()
            self._measured.write(write_capabilities, target.capabilities)
            lines.append(f"capabilities: {write_capabilities}")
            if failing := [record.case for record in self.unexpected]:
                left = f"{plural(len(failing), 'failing case')}, left for --write-expect"
                lines.append(f"it declares the calls of {left}: {listing(failing, limit=4)}")
        return lines

    def _write_expect(self, path: Path) -> None:
        several = len({target.spec for target in self.targets.values()}) > 1
        kept = [
            replace(
                entry,
                backends=(target.spec,) if several else entry.backends,
                varying=entry.varying or entry.inherited,
            )
            for name, target in self.targets.items()
            for index, entry in enumerate(target.known)
            if (name, index) not in self._stale
        ]
        limits: dict[str, dict[str, Any]] = {
            name: {
                "backends": (target.spec,) * several,
                "settings": target.description.library.settings if target.swept else {},
            }
            for name, target in self.targets.items()
        }
        write_entries(path, kept, self.unexpected, limits)


def _filters(options: Options) -> list[str]:
    filters = []
    for flag, globs in (("--case", options.cases), ("--exclude", options.exclude)):
        filters += [f"{flag} {glob}" for glob in globs[:10]]
        filters += [f"{flag} and {len(globs) - 10} more"] if len(globs) > 10 else []
    for flag, values in (("--world-sizes", options.world_sizes), ("--sizes", options.sizes)):
        filters += [f"{flag} {','.join(map(str, values))}"] if values else []
    return filters + (["--no-faults"] if options.no_faults else [])
