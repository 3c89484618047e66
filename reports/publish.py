"""Writing a report's files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from reports.badge import badge
from reports.markdown import report_markdown
from reports.model import assess
from reports.page import report_page
from reports.reading import ResultsError, Run, has_results, locate, read_all
from reports.spreadsheet import csv_text
from reports.text import printable


def publish(sources: Sequence[Path], directory: Path) -> Path:
    """Render the results in `sources` into `directory`, and return the path of the page."""
    return publish_runs(read_all(sources), directory, keep=sources)


def publish_runs(runs: Sequence[Run], directory: Path, keep: Sequence[Path]) -> Path:
    report = assess(runs)
    files = {
        directory / "index.html": report_page(report),
        directory / "summary.md": report_markdown(report),
        directory / "results.csv": csv_text(runs),
        directory / "badge.svg": badge(report),
    }
    write_all(files, keep)
    return directory / "index.html"


def write_all(files: Mapping[Path, str], keep: Sequence[Path]) -> None:
    """Write each file whole or not at all; or none of them, if one would replace the results in `keep`."""
    inputs = [locate(path) for path in keep if has_results(path)]
    for path in files:
        if path.exists() and any(path.samefile(each) for each in inputs):
            raise ResultsError(printable(f"{path}: this is an input, and would be overwritten"))
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        _write(path, text.encode("utf-8", "backslashreplace"))


def _write(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        # A pipe or a terminal, such as /dev/stdout, must be written to and not replaced.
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
