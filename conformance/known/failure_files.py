"""The files that hold known failures."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from conformance.known.failures import AFTER_SUBGROUP, Entry
from conformance.known.toml_files import TomlFile, as_lists, write_toml
from conformance.spec.axes import AXES, DECLARABLE, is_declarable
from conformance.spec.clauses import CLAUSES
from conformance.suite.catalog import SCENARIOS
from reports.records import FAILING, CaseRecord

_FIELDS = (
    *AXES,
    *(name for _, each in SCENARIOS.values() for name in each.axes),
    "scenario",
    "device",
    AFTER_SUBGROUP,
)
#: For a field of `where`, the axis whose values it takes.
_CHOICES = {axis: axis for axis in DECLARABLE} | {AFTER_SUBGROUP: "op"}
_SET_ON_LOADING = ("origin", "inherited", "lenient")


def unknown(what: str, name: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name, list(choices), n=1)
    return f"unknown {what} {name!r}" + (f"; did you mean {nearest[0]}?" if nearest else "")


def read_entries(path: str | Path) -> list[Entry]:
    return _entries(TomlFile(path))


def _entries(file: TomlFile, including: tuple[Path, ...] = ()) -> list[Entry]:
    path = Path(file.path)
    for key in file.data.keys() - {"failure", "confirmed", "include"}:
        raise file.error(file.line_of(key=key), f"unknown key {key!r}; each entry starts with [[failure]]")
    tables = file.data.get("failure", [])
    if not isinstance(tables, list):
        raise file.error(
            file.line_of(key="failure"), "each entry starts with [[failure]], in double brackets"
        )
    entries = [_entry(file, index, table) for index, table in enumerate(tables)]
    chain = (*including, path.resolve())
    for name in as_lists(file.data, ("include",)).get("include", []):
        if not isinstance(name, str) or not (other := path.parent / name).is_file():
            raise file.error(file.line_of(key="include"), f"there is no file {name!r} to include")
        entries += [] if other.resolve() in chain else _entries(TomlFile(other), chain)
    return entries


def _entry(file: TomlFile, index: int, table: Any) -> Entry:
    def error(key: str, text: str) -> Exception:
        return file.error(file.line_of("failure", index, key), text)

    table = as_lists(table, ("verdicts", "clauses", "cases", "backends", "diagnoses"))
    if isinstance(table, dict):
        keys = [key for key in Entry.__struct_fields__ if key not in _SET_ON_LOADING]
        for key in table.keys() - set(keys):
            raise error(key, unknown("key", key, keys))
        if isinstance(table.get("where"), dict):
            table["where"] = as_lists(table["where"], tuple(table["where"]))
        if isinstance(table.get("settings"), dict):
            table["settings"] = {k: str(v) if type(v) is int else v for k, v in table["settings"].items()}
    try:
        entry = msgspec.convert(table, Entry)
    except msgspec.ValidationError as invalid:
        key = re.search(r"`\$\.(\w+)", str(invalid))
        allowed = (
            f"; the verdicts are {', '.join(FAILING)} and advisory" if key and key[1] == "verdicts" else ""
        )
        raise error(key[1] if key else "", str(invalid).replace("$.", "") + allowed) from None
    for clause in set(entry.clauses) - set(CLAUSES):
        raise error("clauses", unknown("clause", clause, CLAUSES))
    for name in entry.where.keys() - set(_FIELDS):
        raise error(name, unknown("field", name, _FIELDS))
    # A scenario has an `op` of its own, such as `recovery`.
    for name in entry.where.keys() & _CHOICES.keys() - {"op"}:
        for value in (each for each in entry.where[name] if not is_declarable(_CHOICES[name], each)):
            raise error(name, unknown(name, value, DECLARABLE[_CHOICES[name]]))
    if not entry.reason.strip():
        raise error("reason", "the reason is empty")
    if not entry.cases and not entry.where:
        raise error("", "an entry needs `cases` or `where`")
    if not all(entry.diagnoses):
        raise error("diagnoses", "an empty diagnosis would match any")
    required = any(CLAUSES[clause].required for clause in entry.clauses)
    if entry.run and not (entry.clauses and (entry.verdicts or not required)):
        raise error("", "an entry needs the `verdicts` and the `clauses` that it excuses")
    try:
        SpecifierSet(entry.versions)
    except InvalidSpecifier:
        raise error("versions", f'{entry.versions!r} is not a version range such as ">=2.13,<2.15"') from None
    return replace(entry, origin=f"{file.path}, line {file.line_of('failure', index)}")


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def applicable(entries: Iterable[Entry], backend: str, versions: dict[str, str]) -> list[Entry]:
    """`versions` has the backend's own library first, and then what it stands on."""
    kept = []
    for entry in entries:
        library = entry.library or next(iter(versions))
        if library in versions and (not entry.backends or backend in entry.backends):
            version = _version(versions[library])
            # A development build of a release counts as that release.
            if not entry.versions or (version and version.base_version in SpecifierSet(entry.versions)):
                kept.append(entry)
    return kept


