"""A small collective library that is right about everything, and offers every optional part."""

from collections import Counter
from typing import NamedTuple, get_args

from correct.algorithms import Algorithms
from correct.calls import Calls
from correct.channel import Channel
from correct.communicator import Communicator
from correct.gradient import Gradient
from correct.mailbox import Mailbox
from correct.memory import Memory
from correct.mesh import Mesh
from correct.objects import Objects
from correct.reduction import Reduction
from correct.rendezvous import Directory, Endpoint, digest, look_up
from correct.work import Work

from conformance import ANY, Adapter, Capabilities, Refusal, Support
from conformance.adapter.capabilities import Promise
from conformance.spec.axes import DECLARABLE
from conformance.spec.workloads import WORKLOADS

#: The promises that are about torch's own layers, which this library does not plug into.
TORCHS = {promise for kind in WORKLOADS.values() for promise in kind.promises}


class Parts(NamedTuple):
    """The classes that the library is built from. A mutant replaces one with a subclass."""

    algorithms: type = Algorithms
    calls: type = Calls
    channel: type = Channel
    communicator: type = Communicator
    gradient: type = Gradient
    mailbox: type = Mailbox
    memory: type = Memory
    mesh: type = Mesh
    objects: type = Objects
    reduction: type = Reduction
    work: type = Work


class Reference(Adapter):
    parts = Parts()
    capabilities = Capabilities(
        supports=(Support(**{axis: (*ANY, *values) for axis, values in DECLARABLE.items()}),),
        refuses=(Refusal(dtype=("complex32", "complex64", "complex128"), operator=("min", "max")),),
        promises=tuple(each for each in get_args(Promise) if each not in TORCHS),
        fault_model="raises",
        reconfigure="handles",
    )

    def __init__(self, argument=""):
        super().__init__(argument)
        self.directory = self.endpoint = self.mesh = None
        self.uuids = set()
        self.created = Counter()

    def open_rendezvous(self, world_size, host):
        self.directory = self.directory or Directory(host)
        return self.directory.open()

    def connect(self, rendezvous):
        self.endpoint = Endpoint(rendezvous.host, rendezvous.process)
        seconds = rendezvous.timeout.total_seconds()
        return self.form(self.meet(rendezvous, seconds), rendezvous.address, seconds)

    def meet(self, rendezvous, seconds):
        return look_up(rendezvous.address, rendezvous.rank, rendezvous.world_size, self.handle(), seconds)

    def prepare(self, rendezvous):
        self.endpoint = Endpoint(rendezvous.host, rendezvous.process)
        world = self.open_world(0, {}, rendezvous.timeout.total_seconds())
        world.channel.broken = "it has no members yet"
        return world

    def handle(self):
        return self.endpoint.handle

    def reconfigure(self, rendezvous):
        if rendezvous.uuid in self.uuids:
            raise ValueError(f"uuid {rendezvous.uuid} has been used before")
        self.uuids.add(rendezvous.uuid)
        self.leave()
        return self.form(self.order(rendezvous.handles), rendezvous.uuid, rendezvous.timeout.total_seconds())

    def order(self, handles):
        return handles if isinstance(handles, list) else sorted(handles)

    def form(self, handles, name, seconds):
        connections = self.endpoint.join(handles, digest(name), seconds)
        return self.open_world(handles.index(self.handle()), connections, seconds)

    def open_world(self, rank, connections, seconds):
        self.mesh = self.parts.mesh(rank, connections, seconds, self.new_mailbox())
        self.created.clear()
        return self.open_group(tuple(range(self.mesh.size)), seconds)

    def new_mailbox(self):
        return self.parts.mailbox()

    def open_group(self, members, seconds):
        channel = self.parts.channel(self.mesh, members, self.context(members), seconds)
        return self.parts.communicator(self.parts, channel)

    def context(self, members):
        """Members agree on it without talking, because they create their common groups in the same order."""
        self.created[members] += 1
        return digest(members, self.created[members])

    def new_group(self, request):
        return self.open_group(tuple(request.ranks), request.timeout.total_seconds())

    def split_group(self, request):
        return self.new_group(request)

    shrink_group = split_group

    def free_group(self, group):
        group.free()

    def abort(self):
        self.mesh.abort()

    def leave(self):
        if self.mesh:
            self.mesh.close()
        self.mesh = None

    def disconnect(self):
        self.leave()
        if self.endpoint:
            self.endpoint.close()
        self.endpoint = None
        self.uuids.clear()
