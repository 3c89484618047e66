"""The groups that their user configures: over Gloo or NCCL, in this process or in a child."""

from __future__ import annotations

import importlib
from collections import Counter
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from backends import native
from backends.interfaces import keep_on_loopback
from backends.native.nccl import pose_as_own_host, with_nccl_details
from backends.torchft.calls import NcclGroup, SwallowingGroup, TorchFTGroup
from backends.torchft.declared import GLOO_CALLS, NCCL_CALLS, over, refused_by
from conformance import ANY, Adapter, Capabilities, Group, GroupRequest, Library, Refusal, Rendezvous

_WORLD = ("world",)
_NOT_IN_A_CHILD = (
    # Each sub-group would be one more child.
    Refusal(scope=("sub", "duplicate", "members_only")),
    # torch leaves this result in the autograd graph, and such a tensor cannot be sent to another process.
    Refusal(op=("broadcast",), api=("autograd_functional",)),
)
_SHARED = Path(__file__).with_name("torchft.toml")
_BABY = Path(__file__).with_name("torchft-baby.toml")


class TorchFT(Adapter):
    """A world is one process group, which `configure` gives each of its memberships."""

    library = "torchft"
    install = "pip install 'collective-conformance[torchft]'"
    settings = ("TORCHFT_*", *native.C10d.settings)
    imports: tuple[str, ...] = ("torchft.process_group", "backends.torchft")
    lazy_imports = native.C10d.lazy_imports
    known_failures: tuple[Path, ...] = (_SHARED,)
    #: In `torchft.process_group`.
    class_name = ""
    group_type = TorchFTGroup

    world: TorchFTGroup | None = None

    def describe(self) -> Library:
        # torchft has no __version__.
        return replace(super().describe(), version=version("torchft"))

    def create(self, timeout: timedelta) -> Any:
        """A process group that is not configured yet."""
        return getattr(importlib.import_module("torchft.process_group"), self.class_name)(timeout)

    def connect(self, rendezvous: Rendezvous) -> Group:
        self.prepare(rendezvous)
        return self.reconfigure(rendezvous)

    def prepare(self, rendezvous: Rendezvous) -> Group:
        keep_on_loopback(rendezvous)
        self.world = self.group_type(self.create(rendezvous.timeout))
        return self.world

    def reconfigure(self, rendezvous: Rendezvous) -> Group:
        assert self.world is not None
        replica = str(rendezvous.process)
        self.world.pg.configure(rendezvous.address, replica, rendezvous.rank, rendezvous.world_size)
        return self.world

    def abort(self) -> None:
        assert self.world is not None
        self.world.pg.abort()

    def disconnect(self) -> None:
        world, self.world = self.world, None
        if world is not None:
            world.shutdown()

    is_disconnection = native.Nccl().is_disconnection


class _WithSubgroups(TorchFT):
    """torchft has no `new_group`: some ranks form a group by configuring one more, on a prefix of its own."""

    def __init__(self, argument: str = "") -> None:
        super().__init__(argument)
        self.subgroups: list[TorchFTGroup] = []

    def reconfigure(self, rendezvous: Rendezvous) -> Group:
        self.rendezvous = rendezvous
        # Counted by membership, because a non-member may not hear of a group.
        self.formed: Counter[tuple[int, ...]] = Counter()
        return super().reconfigure(rendezvous)

    def new_group(self, request: GroupRequest) -> Group:
        world, ranks = self.rendezvous, request.ranks
        group = self.group_type(self.create(request.timeout), member=world.rank in ranks)
        self.subgroups.append(group)
        if group.member:
            self.formed[ranks] += 1
            address = f"{world.address}/{'-'.join(map(str, ranks))}/{self.formed[ranks]}"
            group.pg.configure(address, str(world.process), ranks.index(world.rank), len(ranks))
        return group

    def init_default_group(self) -> None:
        """torchft's `rank()` is always 0, so this serves only the workloads that never ask torch for a rank."""
        import torch.distributed as dist

        assert self.world is not None
        place, group = self.rendezvous, self.world.pg
        dist.Backend.register_backend("torchft", lambda *_: group, devices=sorted({"cpu", place.device.type}))
        dist.init_process_group(
            "torchft", store=dist.HashStore(), rank=place.rank, world_size=place.world_size
        )

    def free_group(self, group: Group) -> None:
        assert isinstance(group, TorchFTGroup)
        self.subgroups.remove(group)
        group.shutdown()

    def disconnect(self) -> None:
        while self.subgroups:
            self.subgroups.pop().shutdown()
        super().disconnect()


