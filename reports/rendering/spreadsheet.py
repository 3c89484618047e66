"""Every record as a row of CSV."""

import csv
import io
import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from reports.analysis.frames import records_frame
from reports.analysis.model import Report
from reports.text import printable

# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|\t")


def csv_text(report: Report) -> str:
    # The paths of the machine that made the report are of no use to whoever it is published for.
    frame = records_frame(report.runs, report.columns).drop(columns="file")
    frame["advisories"] = frame["advisories"].map(" ".join)
    # Formatting a timestamp for every row would take longer than all the rest.
    frame["started"] = frame["started"].astype("category").cat.rename_categories(lambda at: at.isoformat())
    # The standard writer is quicker than `DataFrame.to_csv`.
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, frame.columns))
    writer.writerows(zip(*(_cells(frame[name]) for name in frame.columns), strict=True))
    return out.getvalue()


def _cells(column: "pd.Series[Any]") -> list[Any]:
    if not is_string_dtype(column.dtype):
        return list(column.astype(object).where(column.notna(), ""))
    values: list[Any] = np.asarray(column, dtype=object).tolist()
    changed = {text: cell for text in set(values) if isinstance(text, str) and (cell := _cell(text)) != text}
    return [changed.get(value, value) for value in values] if changed else values


def _cell(text: str) -> str:
    return f"'{printable(text)}" if _FORMULA.match(text) else printable(text)
