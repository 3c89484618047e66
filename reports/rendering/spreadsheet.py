"""Every record as a row of CSV."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from reports.analysis.frames import records_table
from reports.analysis.model import Report
from reports.text import printable

# A spreadsheet runs a cell that starts like this as a formula.
_FORMULA = re.compile(r"\s*[=+\-@]|\t")


def csv_text(report: Report) -> str:
    table = records_table(report.runs, report.columns)
    # The paths of the machine that made the report are of no use to whoever it is published for.
    del table["file"]
    table["advisories"] = list(map(" ".join, table["advisories"]))
    # Formatting a timestamp for every row would take longer than all the rest.
    started = {at: at and at.isoformat() for at in set(table["started"])}
    table["started"] = [started[at] for at in table["started"]]
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, table))
    writer.writerows(zip(*map(_cells, table.values()), strict=True))
    return out.getvalue()


def _cells(values: Sequence[Any]) -> Sequence[Any]:
    if not values or not isinstance(values[0], str):
        return values
    changed = {text: cell for text in set(values) if (cell := _cell(text)) != text}
    return [changed.get(value, value) for value in values] if changed else values


def _cell(text: str) -> str:
    return f"'{printable(text)}" if _FORMULA.match(text) else printable(text)
