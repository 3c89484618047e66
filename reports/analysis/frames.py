"""Records as pandas tables, and the matrices counted from them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from reports.analysis.axes import axes_of, ordered
from reports.reading.columns import Column, build_of, start_of
from reports.reading.files import Run
from reports.records import CaseRecord
from reports.states import state_of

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
    # A seed can have more than 63 bits.
    "seed": object,
    "reason": str,
    "note": str,
    "replay": str,
    "detection_seconds": float,
    "recovery_seconds": float,
}

#: The counts of each state, by collective and then by column.
Matrix = dict[str, dict[str, dict[str, int]]]


def axes_frame(records: Sequence[CaseRecord]) -> pd.DataFrame:
    """One row for each record and one categorical column for each axis; "" where an axis does not apply."""
    axes = list(map(axes_of, records))
    commonest = [name for name, _ in Counter(chain.from_iterable(axes)).most_common(MAX_AXES)]
    own = {name: list(map(attrgetter(name), records)) for name in ("op", "world_size", "device")}
    names = sorted({"dtype", "operator", "layout", *commonest} - set(own))
    columns = own | {name: [each.get(name, "") for each in axes] for name in names}
    return pd.DataFrame({name: _categorical(name, values) for name, values in columns.items()})


def records_frame(runs: Sequence[Run], columns: Sequence[Column]) -> pd.DataFrame:
    """Every record of `runs`, with the run that it came from: what `reports.load` returns."""
    titles = {column.build: column.title for column in columns}
    records = [record for run in runs for record in run.cases]
    rows = list(map(attrgetter(*_FIELDS), records))
    frame = pd.DataFrame(rows, columns=list(_FIELDS), dtype=object)
    frame["clause"] = [record.clause or "" for record in records]
    frame = frame.astype(_FIELDS)
    frame["state"] = pd.Series([state_of(record) for record in records], dtype=str)

    origins = []
    for run in runs:
        builds = {backend: build_of(run, backend) for backend in {record.backend for record in run.cases}}
        shared = (str(run.header.machine.get("host") or ""), run.header.id, str(run.path), start_of(run))
        origin = {name: (titles[b], b.label, b.version, *shared) for name, b in builds.items()}
        origins += [origin[record.backend] for record in run.cases]
    source = pd.DataFrame(origins, columns=["column", "label", "version", "host", "run", "file", "started"])
    source["started"] = pd.to_datetime(source["started"], utc=True, errors="coerce")

    axes = axes_frame(records)
    unclaimed = [name for name in axes.columns if name not in frame and name not in source]
    return pd.concat([frame, source, axes[unclaimed].astype(str)], axis=1)


def matrix(results: Sequence[tuple[str, str, str]]) -> Matrix:
    """Count results, each given as its collective, its column and its state."""
    counts = Counter(results)
    cells: Matrix = {row: {} for row in ordered("op", (row for row, _, _ in counts))}
    for (row, column, state), count in counts.items():
        cells[row].setdefault(column, {})[state] = count
    return cells


def _categorical(axis: str, values: list[Any]) -> "pd.Categorical[str]":
    """`values` as text, with the categories ordered so that codes sort as a reader expects."""
    names = {value: str(value) for value in set(values)}
    place = {name: index for index, name in enumerate(ordered(axis, names.values()))}
    code = {value: place[name] for value, name in names.items()}
    codes = np.fromiter(map(code.__getitem__, values), dtype=np.intp, count=len(values))
    return pd.Categorical.from_codes(codes, pd.Index(list(place), dtype=object))
