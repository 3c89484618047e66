"""A stored file as lines of bounded size. A gzip is measured before any of it is parsed or kept."""

import codecs
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import SpooledTemporaryFile
from typing import IO

MAX_RECORD_BYTES = 16 * 2**20
#: What a gzip may unpack to. A million results fit; a file that is not packed has no such limits.
MAX_UNPACKED_BYTES = 2**30
MAX_UNPACKED_LINES = 2_000_000
#: Results pack some tens of times. The ratio is not held against a gzip that unpacks to little.
MAX_RATIO = 200
_LITTLE = 32 * 2**20


class Refused(Exception):
    """Why a file cannot be used, before the file's name is put in front."""


class _Copying:
    """Keeps what is read, since a pipe cannot be read twice."""

    def __init__(self, source: IO[bytes], copy: IO[bytes]) -> None:
        self._source, self._copy = source, copy

    def read(self, size: int) -> bytes:
        data = self._source.read(size)
        self._copy.write(data)
        return data

    def seek(self, offset: int) -> int:
        raise io.UnsupportedOperation("seek")


@contextmanager
def unpacked(stored: io.BufferedReader) -> Iterator[io.BufferedIOBase]:
    start = stored.peek(4)[:4]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE, b"{\0", b"\0{")):
        raise Refused("this is UTF-16 or UTF-32 text; save it as UTF-8")
    if start == b"PK\x03\x04":
        raise Refused("this is a zip archive; unpack it and give the results.jsonl inside")
    if not start.startswith(b"\x1f\x8b"):
        yield stored
        return
    with SpooledTemporaryFile(_LITTLE) as packed:
        # A gzip that is cut off is reported when it is parsed.
        with suppress(EOFError):
            _measure(gzip.GzipFile(fileobj=_Copying(stored, packed), mode="rb"), packed)
        packed.seek(0)
        yield gzip.GzipFile(fileobj=packed, mode="rb")


def lines(stream: io.BufferedIOBase) -> Iterator[tuple[int, bytes]]:
    number = 0
    while line := stream.readline(MAX_RECORD_BYTES + 1):
        number += 1
        if len(line) > MAX_RECORD_BYTES:
            raise Refused(f"line {number} is over the limit of {MAX_RECORD_BYTES >> 20} MiB for a record")
        yield number, line


def _measure(stream: gzip.GzipFile, packed: IO[bytes]) -> None:
    size = 0
    for number, line in lines(stream):
        size += len(line)
        if number > MAX_UNPACKED_LINES:
            limit = f"{MAX_UNPACKED_LINES:,} lines"
        elif size > MAX_UNPACKED_BYTES:
            limit = f"{MAX_UNPACKED_BYTES >> 30} GiB"
        elif size > _LITTLE and size > MAX_RATIO * packed.tell():
            limit = f"{MAX_RATIO} times its size"
        else:
            continue
        raise Refused(f"this gzip unpacks to more than {limit}; if it does hold results, unpack it first")
