"""Which machine and which accelerator each rank gets, and the file locks that keep workers apart."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from conformance.pool.node import Node


class Slot(NamedTuple):
    node: int
    device: str


def slots_of(nodes: Sequence[Node], device: str) -> list[Slot]:
    """Neighbours are on different machines, so that every collective crosses them."""
    if device == "cpu":
        return [Slot(place, "cpu") for place in range(len(nodes))]
    cards = [
        (turn, place, index)
        for place, node in enumerate(nodes)
        for turn, index in enumerate(node.devices[device])
    ]
    return [Slot(place, f"{device}:{index}") for _, place, index in sorted(cards)]


def lock_directory() -> Path:
    return Path(tempfile.gettempdir()) / f"collconf-locks-{os.geteuid()}"


def _physical(device: str) -> str:
    """Two runs may see the same card under different numbers."""
    kind, index = device.split(":")
    visible = os.environ.get(f"{kind.upper()}_VISIBLE_DEVICES", "").split(",")
    return f"{kind}-{visible[int(index)].strip() if visible[0] and int(index) < len(visible) else index}"


@contextlib.contextmanager
def locked(path: str | Path) -> Iterator[None]:
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class Lease:
    """Sole use of some accelerators. The kernel releases it when its process dies."""

    def __init__(self, nodes: Sequence[Node], slots: Sequence[Slot], count: int) -> None:
        directory = lock_directory()
        directory.mkdir(mode=0o700, exist_ok=True)
        self._files = contextlib.ExitStack()
        self.slots: list[Slot] = []
        # Only one worker collects cards at a time, so two cannot each hold half of what they need.
        with locked(directory / "turn"):
            while len(self.slots) < count:
                for slot in slots:
                    name = f"{nodes[slot.node].name}-{_physical(slot.device)}".replace("/", "_")
                    if len(self.slots) < count and slot not in self.slots and self._take(directory / name):
                        self.slots.append(slot)
                time.sleep(0.05 if len(self.slots) < count else 0)
        self.slots.sort(key=slots.index)

    def _take(self, path: Path) -> bool:
        file = path.open("a")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            return False
        self._files.enter_context(file)
        return True

    def release(self) -> None:
        self._files.close()
