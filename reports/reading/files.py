"""Results files into runs: forgiving about how a file was stored, strict about what it says."""

import codecs
import gzip
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from reports.reading.streams import Refused, lines, unpacked
from reports.records import SCHEMA, VERDICTS, CaseRecord, EndRecord, Record, RunRecord, SoakRecord
from reports.text import one_line

_MAX_WARNINGS = 20
_DECODER = msgspec.json.Decoder(Record)
_RUN_START = re.compile(rb'\{\s*"type"\s*:\s*"run"')
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_R = TypeVar("_R", RunRecord, CaseRecord, SoakRecord, EndRecord)


class ResultsError(Exception):
    """A results file cannot be used. The message names the file and the cause."""


@dataclass
class Run:
    header: RunRecord
    path: Path
    cases: list[CaseRecord] = field(default_factory=list)
    #: None when the run never wrote its last line.
    end: EndRecord | None = None
    #: What the reader had to leave out, each naming the file.
    warnings: list[str] = field(default_factory=list)
    soaks: list[SoakRecord] = field(default_factory=list)

    @property
    def is_soak(self) -> bool:
        return bool(self.soaks) or self.header.options.get("profile") == "soak"


class _NotJson(Exception):
    """A line does not parse, which is also how a cut-off one looks."""


def locate(path: Path) -> Path:
    """The results file that `path` stands for: itself, or the one in a report directory."""
    if not path.is_dir():
        return path
    for name in ("results.jsonl", "results.jsonl.gz"):
        if (path / name).exists():
            return path / name
    raise ResultsError(f"{one_line(str(path), 4096)}: this directory holds no results.jsonl")


def has_results(path: Path) -> bool:
    try:
        return locate(path).exists()
    except ResultsError:
        return False


def read(path: Path | str) -> list[Run]:
    """The runs in a results file or report directory, in file order."""
    path = Path(path)
    try:
        path = locate(path)
        with path.open("rb") as stored, unpacked(stored) as stream:
            return _runs(path, stream)
    except Refused as error:
        cause = str(error)
    except (gzip.BadGzipFile, zlib.error) as error:
        cause = f"damaged gzip data ({error})"
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
    raise ResultsError(f"{one_line(str(path), 4096)}: {one_line(cause, 400)}")


def read_all(paths: Sequence[Path]) -> list[Run]:
    """The runs of all `paths`. A run that is given twice counts once, so that it cannot pose as a trend."""
    runs: list[Run] = []
    for path in paths:
        for run in read(path):
            if not any((run.header, run.cases, run.soaks) == (r.header, r.cases, r.soaks) for r in runs):
                runs.append(run)
    return runs


