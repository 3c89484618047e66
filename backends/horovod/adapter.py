"""Horovod's torch API over its Gloo controller, with dynamic process sets and without `horovodrun`."""

from __future__ import annotations

import math
import os
import threading
from pathlib import Path

from backends.horovod.calls import HorovodGroup
from backends.interfaces import interface_of
from conformance import ANY, Adapter, Capabilities, Group, GroupRequest, Library, Refusal, Rendezvous, Support

REDUCED_DTYPES = ("float16", "float32", "float64", "int32", "int64")
MOVED_DTYPES = (*REDUCED_DTYPES, "int8", "uint8", "int16")


def _calls(op: str, forms: tuple[str, ...], dtypes: tuple[str, ...], *operators: str) -> Support:
    return Support(
        op=(op,),
        form=forms,
        api=("plain", "functional", "autograd", "autograd_functional", "object"),
        dtype=dtypes,
        operator=operators,
        layout=("contiguous", "offset"),
        shape=ANY if op in ("allreduce", "broadcast") else ("ordinary", "empty"),
        mode=ANY,
        scope=("world", "sub"),
        upstream=("contiguous", "offset"),
    )


class Horovod(Adapter):
    library = "horovod"
    install = "python -m backends.horovod_build"
    known_failures = Path(__file__).with_name("horovod.toml")
    settings = ("HOROVOD_*",)
    imports = ("horovod.torch", "backends.horovod")
    capabilities = Capabilities(
        supports=(
            _calls("allreduce", ANY, REDUCED_DTYPES, "sum", "avg", "premul", "min", "max", "product"),
            _calls(
                "reduce_scatter",
                ("single", "stacked", "inplace", "single_coalesced"),
                REDUCED_DTYPES,
                "sum",
                "avg",
                "premul",
            ),
            _calls(
                "allgather",
                ("plain", "single", "stacked", "inplace", "ragged", "zerosplit", "single_coalesced"),
                MOVED_DTYPES,
            ),
            _calls("alltoall", ("single", "uneven", "zerosplit"), MOVED_DTYPES),
            _calls("broadcast", ANY, MOVED_DTYPES),
            Support(op=("barrier",), scope=("world", "sub")),
        ),
        refuses=(
            Refusal(form=("plain", "single", "uneven", "zerosplit"), api=("autograd_functional",)),
            Refusal(op=("allreduce",), api=("object",)),
            Refusal(op=("allgather",), api=("object",), scope=("sub",)),
        ),
        promises=("async", "concurrent_groups", "recreate", "every_form"),
        group_order="sorted",
        # Horovod's own tests expect both factors. They cancel in an allgather of a reducescatter.
        averaged_gradients=("allgather", "broadcast"),
        multiplied_gradients=("reduce_scatter",),
        fault_model="raises",
    )

    def describe(self) -> Library:
        # `horovod.torch` imports without its extension, and then has no functions.
        import horovod.torch.mpi_ops as hvd

        if not hvd.gloo_built():
            raise ImportError("this Horovod was built without Gloo")
        return super().describe()

    def open_rendezvous(self, world_size: int, host: str) -> str:
        from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

        # `RendezvousServer` would listen on every interface. Keys have fixed names, so worlds cannot share.
        server = RendezvousHTTPServer((host, 0), RendezvousHandler, verbose=False)
        server.socket.listen(1024)
        threading.Thread(target=server.serve_forever, args=(None,), daemon=True).start()
        return f"{host}:{server.server_port}"

    def connect(self, rendezvous: Rendezvous) -> Group:
        import horovod.torch as hvd

        os.environ.update({f"HOROVOD_{name}": str(value) for name, value in _launch(rendezvous).items()})
        hvd.init(process_sets="dynamic")
        return HorovodGroup(hvd.global_process_set)

    def disconnect(self) -> None:
        import horovod.torch as hvd

        hvd.shutdown()

    def begin_case(self) -> None:
        """It restarts Horovod's count of calls; otherwise a call on a sub-group hangs every later unnamed call.

        Horovod names an unnamed call, as every backward pass is, by that count. A call on a sub-group leaves
        the counts of its members ahead for good. A program cannot reset it, since the function is private.
        """
        import horovod.torch as hvd

        hvd.mpi_ops.mpi_lib.horovod_torch_reset()

    def new_group(self, request: GroupRequest) -> Group:
        import horovod.torch as hvd

        if request.members_only:
            raise NotImplementedError("every rank must add a process set")
        return HorovodGroup(hvd.add_process_set(list(request.ranks)))

    def free_group(self, group: Group) -> None:
        import horovod.torch as hvd

        assert isinstance(group, HorovodGroup)
        if not hvd.remove_process_set(group.process_set):
            raise RuntimeError(f"Horovod did not remove {group.process_set}")

    def is_disconnection(self, error: BaseException) -> bool:
        return "has been shut down" in str(error) or super().is_disconnection(error)


def _launch(rendezvous: Rendezvous) -> dict[str, object]:
    """What `horovodrun` would tell a rank."""
    server, port = rendezvous.address.rsplit(":", 1)
    seconds = math.ceil(rendezvous.timeout.total_seconds())
    if not (interface := interface_of(rendezvous.host)):
        raise ValueError(f"no network interface of this machine has the address {rendezvous.host}")
    return {
        "RANK": rendezvous.rank,
        "SIZE": rendezvous.world_size,
        # Gloo's operations ignore where ranks are, so all are described as sharing one machine.
        "HOSTNAME": "localhost",
        "LOCAL_RANK": rendezvous.rank,
        "LOCAL_SIZE": rendezvous.world_size,
        "CROSS_RANK": 0,
        "CROSS_SIZE": 1,
        "CONTROLLER": "gloo",
        "CPU_OPERATIONS": "gloo",
        "GLOO_IFACE": interface,
        "GLOO_RENDEZVOUS_ADDR": server,
        "GLOO_RENDEZVOUS_PORT": port,
        "GLOO_TIMEOUT_SECONDS": seconds,
        # A rank that skips a call still answers from its background thread, so Gloo's timeout never fires.
        # Horovod's timeout for that is its stall inspector.
        "STALL_CHECK_TIME_SECONDS": seconds,
        "STALL_SHUTDOWN_TIME_SECONDS": seconds,
    }
