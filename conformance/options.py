"""A run's options, once they have been read and checked."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from msgspec import Struct

from conformance.errors import UsageError

T = TypeVar("T")

PROFILES = ("smoke", "default", "nightly")


class Options(Struct, frozen=True):
    profile: str = "default"
    seed: int = 0
    #: Empty for the profile's own.
    world_sizes: tuple[int, ...] = ()
    devices: tuple[str, ...] = ()
    device_ids: tuple[int, ...] = ()
    #: In bytes; they replace the profile's sizes.
    sizes: tuple[int, ...] = ()
    cases: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    no_faults: bool = False
    shard: tuple[int, ...] = ()
    repeat: int = 1
    require: tuple[str, ...] = ()
    timeout_scale: float = 1.0
    preload: tuple[str, ...] = ()
    expect: tuple[str, ...] = ()
    capabilities: str = ""
    rank_wrapper: str = ""
    rank_memory: int = 0
    label: str = ""
    #: Each is `VARIABLE=a,b,c`, or the name of a sweep that the adapter ships.
    sweep: tuple[str, ...] = ()
    #: Files of the user's own scenarios.
    scenarios: tuple[str, ...] = ()
    share_devices: bool = False
    #: In seconds; 0 for none.
    time_budget: float = 0.0
    start_at: str = ""
    #: Show the ranks' output as it comes.
    live: bool = False
    #: This rank waits for a debugger, and no deadline applies.
    debug_rank: int | None = None


def listed(values: Iterable[str], option: str, read: Callable[[str], T]) -> tuple[T, ...]:
    """The items of a repeatable option whose values are lists, as people type them."""
    values = list(values)
    items = [item.strip() for value in values for item in value.split(",") if item.strip()]
    if values and not items:
        raise UsageError(f"{option} is empty")
    try:
        return tuple(dict.fromkeys(read(item) for item in items))
    except ValueError as error:
        raise UsageError(f"{option}: {error}") from None


def whole_number(text: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or int(text) < least:
        raise ValueError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def byte_count(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?(?:([kmg])(?:ib)?|b)?", text.strip().lower())
    if not found or (count := float(found[1]) * 1024 ** " kmg".index(found[2] or " ")) < 1 or count % 1:
        raise ValueError(f"{text!r} is not a size; write it like 512, 4KiB, 16MiB or 1GiB")
    return int(count)


def device_type(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", text.lower()):
        raise ValueError(f"{text!r} is not a device type such as cpu or cuda; choose cards with --device-ids")
    return text.lower()


def duration(text: str) -> float:
    """In seconds."""
    units = {"us": 1e-6, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
    part = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(us|ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?) ?"
    words = re.sub(r"^[0-9.]+$", r"\g<0>s", text.strip().lower())
    parts = re.findall(part, words) if re.fullmatch(f"(?:{part})+", words) else []
    if not (seconds := sum(float(count) * (units.get(unit) or units[unit[0]]) for count, unit in parts)):
        raise ValueError(f"{text!r} is not a duration above 0; write it like 30s, 10m, 1h30m or 2d")
    return float(seconds)
