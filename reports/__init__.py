"""The results format, and everything that is rendered from it."""

from __future__ import annotations

import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from reports.reading.files import ResultsError, read_all

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["ResultsError", "load"]


def load(*paths: str | PathLike[str]) -> DataFrame:
    """Read results files or report directories into a DataFrame with one row for each case record.

    Raises `ResultsError` for a file that cannot be read, and warns about one that was cut off.
    """
    # Every rank process imports this package, and none of them needs pandas.
    from reports.analysis.frames import records_frame
    from reports.reading.columns import merge

    runs = read_all([Path(path) for path in paths])
    for run in runs:
        for warning in run.warnings:
            warnings.warn(warning, stacklevel=2)
    return records_frame(runs, merge(runs))
