"""How much memory this machine has, or the container that we run in."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil


class Memory(NamedTuple):
    total: int
    available: int


#: For each version of cgroups: where its memory controller is mounted, the files of the limit and of the
#: usage, and the line of `memory.stat` that counts page cache which the kernel can drop.
_V2 = "/sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"
_V1 = "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"


def _counters(path: Path) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, path.read_text().splitlines())}


def _limits(root: Path) -> Iterator[Memory]:
    """Those of our own cgroup, and of each one above it."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, usage, cache = _V1 if controllers else _V2
        for group in (Path(path), *Path(path).parents):
            directory = root / f"{mount}{group}".lstrip("/")
            # A cgroup without a limit has no such file, or says `max`.
            with contextlib.suppress(OSError, ValueError):
                total, used = (int((directory / name).read_text()) for name in (limit, usage))
                yield Memory(total, total - used + _counters(directory / "memory.stat").get(cache, 0))


def memory(root: Path = Path("/")) -> Memory:
    machine = psutil.virtual_memory()
    found = [Memory(machine.total, machine.available)]
    with contextlib.suppress(OSError):
        found += _limits(root)
    return Memory(min(each.total for each in found), min(each.available for each in found))


def oom_kills() -> int:
    """How many processes the kernel has killed for want of memory."""
    with contextlib.suppress(OSError):
        return _counters(Path("/proc/vmstat")).get("oom_kill", 0)
    return 0