def _confirmed(file: TomlFile) -> dict[str, SpecifierSet]:
    """For each library, the releases that the file was made for. A bare version stands for all up to it."""
    try:
        given = msgspec.convert(file.data.get("confirmed", {}), dict[str, str])
        return {name: SpecifierSet(f"<={text}" if _version(text) else text) for name, text in given.items()}
    except (msgspec.ValidationError, InvalidSpecifier):
        example = 'confirmed = { torch = ">=2.9,<2.17" }'
        raise file.error(file.line_of(key="confirmed"), f"expected versions such as {example}") from None


def _unconfirmed(file: TomlFile, versions: dict[str, str]) -> dict[str, SpecifierSet]:
    return {
        library: releases
        for library, releases in _confirmed(file).items()
        if (version := _version(versions.get(library, ""))) and version.base_version not in releases
    }


def not_covered(paths: Sequence[str], versions: dict[str, str]) -> str:
    """A warning if an adapter's own known failures were not made for the installed release; otherwise empty."""
    for path in paths:
        for library, releases in _unconfirmed(TomlFile(path), versions).items():
            bounds = ", ".join(sorted(map(str, releases), reverse=True))
            return (
                f"The known failures do not cover {library} {versions[library]}, only {bounds}. Unexpected results "
                "may be this release's own faults or missing features; record them with --write-expect."
            )
    return ""


def shipped_entries(paths: Sequence[str], backend: str, versions: dict[str, str]) -> list[Entry]:
    """An adapter's own known failures.

    A file may say for which releases it has been `confirmed`. Another one, or a development build, may well not
    have the bug, and a stale entry is then only a note.
    """
    entries = []
    for place, path in enumerate(paths):
        file = TomlFile(path)
        builds = (_version(versions.get(name, "")) for name in (next(iter(versions)), *_confirmed(file)))
        development = any(each and (each.is_prerelease or "git" in (each.local or "")) for each in builds)
        lenient = development or bool(_unconfirmed(file, versions))
        entries += [replace(entry, inherited=place > 0, lenient=lenient) for entry in _entries(file)]
    return applicable(entries, backend, versions)


def write_entries(
    path: Path, kept: Iterable[Entry], unexpected: Iterable[CaseRecord], limits: dict[str, dict[str, Any]]
) -> None:
    """The entries that still hold, and one for each kind of unexpected failure, pinned to its cases and diagnoses.

    In each record, `advisories` must be only those that were required. `limits` has, for each column, the fields
    that keep an entry to it.
    """
    groups: dict[tuple[Any, ...], list[CaseRecord]] = defaultdict(list)
    for record in sorted(
        unexpected, key=lambda each: (each.bytes, each.world_size, len(each.case), each.case)
    ):
        # A search meets failures of several verdicts, and is filed under the most severe.
        verdicts = FAILING if record.topic == "search" else (record.verdict if record.broken else "advisory",)
        clauses = (*record.broken, *record.advisories)
        groups[record.backend, record.op, verdicts, clauses, tuple(record.diagnoses)].append(record)
    entries = [replace(entry, origin="", inherited=False, lenient=False) for entry in kept]
    for (backend, _, verdicts, clauses, diagnoses), records in sorted(groups.items()):
        reason = f"Not yet confirmed without the harness. {records[0].message.splitlines()[0]}"
        cases = tuple(sorted({record.case for record in records}))
        entries.append(Entry(reason, verdicts, clauses, cases, diagnoses=diagnoses, **limits[backend]))
    # The columns of a sweep share most of their entries.
    tables = [msgspec.json.decode(text) for text in dict.fromkeys(map(msgspec.json.encode, entries))]
    write_toml(path, "Known failures, for --expect.", {"failure": tables} if tables else {})
