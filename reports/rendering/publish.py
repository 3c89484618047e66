"""Writing a report's files."""

import gc
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from reports.analysis.changes import Diff
from reports.analysis.model import assess
from reports.reading.files import ResultsError, Run, has_results, locate, read_all
from reports.rendering.badge import badge
from reports.rendering.markdown import diff_markdown, report_markdown
from reports.rendering.page import diff_page, report_page
from reports.rendering.spreadsheet import csv_text
from reports.rendering.terminal import diff_summary
from reports.text import printable


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Records hold no cycles, and scanning them again and again takes a third of a large report's time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_without_cycle_collection()
def publish(sources: Sequence[Path], directory: Path, warn: Callable[[str], None] | None = None) -> Path:
    """Render the results in `sources` into `directory`, and return the path of the page.

    The page shows the reader's warnings; `warn` is told of each as well.
    """
    runs = read_all(sources)
    if warn:
        for run in runs:
            for warning in run.warnings:
                warn(warning)
    return publish_runs(runs, directory, keep=sources)


@_without_cycle_collection()
def publish_runs(
    runs: Sequence[Run], directory: Path, keep: Sequence[Path], changes: Diff | None = None
) -> Path:
    report = assess(runs, changes)
    files = {
        directory / "index.html": report_page(report),
        directory / "summary.md": report_markdown(report),
        directory / "results.csv": csv_text(report),
        directory / "badge.svg": badge(report),
    }
    write_all(files, keep)
    return directory / "index.html"


def publish_diff(changes: Diff, markdown: Path | None, html: Path | None, keep: Sequence[Path]) -> None:
    """Write `changes` to the files that are given, and to the terminal."""
    renderings = ((markdown, diff_markdown), (html, diff_page))
    write_all({path: render(changes) for path, render in renderings if path}, keep)
    text = diff_summary(changes, width=shutil.get_terminal_size().columns, colour=sys.stdout.isatty())
    # An encoding error would exit with 1, which reads as a regression.
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def write_all(files: Mapping[Path, str], keep: Sequence[Path]) -> None:
    """Write each file whole or not at all; or none of them, if one would replace the results in `keep`."""
    inputs = [locate(path) for path in keep if has_results(path)]
    for path in files:
        if path.exists() and any(path.samefile(each) for each in inputs):
            raise ResultsError(printable(f"{path}: this is an input, and would be overwritten"))
    for path, text in files.items():
        write_whole(path, text.encode("utf-8", "backslashreplace"))


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink() or (path.exists() and not path.is_file()):
        # A link or a pipe, such as /dev/stdout, must be written to and not replaced.
        path.write_bytes(content)
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
