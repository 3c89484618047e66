"""What a rank keeps from one command to the next: its groups and its buffers."""

import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

import torch

from conformance.adapter.interface import Adapter, Group
from conformance.rank.accelerator import Graph
from conformance.rank.late_writes import LateWrites
from conformance.rank.library import Raised, library
from conformance.rank.memory import Storage
from conformance.rank.transfer import TransferWatch
from conformance.spec.axes import WORLD, Call


@dataclass
class World:
    adapter: Adapter
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    timeout: timedelta = timedelta()
    #: Unlike its rank, this stays the same from world to world.
    process: int = 0
    groups: dict[int, Group] = field(default_factory=dict)
    #: The sub-groups that have not been freed, oldest first.
    live: list[int] = field(default_factory=list)
    #: Buffers that the library may still write to, because their call failed.
    abandoned: list[object] = field(default_factory=list)
    transfers: TransferWatch = field(default_factory=TransferWatch)
    finished: LateWrites = field(default_factory=LateWrites)
    #: The current case's live buffers. The last few that it replaced are kept, so that a new one has a new address.
    buffers: dict[str, Storage] = field(default_factory=dict)
    replaced: deque[Storage] = field(default_factory=lambda: deque(maxlen=4))
    #: The current case's graphs, by their calls. Shrinking may remove a call from only some replays.
    graphs: dict[tuple[Call, ...], Graph] = field(default_factory=dict)
    #: Records the step that this rank is in, where the worker finds it after a hang or a crash.
    mark: Callable[[int], None] | None = None
    #: It has been shut down.
    left: bool = False

    def enter(self, group: Group) -> None:
        self.groups, self.live, self.left = {WORLD: group}, [], False

    def free_groups(self) -> None:
        while self.live:
            library(self.adapter.free_group, self.groups[self.live.pop()])
        self.enter(self.groups[WORLD])

    @staticmethod
    def identity(group: Group) -> tuple[int | None, int | None]:
        """The rank and size that a group reports. Both are None if the adapter does not say."""
        with contextlib.suppress(Raised):
            rank = library(group.rank)
            return (None, 0) if rank is None else (int(rank), int(library(group.size)))
        return None, None
