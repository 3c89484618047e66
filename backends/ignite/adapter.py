"""`ignite.distributed`, attached to a world of native Gloo or of Horovod."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from backends.declaring import COMMON_OPERATORS, COMPLEX, FLOATS, INTEGERS
from backends.horovod.adapter import MOVED_DTYPES, REDUCED_DTYPES, Horovod
from backends.horovod.calls import HorovodGroup
from backends.ignite.calls import IgniteSubGroup, IgniteWorld
from backends.native import KNOWN, Gloo
from backends.native.calls import NativeGroup
from conformance import ANY, Adapter, Capabilities, Group, GroupRequest, Library, Refusal, Rendezvous, Support

_KNOWN = Path(__file__).with_name("ignite.toml")
_GATHERS = ("plain", "single", "stacked", "inplace", "ragged", "zerosplit")


def _calls(op: str, dtypes: tuple[str, ...], *operators: str) -> Support:
    return Support(
        op=(op,),
        form=_GATHERS if op == "allgather" else ("plain",),
        api=("plain", "object"),
        dtype=dtypes,
        operator=operators,
        layout=("contiguous", "offset"),
        shape=ANY,
        scope=ANY,
    )


_NOT_IN_IGNITE = (
    Refusal(op=("broadcast", "barrier"), scope=("sub", "duplicate", "members_only")),
    Refusal(op=("broadcast",), values=("nested",)),
    Refusal(values=("tensor",)),
    # Numbers are gathered as tensors.
    Refusal(op=("allgather",), values=("bigint",)),
)


class _Ignite(Adapter):
    """The world is formed by the library underneath, and ignite finds it there, as under any launcher."""

    library = "ignite"
    install = "pip install 'collective-conformance[ignite]'"
    imports: tuple[str, ...] = ("ignite.distributed", "backends.ignite")

    def __init__(self, underneath: Adapter) -> None:
        super().__init__()
        self.underneath = underneath
        self.begin_case = underneath.begin_case  # type: ignore[method-assign]

    def describe(self) -> Library:
        self.underneath.describe()
        return super().describe()

    def open_rendezvous(self, world_size: int, host: str) -> str:
        return self.underneath.open_rendezvous(world_size, host)

    def connect(self, rendezvous: Rendezvous) -> Group:
        import ignite.distributed as idist

        self.underneath.connect(rendezvous)
        idist.set_local_rank(rendezvous.rank)
        idist.sync()
        return self._world()

    def disconnect(self) -> None:
        import ignite.distributed as idist

        self.underneath.disconnect()
        idist.sync()

    def free_group(self, group: Group) -> None:
        assert isinstance(group, IgniteSubGroup)
        self.underneath.free_group(group.underneath)

    def is_disconnection(self, error: BaseException) -> bool:
        return self.underneath.is_disconnection(error)

    def _world(self) -> Group:
        return IgniteWorld()


class _GlooWorld(IgniteWorld):
    def data_parallel(self, module: Any) -> Any:
        return self.idist.auto_model(module)


class IgniteGloo(_Ignite):
    known_failures = (_KNOWN, KNOWN / "gloo.toml")
    settings = Gloo.settings
    lazy_imports = Gloo.lazy_imports
    capabilities = Capabilities(
        supports=(
            _calls("allreduce", (*FLOATS, "bool"), *COMMON_OPERATORS),
            _calls("allreduce", INTEGERS, *COMMON_OPERATORS, "band", "bor"),
            _calls("allreduce", COMPLEX, "sum"),
            _calls("allgather", (*FLOATS, *INTEGERS, *COMPLEX, "bool")),
            _calls("broadcast", (*FLOATS, *INTEGERS, *COMPLEX, "bool")),
            Support(op=("barrier",)),
            Support(op=("data_parallel",), dtype=("float32", "float64")),
        ),
        refuses=_NOT_IN_IGNITE,
        promises=("concurrent_groups", "isolated_groups", "recreate", "every_form"),
        group_order="sorted",
        fault_model="raises",
        serial_after_shutdown=True,
    )

    def __init__(self) -> None:
        super().__init__(Gloo())

    def new_group(self, request: GroupRequest) -> Group:
        import ignite.distributed as idist

        handle = idist.new_group(
            list(request.ranks), timeout=request.timeout, use_local_synchronization=request.members_only
        )
        return IgniteSubGroup(handle, NativeGroup(handle))

    def _world(self) -> Group:
        return _GlooWorld()


class IgniteHorovod(_Ignite):
    install = f"{_Ignite.install} && {Horovod.install}"
    known_failures = (_KNOWN, Horovod.known_failures)
    settings = Horovod.settings
    capabilities = Capabilities(
        supports=(
            _calls("allreduce", REDUCED_DTYPES, "sum", "avg"),
            # ignite makes these three out of an allgather.
            _calls("allreduce", MOVED_DTYPES, "min", "max", "product"),
            _calls("allgather", MOVED_DTYPES),
            _calls("broadcast", MOVED_DTYPES),
            Support(op=("barrier",)),
        ),
        refuses=(
            *_NOT_IN_IGNITE,
            Refusal(op=("allreduce",), scope=("sub",)),
            Refusal(op=("allgather",), values=("nested",), scope=("sub",)),
            Refusal(op=("allreduce", "allgather"), values=("flag",)),
            Refusal(scope=("duplicate", "members_only")),
        ),
        promises=("recreate", "every_form"),
        group_order="sorted",
        fault_model="raises",
        serial_after_shutdown=True,
    )

    def __init__(self) -> None:
        super().__init__(Horovod())

    def new_group(self, request: GroupRequest) -> Group:
        import ignite.distributed as idist

        if request.members_only:
            raise NotImplementedError("every rank must add a process set")
        handle = idist.new_group(list(request.ranks))
        return IgniteSubGroup(handle, HorovodGroup(handle))
