"""torch.distributed's own API, over Gloo, NCCL or any other registered backend."""

from __future__ import annotations

import inspect
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from backends.declaring import BITWISE_OPERATORS, COMMON_OPERATORS, COMPLEX, FLOATS, INTEGERS, contiguous
from backends.interfaces import keep_on_loopback
from backends.native.calls import NativeGroup
from backends.native.source_text import script
from conformance import ANY, Adapter, Capabilities, Group, GroupRequest, Library, Refusal, Rendezvous, Support
from conformance.spec.axes import AXES
from conformance.spec.collectives import MIXED_OPS

KNOWN = Path(__file__).parent
_NON_MEMBER = dist.GroupMember.NON_GROUP_MEMBER

_WEIGHTS = ("weights",) if "weights_only" in inspect.signature(dist.all_gather_object).parameters else ()
#: Spelled out, because an adapter must have the method of each call that it names.
_OPS = (*MIXED_OPS, "data_parallel")
_FORMS, _APIS = AXES["form"].values, ("plain", "object", "functional", "autograd", "autograd_functional")
OTHER_APIS = Support(
    _OPS,
    _FORMS,
    _APIS,
    ("float32", "float64"),
    ("sum", "avg"),
    mode=ANY,
    scope=ANY,
    use=ANY,
    option=("none", "device", "batch", *_WEIGHTS),
)
#: What frameworks do around a call. A coalescing block is not here: torch refuses some mixtures of members.
_HANDLING = Support(form=ANY, api=("plain", "functional"), mode=ANY, context=ANY, views=ANY)
NOT_IN_TORCH = (
    Refusal(api=("autograd_local",)),
    Refusal(op=("allreduce",), api=("object",)),
    Refusal(op=("allgather",), form=("ragged",), api=("autograd",)),
    Refusal(op=("reduce_scatter",), form=("single",), api=("autograd",)),
    Refusal(form=("self",) if hasattr(dist, "gather_single") else ("self", "into")),
    # Autograd forbids overwriting a leaf while it is recording. Only this call goes through autograd.
    Refusal(op=("allreduce",), form=("coalesced",), api=("plain",), context=("leaf", "no_grad_wait")),
)


