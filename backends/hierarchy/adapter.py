"""Forms the two levels, each through its own adapter."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from math import gcd
from pathlib import Path

from backends.hierarchy.calls import Level, TwoLevels
from backends.hierarchy.declared import compose
from backends.native import C10d
from conformance import Adapter, Group, GroupRequest, Launcher, Library, Rendezvous, load_adapter
from conformance.errors import UsageError

#: The world ranks of each group of one level.
Split = list[tuple[int, ...]]


class Hierarchy(Adapter):
    parameter = "INNER+OUTER"

    def __init__(self, argument: str) -> None:
        super().__init__(argument)
        parts = re.fullmatch(r"([^+]+)\+([^+]+?)(?:@([1-9][0-9]*))?", argument)
        if parts is None:
            raise UsageError(f"name two backends as INNER+OUTER or INNER+OUTER@INNER_SIZE, not {argument!r}")
        self.inner_size = int(parts[3] or 2)
        inner, outer = load_adapter(parts[1]), load_adapter(parts[2])
        if parts[1] == parts[2] and _overrides(inner, "new_group"):
            outer = inner
        self.levels = inner, outer
        # torch.distributed, like most libraries that have sub-groups, allows a process only one world.
        self._one_world = inner is outer or all(isinstance(level, C10d) for level in self.levels)
        self.capabilities = compose(inner.capabilities, outer.capabilities)
        self.install = "; ".join(dict.fromkeys(level.install for level in self.levels if level.install))
        self.settings = inner.settings + outer.settings
        self.imports = (*inner.imports, *outer.imports, "backends.hierarchy")
        self.lazy_imports = (*inner.lazy_imports, *outer.lazy_imports)
        own = Path(__file__).with_name("hierarchy.toml")
        self.known_failures = (own, *dict.fromkeys((*_files(inner), *_files(outer))))
        self._connections = ExitStack()
        # The report shows an adapter's `begin_case`, so there is one only if a level has one.
        hooks = dict.fromkeys(level.begin_case for level in self.levels)
        if resets := [hook for hook in hooks if getattr(hook, "__func__", None) is not Adapter.begin_case]:
            self.begin_case = _in_turn(resets)  # type: ignore[method-assign]

    def describe(self) -> Library:
        """A run records torch's version in any case, so it is the other library that is named."""
        inner, outer = (level.describe() for level in self.levels)
        named = inner if outer.name == "torch" else outer
        both = {"inner": f"{inner.name} {inner.version}", "outer": f"{outer.name} {outer.version}"}
        return Library(named.name, named.version, named.path, inner.settings | outer.settings | both)

    def splits(self, world_size: int) -> tuple[Split, Split]:
        """The inner groups and the outer groups."""
        width = gcd(self.inner_size, world_size)
        rows = [tuple(range(start, start + width)) for start in range(0, world_size, width)]
        return rows, list(zip(*rows, strict=True))

    def _spans_world(self, level: Adapter) -> bool:
        """Whether the level's groups are sub-groups of one world of all ranks, and not a world each."""
        return self._one_world or _overrides(level, "launcher")

    def launcher(self, world_size: int) -> Launcher | None:
        return self.levels[0].launcher(world_size) or self.levels[1].launcher(world_size)

    def open_rendezvous(self, world_size: int, host: str) -> str:
        addresses = []
        for level, split in zip(self.levels, self.splits(world_size), strict=True):
            sizes = [world_size] if self._spans_world(level) else map(len, split)
            addresses.append([level.open_rendezvous(size, host) for size in sizes])
        return json.dumps(addresses)

    def connect(self, rendezvous: Rendezvous) -> Group:
        rank, levels = rendezvous.rank, []
        owner: Adapter | None = None
        splits = self.splits(rendezvous.world_size)
        for adapter, split, addresses in zip(
            self.levels, splits, json.loads(rendezvous.address), strict=True
        ):
            index, members = next((index, ranks) for index, ranks in enumerate(split) if rank in ranks)
            if not self._spans_world(adapter):
                own = replace(rendezvous, rank=members.index(rank), world_size=len(members))
                levels.append(
                    Level(self._connect(adapter, own, addresses[index]), tuple(range(len(members))))
                )
                continue
            if owner is None:
                owner, world = adapter, self._connect(adapter, rendezvous, addresses[0])
            if adapter is owner and len(split) == 1:
                levels.append(Level(world, members))
            else:
                groups = [
                    adapter.new_group(GroupRequest(ranks, world, rendezvous.timeout)) for ranks in split
                ]
                levels.append(Level(groups[index], members))
        return TwoLevels(levels[0], levels[1], rank, rendezvous.device)

    def _connect(self, adapter: Adapter, rendezvous: Rendezvous, address: str) -> Group:
        self._connections.callback(adapter.disconnect)
        return adapter.connect(replace(rendezvous, address=address))

    def disconnect(self) -> None:
        self._connections.close()

    def is_disconnection(self, error: BaseException) -> bool:
        return any(level.is_disconnection(error) for level in self.levels)


def _in_turn(hooks: list[Callable[[], None]]) -> Callable[[], None]:
    def call_all() -> None:
        for hook in hooks:
            hook()

    call_all.__doc__ = hooks[0].__doc__
    return call_all


def _files(adapter: Adapter) -> tuple[Path, ...]:
    known = adapter.known_failures
    return known if isinstance(known, tuple) else (known,)


def _overrides(adapter: Adapter, method: str) -> bool:
    return getattr(type(adapter), method) is not getattr(Adapter, method)
