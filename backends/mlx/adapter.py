"""MLX's ring backend, over TCP on one machine."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import platform
import socket
import struct
import tempfile
import time
from pathlib import Path

from backends.mlx.calls import MlxGroup, mx
from conformance import ANY, Adapter, Capabilities, Group, Refusal, Rendezvous, Support

_DTYPES = (
    *("float16", "bfloat16", "float32", "float64", "complex64", "bool"),
    *("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
)
#: Seconds that MLX sleeps after it has connected to a rank that is not listening yet.
_RETRY = 1.0
#: The number of a system call that Python lacks, and the shortest time slice that it grants.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NANOSECONDS = 100_000


def _await_listeners(ports: set[int]) -> None:
    """Spare most worlds MLX's sleep. This only delays a rank: if a peer never listens, MLX is left to notice."""
    deadline = time.monotonic() + _RETRY
    with contextlib.suppress(OSError):
        while time.monotonic() < deadline:
            with open("/proc/net/tcp") as table:
                rows = (line.split() for line in table)
                if ports <= {int(row[1].partition(":")[2], 16) for row in rows if row[3] == "0A"}:
                    return
            time.sleep(0.01)


def _shorten_time_slices() -> None:
    """MLX's socket threads spin while they wait, and so keep a core from the peer that they are waiting for.

    From Linux 6.12 a thread can ask for shorter slices, and the threads that it starts inherit them.
    """
    if number := _SCHED_SETATTR.get(platform.machine()):
        policy, nice = os.sched_getscheduler(0), os.nice(0)
        attributes = struct.pack("IIQiIQQQ", 48, policy, 0, nice, 0, _SLICE_NANOSECONDS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, attributes, 0)


class Mlx(Adapter):
    library = "mlx.core"
    install = "pip install 'mlx[cpu]'"
    known_failures = Path(__file__).with_name("mlx.toml")
    settings = ("MLX_*",)
    imports = ("mlx.core",)
    capabilities = Capabilities(
        supports=tuple(
            Support(
                op=(op,),
                form=forms,
                dtype=_DTYPES,
                operator=("sum", "min", "max"),
                layout=ANY,
                shape=ANY,
                mode=ANY,
            )
            for op, forms in {
                "allreduce": ("plain",),
                "allgather": ("plain", "single"),
                "sendrecv": ("plain", "ring", "mesh", "ordered"),
            }.items()
        ),
        refuses=(Refusal(peers=("distant",)), Refusal(layout=("conjugate",))),
        promises=("async",),
        # The model without timeouts. MLX's survivors raise instead of ending, which it allows too.
        fault_model="ends_job",
    )

    def open_rendezvous(self, world_size: int, host: str) -> str:
        """The path of a hostfile, with a port for each rank."""
        # MLX listens with SO_REUSEPORT, so these sockets can keep its ports from everyone else.
        self._reserved = [socket.socket() for _ in range(world_size)]
        for each in self._reserved:
            each.bind((host, 0))
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as hostfile:
            json.dump([[f"{host}:{each.getsockname()[1]}"] for each in self._reserved], hostfile)
        return hostfile.name

    def connect(self, rendezvous: Rendezvous) -> Group:
        if rendezvous.world_size == 1:
            # A ring needs two ranks. Without a hostfile, MLX gives a group of one.
            os.environ.pop("MLX_HOSTFILE", None)
            return MlxGroup(mx().distributed.init(backend="ring"))
        _shorten_time_slices()
        os.environ.update(MLX_HOSTFILE=rendezvous.address, MLX_RANK=str(rendezvous.rank))
        if rendezvous.rank == rendezvous.world_size - 1:
            # The last rank connects first, and each of the others once it has been connected to.
            others = json.loads(Path(rendezvous.address).read_text())[:-1]
            _await_listeners({int(address.rpartition(":")[2]) for (address,) in others})
        return MlxGroup(mx().distributed.init(strict=True, backend="ring"))

    def disconnect(self) -> None:
        """MLX has no shutdown: its group lasts as long as the process."""
