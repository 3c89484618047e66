"""Gloo in torch's `enable_reconfigure` mode: one process group whose members change in place."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch
import torch.distributed as dist

from backends.interfaces import keep_on_loopback
from backends.native import KNOWN, Gloo
from backends.native.calls import NativeGroup
from conformance import Adapter, Group, Library, Rendezvous

#: The functions used here are missing from torch before 2.14.
_c10d: Any = dist.distributed_c10d


def connect_by_handles(adapter: Adapter, rendezvous: Rendezvous) -> Group:
    """Form a first world the way that later ones are formed, with the store to carry the handles."""
    adapter.prepare(rendezvous)
    store = rendezvous.store()
    store.set(f"handle/{rendezvous.rank}", adapter.handle())
    handles = [store.get(f"handle/{rank}").decode() for rank in range(rendezvous.world_size)]
    return adapter.reconfigure(replace(rendezvous, handles=handles))


class GlooReconfigure(Gloo):
    install = "pip install 'torch>=2.14'"
    known_failures = (Path(__file__).with_name("gloo-reconfigure.toml"), KNOWN / "gloo.toml")
    capabilities = msgspec.structs.replace(Gloo.capabilities, reconfigure="handles")

    def describe(self) -> Library:
        if not hasattr(_c10d, "_reconfigure"):
            raise ImportError(
                f"enable_reconfigure needs torch 2.14 or later, and this is {torch.__version__}"
            )
        return super().describe()

    def connect(self, rendezvous: Rendezvous) -> Group:
        return connect_by_handles(self, rendezvous)

    def prepare(self, rendezvous: Rendezvous) -> Group:
        keep_on_loopback(rendezvous)
        _c10d.init_process_group(
            self.backend,
            store=rendezvous.store(),
            # Handles must differ, and only this rank tells those of two new processes apart.
            rank=rendezvous.process,
            world_size=max(rendezvous.world_size, rendezvous.process + 1),
            timeout=rendezvous.timeout,
            enable_reconfigure=True,
        )
        return NativeGroup(dist.group.WORLD)

    def handle(self) -> str:
        return str(_c10d._get_reconfigure_handle())

    def reconfigure(self, rendezvous: Rendezvous) -> Group:
        _c10d._reconfigure(rendezvous.uuid, rendezvous.handles, timeout=rendezvous.timeout).wait()
        return NativeGroup(dist.group.WORLD)
