"""What a soak is asked to do."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from conformance.errors import UsageError
from conformance.flags import destination
from conformance.generate.programs import DATA_OPS
from conformance.options import byte_count, duration, listed
from conformance.spec.collectives import CORE
from conformance.spec.dtypes import DTYPES, OPERATORS


@dataclass(frozen=True)
class SoakSettings:
    seconds: float
    #: In bytes, ascending.
    sizes: tuple[int, ...]
    ops: tuple[str, ...] = CORE
    dtypes: tuple[str, ...] = ("float32",)
    operators: tuple[str, ...] = ("sum",)
    #: Thresholds, or 0: in seconds, and in bytes a second.
    max_latency: float = 0.0
    min_bandwidth: float = 0.0


def _sizes(text: str) -> tuple[int, ...]:
    low, colon, high = text.partition(":")
    first, last = byte_count(low), byte_count(high if colon else low)
    if first > last:
        raise ValueError(f"{text!r} starts above its end; write it like 8:128MiB")
    return (*(first << octave for octave in range((last // first).bit_length())), last)


def _bandwidth(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([kKMGT])(i?)B(?:/s)?", text.strip())
    if not found or not float(found[1]):
        raise ValueError(f"{text!r} is not a number of bytes a second; write it like 500MB/s or 20GB/s")
    return float(float(found[1]) * (1024 if found[3] else 1000) ** (1 + "KMGT".index(found[2].upper())))


def _one_of(choices: Iterable[str]) -> Callable[[str], str]:
    """Names are taken as torch and nccl-tests spell them too, such as all_reduce and torch.float32."""
    by_letters = {name.replace("_", ""): name for name in choices}

    def read(text: str) -> str:
        if (letters := re.sub(r"^torch\.|[_-]", "", text.lower())) not in by_letters:
            raise ValueError(f"{text!r} is none of {', '.join(by_letters.values())}")
        return by_letters[letters]

    return read


def read_settings(given: Mapping[str, Any]) -> SoakSettings:
    def one(flag: str, read: Callable[[str], float]) -> float:
        text = given[destination(flag)]
        try:
            return 0.0 if text is None else read(text)
        except ValueError as error:
            raise UsageError(f"{flag}: {error}") from None

    return SoakSettings(
        one("--duration", duration),
        tuple(sorted({size for sizes in listed(given["sizes"], "--sizes", _sizes) for size in sizes})),
        listed(given["collectives"], "--collectives", _one_of(DATA_OPS)) or CORE,
        listed(given["dtypes"], "--dtypes", _one_of(DTYPES)) or ("float32",),
        listed(given["operators"], "--operators", _one_of(OPERATORS)) or ("sum",),
        one("--max-latency", duration),
        one("--min-bandwidth", _bandwidth),
    )
