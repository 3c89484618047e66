"""miles makes no process groups of its own: other adapters form them, and miles' utilities make the calls."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from backends import native, torchft
from backends.declaring import BITWISE_OPERATORS, COMMON_OPERATORS, FLOATS, INTEGERS
from backends.hierarchy import Hierarchy
from backends.hierarchy.calls import TwoLevels
from backends.miles import checkout
from backends.miles.calls import OneGroup, TwoGroups
from backends.torchft.calls import TorchFTGroup
from conformance import Adapter, Capabilities, Group, GroupRequest, Library, Rendezvous, Support

_KNOWN = Path(__file__).with_name("miles.toml")
_SCOPES = ("world", "sub", "duplicate", "members_only")


def _on_tensors(ops: tuple[str, ...], scope: tuple[str, ...]) -> tuple[Support, ...]:
    """What Gloo takes, both natively and through torchft."""
    return tuple(
        Support(
            op=ops,
            dtype=dtypes,
            operator=(*COMMON_OPERATORS, *more),
            layout=("contiguous", "offset"),
            shape=("ordinary", "empty"),
            scope=scope,
        )
        for dtypes, more in ((FLOATS, ("avg",)), (INTEGERS, BITWISE_OPERATORS), (("bool",), ()))
    )


def _process_group(group: Group) -> Any:
    if isinstance(group, TorchFTGroup):
        return group.pg
    assert isinstance(group, native.NativeGroup)
    return group.group


class _OverAdapter(Adapter):
    install = (
        "pip install 'collective-conformance[miles]', clone https://github.com/radixark/miles, "
        f"and set {checkout.VARIABLE} to the clone's path"
    )
    known_failures = (_KNOWN, native.KNOWN / "gloo.toml")

    def __init__(self, beneath: Adapter) -> None:
        super().__init__()
        self.beneath = beneath
        self.settings = (checkout.VARIABLE, *beneath.settings)
        self.imports = (*beneath.imports, "backends.miles")

    def describe(self) -> Library:
        miles = checkout.library()
        self.beneath.describe()
        return miles

    def open_rendezvous(self, world_size: int, host: str) -> str:
        return self.beneath.open_rendezvous(world_size, host)

    def disconnect(self) -> None:
        self.beneath.disconnect()

    def is_disconnection(self, error: BaseException) -> bool:
        return self.beneath.is_disconnection(error)


class Miles(_OverAdapter):
    """`MultiPGUtil`, over native Gloo within a replica and torchft across replicas."""

    capabilities = Capabilities(
        supports=(*_on_tensors(("allreduce",), ("world",)), Support(op=("gather",), api=("object",))),
        promises=("recreate",),
        fault_model="raises",
        any_root=False,
    )

    def __init__(self) -> None:
        super().__init__(Hierarchy("gloo+torchft-gloo"))

    def connect(self, rendezvous: Rendezvous) -> Group:
        levels = self.beneath.connect(rendezvous)
        assert isinstance(levels, TwoLevels)
        return TwoGroups(_process_group(levels.inner.group), _process_group(levels.outer.group))


class _General(_OverAdapter):
    """`GeneralPGUtil`, which has one implementation for native groups and another for torchft's."""

    capabilities = Capabilities(
        supports=(
            *_on_tensors(("allreduce", "reduce", "broadcast", "allgather", "gather", "barrier"), _SCOPES),
            Support(op=("gather",), api=("object",), scope=_SCOPES),
            Support(
                op=("allreduce",), api=("object",), operator=("product",), values=("flag",), scope=_SCOPES
            ),
        ),
        promises=("concurrent_groups", "isolated_groups", "recreate"),
        fault_model="raises",
        any_root=False,
        non_members_may_call=False,
    )

    def _wrap(self, group: Group) -> OneGroup:
        return OneGroup(group, _process_group(group))

    def connect(self, rendezvous: Rendezvous) -> Group:
        return self._wrap(self.beneath.connect(rendezvous))

    def abort(self) -> None:
        self.beneath.abort()

    def new_group(self, request: GroupRequest) -> Group:
        # Both adapters beneath make a group from its ranks alone, and never look at the parent.
        return self._wrap(self.beneath.new_group(request))

    def free_group(self, group: Group) -> None:
        assert isinstance(group, OneGroup)
        self.beneath.free_group(group.beneath)


class MilesGloo(_General):
    capabilities = replace(_General.capabilities, group_order="sorted")

    def __init__(self) -> None:
        super().__init__(native.Gloo())


class MilesTorchFT(_General):
    def __init__(self) -> None:
        super().__init__(torchft.Gloo())