class Gloo(_WithSubgroups):
    class_name = "ProcessGroupGloo"
    known_failures: tuple[Path, ...] = (_SHARED, native.KNOWN / "gloo.toml")
    capabilities = Capabilities(
        supports=over(native.Gloo.capabilities, GLOO_CALLS, ANY),
        refuses=refused_by(native.Gloo.capabilities),
        promises=(
            "async",
            "tags",
            "concurrent_groups",
            "isolated_groups",
            "recreate",
            "every_form",
            "torch_group",
        ),
        devices=("cpu", "cuda"),
        fault_model="raises",
        reconfigure="address",
    )


class Nccl(_WithSubgroups):
    class_name = "ProcessGroupNCCL"
    group_type = NcclGroup
    known_failures: tuple[Path, ...] = (_SHARED, native.KNOWN / "nccl.toml")
    capabilities = replace(
        native.Nccl.capabilities,
        supports=over(native.Nccl.capabilities, NCCL_CALLS, ANY),
        refuses=refused_by(native.Nccl.capabilities),
        promises=("async", "recreate", "every_form", "torch_group"),
        group_order="given",
        # Its wait only orders streams. A timer aborts the communicator, and `errored` then tells.
        fault_model="swallows",
        reconfigure="address",
    )

    def describe(self) -> Library:
        native.Nccl().describe()
        return with_nccl_details(super().describe())

    def prepare(self, rendezvous: Rendezvous) -> Group:
        pose_as_own_host(rendezvous)
        return super().prepare(rendezvous)


class Swallowing(Gloo):
    group_type = SwallowingGroup
    known_failures = (Path(__file__).with_name("torchft-swallowing.toml"), *Gloo.known_failures)
    capabilities = replace(Gloo.capabilities, fault_model="swallows")

    def create(self, timeout: timedelta) -> Any:
        from torchft.process_group import ErrorSwallowingProcessGroupWrapper

        return ErrorSwallowingProcessGroupWrapper(super().create(timeout))

    def abort(self) -> None:
        assert self.world is not None
        self.world.pg.report_error(RuntimeError("this rank gave up"))


class _Baby(TorchFT):
    """Each `configure` spawns a child, which imports torch and then makes the calls."""

    def abort(self) -> None:
        # A Baby group's own `abort` does nothing; `shutdown` is what kills the child.
        assert self.world is not None
        self.world.pg.shutdown()


class BabyGloo(_Baby):
    class_name = "ProcessGroupBabyGloo"
    known_failures = (_BABY, *Gloo.known_failures)
    capabilities = Capabilities(
        supports=over(native.Gloo.capabilities, GLOO_CALLS, _WORLD),
        refuses=(*Gloo.capabilities.refuses, *_NOT_IN_A_CHILD),
        promises=("async", "tags", "recreate", "every_form"),
        fault_model="raises",
        reconfigure="address",
        shortest_timeout=20.0,
        slow_start=True,
    )


class BabyNccl(_Baby):
    class_name = "ProcessGroupBabyNCCL"
    known_failures = (_BABY, *Nccl.known_failures)
    capabilities = replace(
        Nccl.capabilities,
        supports=over(native.Nccl.capabilities, NCCL_CALLS, _WORLD),
        refuses=(*Nccl.capabilities.refuses, *_NOT_IN_A_CHILD),
        fault_model="raises",
        shortest_timeout=30.0,
    )

    def prepare(self, rendezvous: Rendezvous) -> Group:
        pose_as_own_host(rendezvous)
        return super().prepare(rendezvous)

    def describe(self) -> Library:
        return Nccl().describe()
