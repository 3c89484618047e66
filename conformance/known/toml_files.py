"""Reading and writing the TOML files that users edit, with errors that name the line."""

import codecs
import os
import re
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import ParseError, TOMLKitError

from conformance.errors import UsageError

MAX_BYTES = 16 * 2**20


class TomlFile:
    def __init__(self, path: str | Path) -> None:
        self.path = path
        try:
            with open(path, "rb") as file:
                raw = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        if len(raw) > MAX_BYTES:
            raise UsageError(f"{path} is larger than {MAX_BYTES >> 20} MiB")
        encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
        try:
            self.text = re.sub(r"\r\n?", "\n", raw.decode(encoding))
            self.data: dict[str, Any] = tomlkit.parse(self.text).unwrap()
        except UnicodeDecodeError as error:
            raise self.error(raw.count(b"\n", 0, error.start) + 1, "it is not UTF-8 text") from None
        except ParseError as error:
            raise self.error(error.line, re.sub(r" at line \d+ col \d+$", "", str(error))) from None
        except (TOMLKitError, RecursionError, ValueError) as error:
            key = re.search(r'"(\w+)"', str(error))
            raise self.error(self._repeated(key[1]) if key else 1, str(error)) from None

    def error(self, line: int, text: str) -> UsageError:
        return UsageError(f"{self.path}, line {line}: {text}")

    def _repeated(self, key: str) -> int:
        """The line at which a key comes for the second time in one table."""
        seen = False
        for number, line in enumerate(self.text.split("\n"), 1):
            assigns = re.match(rf"\s*{key}\s*=", line) is not None
            if assigns and seen:
                return number
            seen = (seen or assigns) and not line.lstrip().startswith("[")
        return 1

    def line_of(self, table: str = "", index: int = 0, key: str = "") -> int:
        """Where a key stands, in one of the tables `[[table]]` or at the top; failing that, the table."""
        starts = [found.start() for found in re.finditer(rf"(?m)^[ \t]*\[\[\s*{table}\s*\]\]", self.text)]
        start, end = (
            [*starts, len(self.text)][index : index + 2] if index < len(starts) else (0, len(self.text))
        )
        found = re.compile(rf"(?m)^[^#\n]*?(?<![\w\"' ]\w)\b{re.escape(key)}\b\s*[=\].]").search(
            self.text, start, end
        )
        return self.text.count("\n", 0, found.start() if key and found else start) + 1


def as_lists(table: Any, keys: tuple[str, ...]) -> Any:
    """People write one value where a list of one is meant, and a number where its text is."""
    if not isinstance(table, dict):
        return table

    def texts(value: Any) -> list[Any]:
        items = value if isinstance(value, list) else [value]
        return [str(item).strip() if type(item) in (int, str) else item for item in items]

    return {key: texts(value) if key in keys else value for key, value in table.items()}


def check_writable(path: Path, option: str) -> None:
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise UsageError(f"{option}: cannot write {path}")


def write_toml(path: Path, comment: str, data: dict[str, Any]) -> None:
    """Whole or not at all, since the file that is replaced may be the user's own work."""
    document = tomlkit.item(data)
    for tables in (value for value in document.values() if isinstance(value, tomlkit.items.AoT)):
        for table in tables:
            for value in table.values():
                if isinstance(value, tomlkit.items.Array):
                    value.multiline(len(value.as_string()) > 90)
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        scratch.write_text(f"# {comment}\n\n{tomlkit.dumps(document)}", encoding="utf-8")
        scratch.replace(path.resolve())
    finally:
        scratch.unlink(missing_ok=True)
