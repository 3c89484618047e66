"""Every record as a row of CSV."""

import re

from pandas.api.types import is_string_dtype

from reports.frames import records_frame
from reports.model import Report
from reports.text import printable

# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|\t")


def csv_text(report: Report) -> str:
    # The paths of the machine that made the report are of no use to whoever it is published for.
    frame = records_frame(report.runs, report.columns).drop(columns="file")
    frame["advisories"] = frame["advisories"].map(" ".join)
    for name in frame.columns:
        if name != "seed" and is_string_dtype(frame[name].dtype):
            changed = {text: cell for text in set(frame[name].tolist()) if (cell := _cell(text)) != text}
            if changed:
                frame[name] = [changed.get(text, text) for text in frame[name].tolist()]
    # Formatting a timestamp for every row would take longer than all the rest.
    frame["started"] = frame["started"].astype("category").cat.rename_categories(lambda at: at.isoformat())
    return frame.to_csv(index=False, header=[_cell(name) for name in frame.columns], lineterminator="\n")


def _cell(text: str) -> str:
    return f"'{printable(text)}" if _FORMULA.match(text) else printable(text)
