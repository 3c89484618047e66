"""One night of a scheduled job: the run, its changes since the night before, and the trend."""

import gzip
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path

import click

from conformance.record.results_file import check_directory
from reports.commands import diff
from reports.rendering.publish import publish

#: How many nights the trend shows. Older ones stay on disk.
NIGHTS = 14


def night(run: Callable[[], int], directory: Path, nights: Path) -> int:
    check_directory(nights)
    results, summary = directory / "results.jsonl", directory / "job-summary.md"
    before = results.stat().st_mtime_ns if results.exists() else None
    code = run()
    if not results.exists() or results.stat().st_mtime_ns == before:
        if directory.is_dir():
            summary.write_text(f"The run did not start (exit {code}); see the log.\n")
        return code or 5
    earlier = sorted(nights.glob("night-*.jsonl.gz"))[-(NIGHTS - 1) :]
    last = earlier[-1] if earlier else nights / "the-night-before"
    changes = directory / "diff.md"
    arguments = [
        last,
        results,
        "--missing-ok",
        "--allow-known",
        "--markdown",
        changes,
        "--html",
        directory / "diff.html",
    ]
    try:
        diff([str(argument) for argument in arguments], standalone_mode=False)
    except SystemExit as regression:
        code = code or int(regression.code or 0)
    publish([*earlier, results], directory)
    summary.write_bytes(changes.read_bytes() + b"\n" + (directory / "summary.md").read_bytes())
    # A night that was cut short would hide the next night's regressions in the cases that it never reached.
    if code in (0, 1):
        nights.mkdir(parents=True, exist_ok=True)
        kept = nights / f"night-{datetime.now(timezone.utc):%Y%m%dT%H%M%S}.jsonl.gz"
        kept.write_bytes(gzip.compress(results.read_bytes()))
        click.echo(f"kept as {kept}")
    return code
