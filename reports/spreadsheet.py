"""Every record as a row of CSV."""

import re
from collections.abc import Sequence

from pandas.api.types import is_string_dtype

from reports.frames import records_frame
from reports.reading import Run
from reports.text import printable

# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|\t")


def csv_text(runs: Sequence[Run]) -> str:
    # The paths of the machine that made the report are of no use to whoever it is published for.
    frame = records_frame(runs).drop(columns="file")
    frame["advisories"] = frame["advisories"].map(" ".join)
    for name in frame.columns:
        if is_string_dtype(frame[name]):
            changed = {text: cell for text in frame[name].unique() if (cell := _cell(text)) != text}
            if changed:
                frame[name] = [changed.get(text, text) for text in frame[name]]
    # Formatting a timestamp for every row would take longer than all the rest.
    frame["started"] = frame["started"].astype("category").cat.rename_categories(lambda at: at.isoformat())
    return frame.to_csv(index=False, header=[_cell(name) for name in frame.columns], lineterminator="\n")


def _cell(text: str) -> str:
    return "'" * bool(_FORMULA.match(text)) + printable(text)
