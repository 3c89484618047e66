"""Records as pandas tables, and the matrices counted from them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from reports.axes import axes_of
from reports.columns import build_of, merge, start_of
from reports.reading import Run
from reports.records import CaseRecord
from reports.states import state_of
from reports.text import natural

#: Only the commonest axes get a column, so that a file with an axis for each record stays cheap.
MAX_AXES = 40

_FIELDS: dict[str, Any] = {
    "backend": str,
    "case": str,
    "op": str,
    "device": str,
    "world_size": "int64",
    "verdict": str,
    "known": bool,
    "unexpected": bool,
    "clause": str,
    "advisories": object,
    "message": str,
    "seconds": float,
    "topic": str,
    "bytes": "int64",
    "seed": None,
    "reason": str,
    "note": str,
    "replay": str,
    "detection_seconds": float,
    "recovery_seconds": float,
}

#: The counts of each state, by row and then by column.
Matrix = dict[str, dict[str, dict[str, int]]]


def axes_frame(records: Sequence[CaseRecord]) -> pd.DataFrame:
    """One row for each record and one categorical column for each axis; "" where an axis does not apply."""
    axes = [axes_of(record) for record in records]
    uses = Counter(name for each in axes for name in each)
    columns = {
        "op": [record.op for record in records],
        "world_size": [str(record.world_size) for record in records],
        "device": [record.device for record in records],
    }
    for name in sorted({"dtype", "operator", "layout", *(name for name, _ in uses.most_common(MAX_AXES))}):
        if name not in columns:
            columns[name] = [each.get(name, "") for each in axes]
    return pd.DataFrame({name: _categorical(values) for name, values in columns.items()})


def records_frame(runs: Sequence[Run]) -> pd.DataFrame:
    """Every record of `runs`, with the run that it came from: what `reports.load` returns."""
    titles = {column.build: column.title for column in merge(runs)}
    records = [record for run in runs for record in run.cases]
    fields: dict[str, Any] = {name: [getattr(record, name) for record in records] for name in _FIELDS}
    fields["clause"] = [clause or "" for clause in fields["clause"]]
    frame = pd.DataFrame({name: pd.Series(fields[name], dtype=kind) for name, kind in _FIELDS.items()})
    frame["state"] = pd.Series([state_of(record) for record in records], dtype=str)

    origins = []
    for run in runs:
        builds = {backend: build_of(run, backend) for backend in {record.backend for record in run.cases}}
        shared = (str(run.header.machine.get("host") or ""), run.header.id, str(run.path), start_of(run))
        origin = {name: (titles[b], b.label, b.version, *shared) for name, b in builds.items()}
        origins += [origin[record.backend] for record in run.cases]
    source = pd.DataFrame(origins, columns=["column", "label", "version", "host", "run", "file", "started"])
    source["started"] = pd.to_datetime(source["started"], utc=True, errors="coerce")

    axes = axes_frame(records).astype(str)
    return pd.concat([frame, source, axes[[n for n in axes if n not in frame and n not in source]]], axis=1)


def matrix(results: Sequence[tuple[str, str, str]]) -> Matrix:
    """Count results, each given as its row, its column and its state. Rows come in natural order."""
    frame = pd.DataFrame(results, columns=["row", "column", "state"], dtype=object)
    cells: Matrix = {row: {} for row in sorted(frame["row"].unique(), key=natural)}
    for row, column, state, count in frame.value_counts().reset_index().itertuples(index=False):
        cells[row].setdefault(column, {})[state] = int(count)
    return cells


def _categorical(values: list[str]) -> "pd.Categorical[str]":
    # Categories in natural order, so that codes sort as a reader expects.
    categories = sorted(set(values), key=natural)
    code = {value: index for index, value in enumerate(categories)}
    return pd.Categorical.from_codes([code[value] for value in values], pd.Index(categories, dtype=object))
