"""The results format, and everything that is rendered from it."""

from __future__ import annotations

import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from reports.reading.files import ResultsError, Run, read_all

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["ResultsError", "load", "load_soak"]


def load(*paths: str | PathLike[str]) -> DataFrame:
    """Read results files or report directories into a DataFrame with one row for each case record.

    Raises `ResultsError` for a file that cannot be read, and warns about one that was cut off.
    """
    # Every rank process imports this package, and none of them needs pandas.
    from reports.analysis.frames import records_frame
    from reports.reading.columns import merge

    runs = _read(paths)
    return records_frame(runs, merge(runs))


def load_soak(*paths: str | PathLike[str]) -> DataFrame:
    """Like `load`, with one row for each call and size that a soak timed in each of its worlds."""
    from reports.analysis.frames import series_frame
    from reports.reading.columns import merge

    runs = _read(paths)
    return series_frame(runs, merge(runs))


def _read(paths: tuple[str | PathLike[str], ...]) -> list[Run]:
    runs = read_all([Path(path) for path in paths])
    for run in runs:
        for warning in run.warnings:
            warnings.warn(warning, stacklevel=3)
    return runs
