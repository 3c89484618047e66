"""torch.distributed over NCCL."""

import os
import re
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from msgspec.structs import replace

from backends.declaring import COMMON_OPERATORS, FLOATS, INTEGERS, contiguous
from backends.native.adapter import KNOWN, NOT_IN_TORCH, OTHER_APIS, C10d
from conformance import Capabilities, Group, Library, Refusal, Rendezvous
from conformance.adapter.capabilities import Support

#: The suite gives a longer timeout than this only where it must never come.
_FAULT_SECONDS = 300
_PEER_LOST = re.compile("communicator was aborted|remote process exited")


def implementation() -> str:
    """What this torch takes the name `nccl` for. Its variables and its release both change that."""
    c10d: Any = dist.distributed_c10d
    if getattr(c10d, "_use_torchcomms_enabled", bool)():
        return "torchcomms"
    if not (newer := getattr(c10d, "ProcessGroupNCCL2", None)):
        return "legacy"
    chosen = os.environ.get("TORCH_DIST_USE_NCCL2")
    by_default = torch.__version__ >= "2.15"
    only_one = newer is getattr(c10d, "ProcessGroupNCCL", None)
    return "nccl2" if only_one or chosen == "1" or (by_default and chosen != "0") else "legacy"


def with_nccl_details(library: Library) -> Library:
    """The cards are in every run's header."""
    driver = Path("/sys/module/nvidia/version")
    details = {
        "nccl": ".".join(map(str, torch.cuda.nccl.version())),
        "cuda": str(torch.version.cuda),
        "driver": driver.read_text().strip() if driver.exists() else "unknown",
    }
    return replace(library, details=details)


def pose_as_own_host(rendezvous: Rendezvous) -> None:
    """NCCL refuses two ranks with one host and card. Ranks of different hosts talk over sockets."""
    if rendezvous.shared_device:
        os.environ |= {"NCCL_HOSTID": f"{os.uname().nodename}-{rendezvous.process}", "NCCL_NET": "Socket"}


class Nccl(C10d):
    parameter = ""
    backend = "nccl"
    install = "install a CUDA build of torch"
    known_failures = (KNOWN / "nccl.toml", KNOWN / "torch.toml")
    settings = (
        "NCCL_*",
        "TORCH_NCCL_*",
        "TORCH_DIST_USE_NCCL2",
        "TORCH_DISTRIBUTED_USE_TORCHCOMMS",
        "TORCH_DISTRIBUTED_DEBUG",
    )
    capabilities = Capabilities(
        supports=(
            contiguous(FLOATS, (*COMMON_OPERATORS, "avg")),
            contiguous(INTEGERS, COMMON_OPERATORS),
            OTHER_APIS,
            Support(op=("workload",)),
        ),
        refuses=(
            *NOT_IN_TORCH,
            Refusal(op=("allgather",), form=("coalesced",)),
            Refusal(form=("monitored", "hightags")),
        ),
        promises=("async", "recreate", "every_form", "torch_group", "torch_ranks", "graphs", "lazy_connect"),
        devices=("cuda",),
        exclusive_devices=True,
        group_order="sorted",
        fault_model="raises",
        shortest_timeout=10.0,
        slow_start=True,
        shared_transport="TCP sockets",
    )

    def describe(self) -> Library:
        return replace(with_nccl_details(super().describe()), implementation=implementation())

    def sweeps(self) -> dict[str, dict[str, dict[str, str]]]:
        """Only allreduce has a tree, so the other collectives keep their ring beside it."""
        algorithms = {"Ring": {"NCCL_ALGO": "Ring"}, "Tree": {"NCCL_ALGO": "Ring;allreduce:Tree"}}
        protocols = {name: {"NCCL_PROTO": name} for name in ("LL", "LL128", "Simple")}
        return {"NCCL_ALGO": algorithms, "NCCL_PROTO": protocols}

    def _binding(self, rendezvous: Rendezvous) -> dict[str, Any]:
        """With a `device_id` the communicator is made at once. Without one, the first collective makes it."""
        return {} if rendezvous.lazy else {"device_id": rendezvous.device}

    def connect(self, rendezvous: Rendezvous) -> Group:
        if rendezvous.lazy and implementation() == "nccl2":
            # Without a `device_id` it would also choose its card by rank, and ignore the current one.
            raise NotImplementedError("nccl2 always makes its communicator in init_process_group")
        pose_as_own_host(rendezvous)
        if (seconds := rendezvous.timeout.total_seconds()) < _FAULT_SECONDS:
            # By default torch's watchdog ends the process at a timeout. Blocking wait raises in the caller
            # instead, but makes every wait block the host, so only the cases that inject faults get it.
            os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
            if not rendezvous.lazy:
                # Making a communicator is otherwise a blocking call that no timeout covers.
                os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = "1"
                os.environ["TORCH_NCCL_NONBLOCKING_TIMEOUT"] = str(round(seconds))
        return super().connect(rendezvous)

    def is_disconnection(self, error: BaseException) -> bool:
        return _PEER_LOST.search(str(error)) is not None or super().is_disconnection(error)
