"""A correct library on the simulated accelerator: `--backend tests/proof/sim.py:Sim --devices sim`."""

import functools
import weakref

from correct.rendezvous import Endpoint, digest
from msgspec.structs import replace
from reference import Parts, Reference
from simulated import collectives, tensors
from simulated.scheduler import SCHEDULER

from conformance import Library, Refusal


class Sim(Reference):
    parts = Parts(
        communicator=collectives.StreamGroup,
        gradient=collectives.DeviceGradient,
        memory=collectives.DeviceMemory,
        work=collectives.StreamWork,
    )
    capabilities = replace(
        Reference.capabilities,
        refuses=(
            *Reference.capabilities.refuses,
            Refusal(operator=("band", "bor", "bxor")),
            Refusal(form=("self",)),
        ),
        promises=("async", "isolated_groups", "recreate", "every_form", "graphs", "lazy_connect"),
        devices=(tensors.NAME,),
        exclusive_devices=True,
        reconfigure="none",
        shared_transport="TCP sockets",
    )

    def __init__(self, argument=""):
        super().__init__(argument)
        tensors.register()
        self.groups = weakref.WeakSet()

    def describe(self):
        return Library("a library on a simulated accelerator")

    def connect(self, rendezvous):
        # Like NCCL, it tells cards apart by host and index, and ranks that share one claim to be on different hosts.
        host = rendezvous.process if rendezvous.shared_device else ""
        self.endpoint = Endpoint(rendezvous.host, f"{host}/{rendezvous.device}")
        seconds = rendezvous.timeout.total_seconds()
        lazy = rendezvous.lazy
        join = functools.partial(self.join, rendezvous, self.lazy_timeout(seconds) if lazy else seconds)
        size, mailbox = rendezvous.world_size, self.new_mailbox()
        self.mesh = collectives.LazyMesh(rendezvous.rank, size, seconds, mailbox, join)
        if not lazy:
            self.mesh.connect()
        self.created.clear()
        return self.open_group(tuple(range(size)), seconds)

    def lazy_timeout(self, seconds):
        return seconds

    def join(self, rendezvous, seconds):
        handles = self.meet(rendezvous, seconds)
        if len({handle.partition("@")[0] for handle in handles}) < len(handles):
            raise ValueError("two ranks are on the same card")
        return self.endpoint.join(handles, digest(rendezvous.address), seconds)

    def open_group(self, members, seconds):
        self.groups.add(group := super().open_group(members, seconds))
        return group

    def new_group(self, request):
        self.mesh.connect()
        return super().new_group(request)

    def disconnect(self):
        # Peers may still need the calls that are queued here.
        SCHEDULER.run_until(lambda: all(group.stalled or group.stream.query() for group in self.groups))
        super().disconnect()


class Swallowing(Sim):
    parts = Sim.parts._replace(communicator=collectives.SwallowingGroup)
    capabilities = replace(Sim.capabilities, fault_model="swallows")
