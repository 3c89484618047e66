"""Records as pandas tables, and the matrices counted from them."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, repeat
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import pandas as pd

from reports.analysis.axes import axes_of, ordered
from reports.reading.columns import Build, Column, build_of, start_of
from reports.reading.files import Run
from reports.records import CaseRecord
from reports.states import state_of

#: Only the commonest axes get a column, so that a file with an axis for each record stays cheap.
MAX_AXES = 40
#: Few cases have these, and those that do have no others.
_OF_WORKLOADS = ("workload", "variant", "mesh", "source", "target", "shards")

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

_ORIGIN = ("column", "label", "version", "host", "run", "file", "started")

#: The counts of each state, by collective and then by column.
Matrix = dict[str, dict[str, dict[str, int]]]


def _axis_values(records: Sequence[CaseRecord]) -> dict[str, list[Any]]:
    """Each record's value on each axis; "" where an axis does not apply."""
    axes = list(map(axes_of, records))
    counts = Counter(chain.from_iterable(axes))
    commonest = [name for name, _ in counts.most_common(MAX_AXES)]
    commonest += [name for name in _OF_WORKLOADS if name in counts and "workload" in counts]
    own = {name: list(map(attrgetter(name), records)) for name in ("op", "world_size", "device")}
    names = sorted({"dtype", "operator", "layout", *commonest} - set(own))
    return own | {name: list(map(dict.get, axes, repeat(name), repeat(""))) for name in names}


def axes_frame(records: Sequence[CaseRecord]) -> pd.DataFrame:
    """One row for each record and one categorical column for each axis."""
    return pd.DataFrame({name: _categorical(name, values) for name, values in _axis_values(records).items()})


def records_table(runs: Sequence[Run], columns: Sequence[Column]) -> dict[str, Sequence[Any]]:
    """Every record of `runs`, with the run that it came from, as a list of values for each name."""
    titles = {column.build: column.title for column in columns}
    records = [record for run in runs for record in run.cases]
    table: dict[str, Sequence[Any]] = {name: list(map(attrgetter(name), records)) for name in _FIELDS}
    table["clause"] = [record.clause or "" for record in records]
    table["state"] = list(map(state_of, records))

    origins = []
    for run in runs:
        origin = {name: _origin(run, name, titles) for name in {record.backend for record in run.cases}}
        origins += [origin[record.backend] for record in run.cases]
    for place, name in enumerate(_ORIGIN):
        table[name] = list(map(itemgetter(place), origins))
    return table | {name: values for name, values in _axis_values(records).items() if name not in table}


def records_frame(runs: Sequence[Run], columns: Sequence[Column]) -> pd.DataFrame:
    """What `reports.load` returns."""
    table = records_table(runs, columns)
    frame = pd.DataFrame(table, dtype=object)
    frame["started"] = pd.to_datetime(frame["started"], utc=True, errors="coerce")
    return frame.astype({name: _FIELDS.get(name, str) for name in table if name != "started"})


def _origin(run: Run, backend: str, titles: dict[Build, str]) -> tuple[object, ...]:
    build, host = build_of(run, backend), str(run.header.machine.get("host") or "")
    return titles[build], build.label, build.version, host, run.header.id, str(run.path), start_of(run)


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
