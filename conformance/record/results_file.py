"""The report directory of a run, and the results file in it."""

import fcntl
import os
import tempfile
from pathlib import Path

import msgspec

from conformance.errors import HarnessError, UsageError
from reports.records import CaseRecord, Record

_REPORT = ("index.html", "badge.svg", "summary.md", "results.csv", "diff.html", "diff.md", "job-summary.md")


def check_directory(directory: Path) -> None:
    """Without creating or changing anything."""
    existing = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise UsageError(f"cannot write the report to {directory}: {existing} is not a directory")
    results = directory / "results.jsonl"
    if os.path.lexists(results) and (results.is_dir() or not os.access(results, os.W_OK)):
        raise UsageError(f"cannot write the report to {directory}: {results} is not writable")
    try:
        # Permissions do not tell: root may not write to /proc, for one.
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise UsageError(f"cannot write the report to {directory}: {error.strerror}") from None


class ResultsFile:
    """Earlier results stay as they are until the first line is written."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / "results.jsonl"
        self._file: int | None = None
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(directory, os.O_RDONLY)
        except OSError as error:
            raise UsageError(f"cannot write the report to {directory}: {error.strerror}") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise UsageError(f"another run is writing to {directory}; choose another --report-dir") from None
        except OSError:
            pass  # Some network file systems cannot lock a directory.

    @property
    def started(self) -> bool:
        return self._file is not None

    def append(self, record: Record) -> None:
        """Unbuffered, so that whatever was recorded survives a SIGKILL."""
        line = msgspec.json.encode(record) + b"\n"
        try:
            if self._file is None:
                self._remove_report()
                self._file = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            while line:
                line = line[os.write(self._file, line) :]
        except OSError as error:
            raise HarnessError(f"cannot write {self.path}: {error.strerror}") from None

    def _remove_report(self) -> None:
        """If this run is killed, the last one's page and badge must not stand beside its results."""
        for path in map(self.directory.joinpath, _REPORT):
            if path.is_symlink() and path.is_file():
                path.write_bytes(b"")
            elif path.is_file():
                path.unlink()

    def save_counterexample(self, record: CaseRecord, spec: str) -> Path:
        """As a file for `collconf replay`. Its name has the seed, so that one night does not replace another's."""
        name = f"{record.backend}-{record.case}-{record.seed}"
        path = (
            self.directory
            / "counterexamples"
            / ("".join(c if c.isalnum() else "-" for c in name)[-200:] + ".json")
        )
        saved = {"backend": spec, "seed": record.seed, "counterexample": record.counterexample}
        try:
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(msgspec.json.format(msgspec.json.encode(saved)) + b"\n")
        except OSError as error:
            raise HarnessError(f"cannot write {path}: {error.strerror}") from None
        return path

    def close(self) -> None:
        for descriptor in filter(None, (self._file, self._lock)):
            os.close(descriptor)
        self._file = self._lock = 0