def _lines(stream: BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    number = 0
    try:
        for number, raw in lines(stream):
            if line := raw.removeprefix(codecs.BOM_UTF8).strip():
                if b'"run"' in line:
                    yield from ((number, part) for part in _unglued(line))
                else:
                    yield number, line
    except EOFError:
        # A gzip stream that stops short takes its unfinished line with it; stand in for that line.
        yield number + 1, b"{"


def _unglued(line: bytes) -> list[bytes]:
    """Split off the run record that `cat` has joined to a last line without a newline."""
    found = _RUN_START.search(line, 1)
    if not found or _is_json(line) or not _is_json(line[found.start() :]):
        return [line]
    return [line[: found.start()].removesuffix(codecs.BOM_UTF8), line[found.start() :]]


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _runs(path: Path, stream: BufferedIOBase) -> list[Run]:
    runs: list[Run] = []
    name = one_line(str(path), 4096)
    # A line that does not parse is forgiven only as the last of its run.
    cut = 0
    for number, line in _lines(stream):
        ignored: set[str] = set()
        try:
            record = _record(line, ignored)
        except _NotJson:
            if not runs:
                raise Refused(f"not a results file: line {number} is not one whole JSON object") from None
            if cut:
                raise Refused(f"line {cut} is not valid JSON") from None
            cut = number
            runs[-1].warnings.append(f"{name} is cut off at line {number}; every record before it is kept.")
            continue
        except Refused as error:
            raise Refused(f"line {number}: {error}" if runs else str(error)) from None
        if isinstance(record, RunRecord):
            runs.append(Run(record, path))
            cut = 0
        elif not runs:
            raise Refused('not a results file: it does not start with a record of "type": "run"')
        elif cut:
            raise Refused(f"line {cut} is not valid JSON")
        elif isinstance(record, CaseRecord):
            runs[-1].cases.append(record)
        elif isinstance(record, SoakRecord):
            runs[-1].soaks.append(record)
        elif record is not None:
            runs[-1].end = record
        for what in ignored:
            warning, warnings = f"{name}: ignored {what}.", runs[-1].warnings
            if len(warnings) < _MAX_WARNINGS and warning not in warnings:
                warnings.append(warning)
    if not runs:
        raise Refused("the file is empty")
    return runs


def _record(line: bytes, ignored: set[str]) -> Record | None:
    """One record, or None for a type that a later release has added."""
    record: Record | None
    try:
        record = _DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        record = _foreign_record(line, ignored)
    if isinstance(record, RunRecord):
        _check_schema(record.schema)
    elif isinstance(record, CaseRecord):
        _check_ranges(record, "world_size", "bytes", "steps")
    elif isinstance(record, SoakRecord):
        _check_ranges(record, "world_size", "calls")
        for each in (*record.series, *record.pairs):
            _check_ranges(each, "bytes", "calls", "wrong")
    return record


def _check_schema(schema: object) -> None:
    if type(schema) is not int or schema < 1:
        raise Refused("not a results file: its run record has no whole number as `schema`")
    if schema > SCHEMA:
        raise Refused(
            f"written in schema {schema}, which is newer than schema {SCHEMA} that this release reads; "
            "upgrade collective-conformance"
        )


def _check_ranges(record: msgspec.Struct, *keys: str) -> None:
    for key in keys:
        if not 0 <= getattr(record, key) < 2**63:
            raise Refused(f"`{key}` is out of range")


def _foreign_record(line: bytes, ignored: set[str]) -> Record | None:
    """The slow path, for what other writers produce: NaN, stray bytes, nulls and fields of their own."""
    try:
        fields = _cleaned(json.loads(line.decode("utf-8", "replace"), strict=False))
    except (ValueError, RecursionError):
        raise _NotJson from None
    kind = fields.get("type") if isinstance(fields, dict) else None
    if kind == "run":
        # Before anything else, since a newer schema may have changed any other field.
        _check_schema(fields.get("schema"))
        if isinstance(versions := fields.get("versions"), dict):
            fields["versions"] = {key: str(value) for key, value in versions.items() if value is not None}
        return _convert(fields, RunRecord, set())
    if kind == "case":
        if fields.get("verdict") not in VERDICTS:
            raise Refused(f"the verdict is {fields.get('verdict')!r}, not one of {', '.join(VERDICTS)}")
        for key, nothing in (("message", ""), ("advisories", []), ("seconds", 0.0)):
            if fields.get(key, nothing) is None:
                fields[key] = nothing
        return _convert(fields, CaseRecord, ignored)
    if kind == "soak":
        return _convert(fields, SoakRecord, ignored)
    if kind == "end":
        return _convert(fields, EndRecord, ignored)
    if not isinstance(kind, str):
        raise Refused('not a results record: expected a JSON object with a "type"')
    ignored.add(f"records of the unknown type `{one_line(kind, 40)}`")
    return None


def _cleaned(value: Any) -> Any:
    """`value` without the lone surrogates and non-finite numbers that no output format can hold."""
    if isinstance(value, str):
        return _SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", value)
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if isinstance(value, dict):
        return {_cleaned(key): _cleaned(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _convert(fields: dict[str, Any], kind: type[_R], ignored: set[str]) -> _R:
    """Validate `fields`, dropping each optional one that does not fit."""
    optional = kind.__struct_fields__[len(kind.__struct_fields__) - len(kind.__struct_defaults__) :]
    while True:
        try:
            return msgspec.convert(fields, kind)
        except msgspec.ValidationError as error:
            culprit = re.search(r"`\$\.(\w+)[^`]*`$", str(error))
            if not culprit or culprit[1] not in optional or culprit[1] not in fields:
                raise Refused(f"not a valid {fields['type']} record: {error}") from None
            if fields.pop(culprit[1]) is not None:
                ignored.add(f"the field `{culprit[1]}`, which has another type in schema {SCHEMA}")
