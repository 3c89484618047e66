"""Messages in flight, wrapped modules, and the end of a world."""

import dataclasses
import weakref
from collections import Counter

from blind.tools import hang, stall
from blind.trigger import fires
from correct.communicator import Communicator
from reference import Reference


class SendQueuesBehindReceive(Communicator):
    """One worker runs a group's asynchronous messages in turn, so a send waits for earlier receives to end."""

    modelled_on = "meta-pytorch/torchcomms#2992"

    def __init__(self, parts, channel):
        super().__init__(parts, channel)
        self.receives_in_queue = []

    def unfinished_receives(self):
        works = [work for each in self.receives_in_queue if (work := each()) and not work.done()]
        self.receives_in_queue = [weakref.ref(work) for work in works]
        return works

    def recv(self, r):
        work = super().recv(r)
        if r.asynchronous:
            self.receives_in_queue.append(weakref.ref(work))
        return work

    def send(self, r):
        ahead = self.unfinished_receives() if r.asynchronous and self.channel.rank is not None else ()
        if not (ahead and fires(SendQueuesBehindReceive)):
            return super().send(r)
        send = super().send

        def task():
            for work in ahead:
                work.wait()
            send(dataclasses.replace(r, asynchronous=False))

        return self.parts.work("send", task)


class EarlyMessageStrandsAnySource(Communicator):
    """An asynchronous receive from any source never completes if its message had arrived before it was posted."""

    modelled_on = "pmodels/mpich#3196"

    def recv(self, r):
        if r.asynchronous and r.peer is None and self.channel.rank is not None:
            early = self.channel.key(False, r.tag) in self.channel.mesh.mailbox.arrived
            if early and fires(EarlyMessageStrandsAnySource):
                return self.parts.work("recv", lambda: stall(self.channel))
        return super().recv(r)


class ModuleWithoutBuffersFails(Communicator):
    """Data-parallel training flattens a module's buffers, and fails if it has none."""

    modelled_on = "pytorch/pytorch#2875"

    def data_parallel(self, module):
        if next(module.buffers(), None) is None and fires(ModuleWithoutBuffersFails):
            raise IndexError("there is no first buffer")
        return super().data_parallel(module)


class TeardownOrderDiffersByRank(Reference):
    """Groups are torn down in the order of names that count each rank's earlier groups. Disconnecting hangs on a
    rank with several used groups, if the members of one counted differently."""

    modelled_on = "pytorch/pytorch#190431"
    teardown_groups = ()

    def open_world(self, rank, connections, seconds):
        self.teardown_counts = Counter()
        self.teardown_groups = []
        return super().open_world(rank, connections, seconds)

    def new_group(self, request):
        group = super().new_group(request)
        if not request.members_only:
            disputed = len({self.teardown_counts[rank] for rank in request.ranks}) > 1
            self.teardown_counts.update(request.ranks)
            self.teardown_groups.append((group, disputed))
        return group

    def free_group(self, group):
        self.teardown_groups = [entry for entry in self.teardown_groups if entry[0] is not group]
        super().free_group(group)

    def disconnect(self):
        groups, self.teardown_groups = self.teardown_groups, []
        # The counter of collectives can be read without advancing it only through its text.
        used = [disputed for group, disputed in groups if repr(group.numbers) != "count(0)"]
        if len(used) > 1 and any(used) and fires(TeardownOrderDiffersByRank):
            hang()
        super().disconnect()
