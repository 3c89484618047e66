"""`ManagedProcessGroup`: every rank is a replica with a Manager, and a Lighthouse decides their quorum.

The calls on one world are one training step. An error ends the step, and `reconfigure` starts the next.
"""

from __future__ import annotations

import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace

from backends import native
from backends.declaring import COMPLEX
from backends.interfaces import keep_on_loopback
from backends.torchft.calls import TorchFTGroup
from backends.torchft.declared import GLOO_CALLS, over
from backends.torchft.lighthouses import JOIN_TIMEOUT, Lighthouses
from backends.torchft.process_groups import Gloo, TorchFT
from conformance import Adapter, Group, Handle, Refusal, Rendezvous, Request
from conformance.adapter.capabilities import Support


class Replica(TorchFTGroup):
    """One Manager, and the group that it manages."""

    def __init__(self, pg: Any, rendezvous: Rendezvous, lighthouse: str) -> None:
        from torchft import Manager
        from torchft.checkpointing.pg_transport import PGTransport
        from torchft.process_group import ManagedProcessGroup

        self.lighthouse = lighthouse
        #: A quorum is ordered by replica id, which a Manager keeps for life.
        self.replica_id = f"replica{rendezvous.rank:06}"
        # A Manager writes fixed keys to its store, so it cannot share one.
        self.store_server = Adapter()
        host, port = self.store_server.open_rendezvous(1, rendezvous.host).split("/")[0].rsplit(":", 1)
        self.managed = pg
        #: What the Manager copies to a replica that is behind.
        self.state: dict[str, Any] = {}
        self.manager = Manager(
            pg,
            load_state_dict=self.state.update,
            state_dict=self.state.copy,
            min_replica_size=1,
            use_async_quorum=False,
            timeout=rendezvous.timeout,
            connect_timeout=rendezvous.timeout,
            quorum_timeout=rendezvous.timeout + JOIN_TIMEOUT,
            rank=0,
            world_size=1,
            store_addr=host,
            store_port=int(port),
            lighthouse_addr=lighthouse,
            replica_id=self.replica_id,
            hostname=host,
            # The default transport is one more server on every interface.
            checkpoint_transport=PGTransport(pg, rendezvous.timeout, torch.device("cpu")),
            init_sync=False,
        )
        #: None while the step is open.
        self.committed: bool | None = False
        super().__init__(ManagedProcessGroup(self.manager))

    def end_step(self) -> bool:
        """Whether the step commits. A Manager may be asked only once."""
        if self.committed is None:
            self.committed = bool(self.manager.should_commit())
        return self.committed

    def start_step(self) -> None:
        self.end_step()
        self.manager.start_quorum()
        self.committed = None

    def commit_step(self, gradient: torch.Tensor) -> bool:
        """The next step opens at once. A replica that heals then would get the state before its update, so one
        may join only through `reconfigure`, whose steps change no state."""
        self.manager.allreduce(gradient).wait()
        committed = self.end_step()
        self.start_step()
        return committed

    def _await_members(self, rendezvous: Rendezvous) -> None:
        """Take steps without calls until a quorum has every member: the first to arrive may get one alone."""
        self.start_step()
        deadline = time.monotonic() + rendezvous.timeout.total_seconds()
        while (size := self.size()) != rendezvous.world_size:
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out with {size} of {rendezvous.world_size} replicas in the quorum")
            self.start_step()

    def join(self, rendezvous: Rendezvous) -> None:
        """Commit one step with the new members, and open the one that the calls will belong to."""
        self._await_members(rendezvous)
        if not self.end_step():
            raise RuntimeError("a new quorum did not commit") from self.manager.errored()
        self._await_members(rendezvous)

    def run(self, request: Request, method: str, *arguments: Any) -> Handle | None:
        try:
            return super().run(request, method, *arguments)
        except RuntimeError as error:
            # Only allreduce goes through the Manager. It has to be told of the other calls' failures, or the
            # next quorum keeps the broken group.
            if Adapter().is_disconnection(error):
                self.manager.report_error(error)
            raise

    def error(self) -> BaseException | None:
        """A step that commits in spite of an error has passed its data off as good, and is judged so."""
        error = self.manager.errored()
        return None if error is None or self.end_step() else error.original_exception

    def data_parallel(self, module: torch.nn.Module) -> torch.nn.Module:
        from torchft import DistributedDataParallel

        wrapped: torch.nn.Module = DistributedDataParallel(self.manager, module)
        return wrapped

    def shutdown(self) -> None:
        self.committed = False
        super().shutdown()
        self.manager.shutdown()
        self.managed.shutdown()
        del self.store_server


class Managed(TorchFT):
    class_name = Gloo.class_name
    imports = (*TorchFT.imports, "torchft.checkpointing.pg_transport")
    known_failures = (Path(__file__).with_name("torchft-managed.toml"), *Gloo.known_failures)
    capabilities = replace(
        Gloo.capabilities,
        supports=(*over(native.Gloo.capabilities, GLOO_CALLS, ("world",)), Support(op=("workload",))),
        refuses=(
            *Gloo.capabilities.refuses,
            # The Manager averages only what `torch.is_floating_point`.
            Refusal(op=("allreduce",), form=("plain",), dtype=COMPLEX, operator=("avg",)),
        ),
        promises=("async", "tags", "recreate", "every_form", "heals"),
        fault_model="swallows",
    )

    world: Replica | None = None

    def __init__(self, argument: str = "") -> None:
        super().__init__(argument)
        self.lighthouses = Lighthouses()

    def open_rendezvous(self, world_size: int, host: str) -> str:
        """The store's prefix ends in the port of the world's Lighthouse."""
        return f"{super().open_rendezvous(world_size, host)}/{self.lighthouses.open(host)}"

    def prepare(self, rendezvous: Rendezvous) -> Replica:
        keep_on_loopback(rendezvous)
        host, port = rendezvous.address.partition(":")[0], rendezvous.address.rpartition("/")[2]
        self.world = Replica(self.create(rendezvous.timeout), rendezvous, f"http://{host}:{port}")
        return self.world

    def reconfigure(self, rendezvous: Rendezvous) -> Group:
        replica = self.world
        assert replica is not None
        if not _is_next_quorum(replica, rendezvous):
            self.disconnect()
            replica = self.prepare(rendezvous)
        replica.join(rendezvous)
        return replica

    def abort(self) -> None:
        assert self.world is not None
        self.world.manager.report_error(RuntimeError("this rank gave up"))


def _is_next_quorum(replica: Replica, rendezvous: Rendezvous) -> bool:
    """Whether one Lighthouse can give these Managers the ranks asked for. If not, all must start afresh."""
    store = rendezvous.store()
    store.set(str(rendezvous.rank), f"{replica.lighthouse} {replica.replica_id}")
    members = [store.get(str(rank)).split() for rank in range(rendezvous.world_size)]
    return all(one[0] == next[0] and one[1] < next[1] for one, next in pairwise(members))
