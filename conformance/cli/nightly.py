"""One night of a scheduled job: the run, its changes against the baseline, and the trend."""

import gzip
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import click
import msgspec

from conformance.errors import HarnessError
from conformance.record.results_file import check_directory
from reports.analysis.baseline import Baseline, advanced
from reports.analysis.changes import compare
from reports.reading.files import ResultsError, Run, read
from reports.records import EndRecord
from reports.rendering.publish import publish_diff, publish_runs, write_whole
from reports.text import printable

#: How many nights are kept, and shown in the trend.
NIGHTS = 14
_NIGHT_FILES = "night-*.jsonl.gz"
_BASELINE = "baseline.jsonl.gz"
_RESUME = "start-at.txt"


def where_to_resume(nights: Path) -> str:
    path = nights / _RESUME
    return path.read_text(errors="replace").strip() if path.is_file() else ""


def night(run: Callable[[], int], directory: Path, nights: Path, accept: bool = False) -> int:
    check_directory(nights)
    results, summary = directory / "results.jsonl", directory / "job-summary.md"
    before = results.stat().st_mtime_ns if results.exists() else None
    code = run()
    if not results.exists() or results.stat().st_mtime_ns == before:
        if directory.is_dir():
            summary.write_text(f"The run did not start (exit {code}); see the log.\n")
        return code or 5

    warnings: list[str] = []
    tonight = read(results)
    earlier = [each for path in sorted(nights.glob(_NIGHT_FILES))[-NIGHTS:] for each in _read(path, warnings)]
    baseline = _baseline(nights / _BASELINE, earlier, warnings)
    backends = {record.backend for each in tonight for record in each.cases}
    old = [each for backend, each in baseline.items() if backend in backends]
    if not old:
        warnings.append(printable(f"There are no earlier results in {nights}."))
    changes = compare(old, tonight, allow_known=True)
    # A night that was cut short is no ground for accepting anything.
    accept = accept and code in (0, 1) and not changes.gaps
    if changes.regressions and not accept:
        warnings.append("A regression fails every night until it is fixed, or accepted with --accept.")
    changes = replace(changes, warnings=warnings + changes.warnings, accepted=accept)
    code = code or int(changes.fails)

    if code in (0, 1):
        _keep(nights, results, advanced(baseline, tonight, accept=accept), tonight[-1].end)
    publish_diff(changes, directory / "diff.md", directory / "diff.html", keep=[results])
    publish_runs([*earlier[-(NIGHTS - 1) :], *tonight], directory, keep=[results], changes=changes)
    summary.write_bytes(b"\n".join((directory / name).read_bytes() for name in ("diff.md", "summary.md")))
    return code


def _read(path: Path, warnings: list[str]) -> list[Run]:
    """The runs in a kept file, or none and a warning if it is damaged."""
    try:
        runs = read(path)
    except ResultsError as error:
        warnings.append(f"A damaged file is left out: {error}")
        return []
    if any(run.end is None for run in runs):
        warnings.append(printable(f"A damaged file is left out: {path}: it is cut off"))
        return []
    return runs


def _baseline(path: Path, earlier: list[Run], warnings: list[str]) -> Baseline:
    """The stored baseline, or without one what the kept nights add up to."""
    stored = _read(path, warnings) if path.exists() else []
    return advanced({}, stored or earlier)


def _keep(nights: Path, results: Path, baseline: Baseline, end: EndRecord | None) -> None:
    kept = nights / f"night-{datetime.now(timezone.utc):%Y%m%dT%H%M%S%f}.jsonl.gz"
    records = [record for run in baseline.values() for record in (run.header, *run.cases, run.end)]
    try:
        write_whole(kept, gzip.compress(results.read_bytes()))
        # A night that ran all of a few chosen cases says nothing about where the others stand.
        if end and end.start_at:
            write_whole(nights / _RESUME, f"{end.start_at}\n".encode())
        if records:
            write_whole(nights / _BASELINE, gzip.compress(msgspec.json.Encoder().encode_lines(records)))
        for path in sorted(nights.glob(_NIGHT_FILES))[:-NIGHTS]:
            path.unlink()
    except OSError as error:
        raise HarnessError(f"cannot write {error.filename}: {error.strerror}") from None
    click.echo(printable(f"kept as {kept}"))