class C10d(Adapter):
    """Any registered backend, held to torch's documented meanings."""

    parameter = "NAME"
    library = "torch"
    known_failures: Path | tuple[Path, ...] = KNOWN / "torch.toml"
    capabilities = Capabilities(
        promises=(
            "async",
            "tags",
            "any_source",
            "concurrent_groups",
            "isolated_groups",
            "recreate",
            "every_form",
            "torch_group",
            "torch_ranks",
        ),
        devices=ANY,
        group_order="sorted",
        fault_model="raises",
    )
    settings: tuple[str, ...] = (
        "GLOO_*",
        "NCCL_*",
        "TORCH_NCCL_*",
        "TORCH_GLOO_*",
        "TORCH_DISTRIBUTED_DEBUG",
    )
    imports: tuple[str, ...] = ("backends.native",)
    lazy_imports = ("torch._dynamo",)

    @property
    def backend(self) -> str:
        return self.argument

    def describe(self) -> Library:
        if not dist.is_backend_available(self.backend):
            usable = ", ".join(
                name for name in dist.Backend.backend_list[1:] if dist.is_backend_available(name)
            )
            raise ImportError(
                f"torch {torch.__version__} has no backend {self.backend!r}; it has {usable}. "
                "If a module registers it, name that module with --preload."
            )
        plugin = dist.Backend._plugins.get(self.backend.upper())
        if plugin and (module := inspect.getmodule(plugin.creator_fn)):
            # What is under test is the package that registered the backend.
            package = sys.modules[module.__name__.partition(".")[0]]
            return Library(package.__name__, str(getattr(package, "__version__", "")), module.__file__ or "")
        return super().describe()

    def connect(self, rendezvous: Rendezvous) -> Group:
        keep_on_loopback(rendezvous)
        dist.init_process_group(
            self.backend,
            store=rendezvous.store(),
            rank=rendezvous.rank,
            world_size=rendezvous.world_size,
            timeout=rendezvous.timeout,
            **self._binding(rendezvous),
        )
        return NativeGroup(dist.group.WORLD)

    def _binding(self, rendezvous: Rendezvous) -> dict[str, Any]:
        """Further arguments of `init_process_group`."""
        return {}

    def disconnect(self) -> None:
        if dist.is_initialized():
            dist.destroy_process_group()
        else:
            # A failed init_process_group has already counted the group, whose name prefixes its store keys.
            dist.distributed_c10d._world.group_count = 0

    def abort(self) -> None:
        world: Any = dist.group.WORLD
        world.abort()

    def new_group(self, request: GroupRequest) -> Group:
        return NativeGroup(
            dist.new_group(
                list(request.ranks),
                timeout=request.timeout,
                backend=self.backend,
                use_local_synchronization=request.members_only,
            )
        )

    def split_group(self, request: GroupRequest) -> Group:
        assert isinstance(request.parent, NativeGroup)
        parent, members = request.parent.group, sorted(request.ranks)
        ranks = [dist.get_group_rank(parent, rank) for rank in members]
        if parent.bound_device_id:
            return NativeGroup(dist.split_group(parent, [ranks], request.timeout) or _NON_MEMBER)
        # That function needs an accelerator. The method behind it does not, but tells torch nothing of the group.
        made = parent.split_group(ranks, timeout=request.timeout)
        if made is None:
            return NativeGroup(_NON_MEMBER)
        dist.distributed_c10d._world.pg_group_ranks[made] = {rank: at for at, rank in enumerate(members)}
        return NativeGroup(made)

    def shrink_group(self, request: GroupRequest) -> Group:
        assert isinstance(request.parent, NativeGroup)
        members = dist.get_process_group_ranks(request.parent.group)
        leaving = [at for at, rank in enumerate(members) if rank not in request.ranks]
        return NativeGroup(dist.shrink_group(leaving, request.parent.group))

    def free_group(self, group: Group) -> None:
        assert isinstance(group, NativeGroup)
        world = dist.distributed_c10d._world
        if group.group not in (_NON_MEMBER, *world.pg_map) and group.group in world.pg_group_ranks:
            del world.pg_group_ranks[group.group]
            group.group.shutdown()
        else:
            dist.destroy_process_group(group.group)

    def script(self) -> dict[str, str]:
        return script(self.backend)

    def is_disconnection(self, error: BaseException) -> bool:
        return isinstance(error, dist.DistNetworkError | dist.DistStoreError) or super().is_disconnection(
            error
        )


class Gloo(C10d):
    parameter = ""
    backend = "gloo"
    known_failures: Path | tuple[Path, ...] = KNOWN / "gloo.toml"
    settings = ("GLOO_*", "TORCH_GLOO_*", "TORCH_DISTRIBUTED_DEBUG")
    capabilities = Capabilities(
        supports=(
            contiguous(FLOATS, (*COMMON_OPERATORS, "avg")),
            contiguous(INTEGERS, (*COMMON_OPERATORS, *BITWISE_OPERATORS)),
            contiguous(("bool",), COMMON_OPERATORS),
            contiguous(COMPLEX, ("sum", "avg")),
            OTHER_APIS,
            _HANDLING,
            Support(op=("workload",)),
            Support(scope=("split",)),
        ),
        refuses=(
            *NOT_IN_TORCH,
            Refusal(op=("allgather",), form=("single",), api=("autograd",)),
            Refusal(op=("gather",), dtype=COMPLEX),
            Refusal(form=("into",)),
            Refusal(op=("sendrecv",), layout=("stepped", "column", "transposed", "channelslast", "expanded")),
        ),
        promises=C10d.capabilities.promises,
        devices=("cpu", "cuda"),
        group_order="sorted",
        fault_model="raises",
    )
