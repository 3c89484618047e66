"""JAX on CPUs, with Gloo underneath, on one machine."""

from __future__ import annotations

import math
import socket
from pathlib import Path

from backends.jax.calls import JaxGroup
from backends.jax.programs import Programs, jax
from conformance import ANY, Adapter, Capabilities, Group, GroupRequest, Refusal, Rendezvous, Support

_FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")
_NARROW = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool", "int64", "uint64"),
    *_NARROW,
    *_FLOAT8,
    "float8_e8m0fnu",
)
_MESHES = ("world", "sub", "duplicate", "members_only")


def _support(
    op: str,
    forms: tuple[str, ...],
    operators: tuple[str, ...] = ("sum",),
    mode: tuple[str, ...] = ANY,
    scope: tuple[str, ...] = _MESHES,
) -> Support:
    return Support(
        op=(op,),
        form=forms,
        dtype=_DTYPES,
        operator=operators,
        layout=ANY,
        shape=ANY,
        mode=mode,
        scope=scope,
        joined=("alone", "fused"),
    )


class Jax(Adapter):
    library = "jax"
    install = "pip install jax"
    known_failures = Path(__file__).with_name("jax.toml")
    settings = ("JAX_*", "XLA_FLAGS")
    imports = ("jax", "jax.experimental.multihost_utils", "jax.experimental.serialize_executable")
    capabilities = Capabilities(
        supports=(
            _support("allreduce", ("plain", "coalesced"), ("sum", "min", "max", "avg")),
            _support("allgather", ("plain", "single", "stacked", "single_coalesced")),
            _support("reduce_scatter", ("plain", "single", "stacked", "single_coalesced")),
            _support("alltoall", ("plain", "single")),
            _support("sendrecv", ("plain", "ring", "mesh", "ordered"), mode=("blocking",)),
            _support("broadcast", ("plain",), mode=("blocking",), scope=("world",)),
            _support("barrier", ("plain",), mode=("blocking",), scope=("world",)),
        ),
        refuses=(
            Refusal(layout=("conjugate",)),
            Refusal(op=("reduce_scatter",), dtype=("bool",)),
            # The dimension that is gathered or scattered may not be empty.
            Refusal(
                op=("allgather", "reduce_scatter"), form=("single", "single_coalesced"), shape=("empty",)
            ),
            Refusal(op=("broadcast", "barrier"), scope=("sub", "members_only")),
            Refusal(op=("broadcast", "barrier", "sendrecv"), mode=("async",)),
        ),
        result_dtypes=(
            ("sum", "bool", "int32"),
            *(("avg", dtype, "float32") for dtype in _NARROW),
            *(("avg", dtype, "float64") for dtype in ("int64", "uint64")),
        ),
        promises=("async",),
        fault_model="ends_job",
        # JAX takes whole seconds, and sends a heartbeat after half of them.
        shortest_timeout=3.0,
        # A process that has no device in a mesh cannot make an array on it.
        non_members_may_call=False,
    )

    def open_rendezvous(self, world_size: int, host: str) -> str:
        """A port on which rank 0 will serve JAX's coordinator."""
        # gRPC listens with SO_REUSEPORT, so this socket can keep the port from everyone else.
        self._reserved = socket.socket()
        self._reserved.bind((host, 0))
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        return f"{host}:{self._reserved.getsockname()[1]}"

    def connect(self, rendezvous: Rendezvous) -> Group:
        jax().config.update("jax_platforms", "cpu")
        jax().config.update("jax_num_cpu_devices", 1)
        jax().config.update("jax_cpu_collectives_implementation", "gloo")
        # Otherwise JAX narrows 64-bit inputs.
        jax().config.update("jax_enable_x64", True)
        seconds = math.ceil(rendezvous.timeout.total_seconds())
        jax().distributed.initialize(
            rendezvous.address,
            rendezvous.world_size,
            rendezvous.rank,
            cluster_detection_method="deactivate",
            coordinator_bind_address=rendezvous.address,
            initialization_timeout=seconds,
            heartbeat_timeout_seconds=seconds,
            shutdown_timeout_seconds=seconds,
        )
        self._programs = Programs()
        return JaxGroup(self._programs, tuple(range(jax().process_count())))

    def disconnect(self) -> None:
        jax().distributed.shutdown()

    def new_group(self, request: GroupRequest) -> Group:
        return JaxGroup(self._programs, request.ranks)

    def free_group(self, group: Group) -> None:
        """A mesh is only a list of devices."""
