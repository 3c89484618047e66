"""Worlds that do not re-form, re-form wrongly, or leave something behind."""

import os
import subprocess
import threading
from typing import ClassVar

from correct.communicator import Communicator
from correct.mesh import Mesh
from reference import Reference


class CannotRecover(Reference):
    """A world's error is kept across shutdown, and breaks the next world."""

    breaks = "faults.recovery"
    world = None

    def open_world(self, rank, connections, seconds):
        earlier, self.world = self.world, super().open_world(rank, connections, seconds)
        if earlier and earlier.channel.size > 1:
            self.world.channel.broken = earlier.channel.broken
        return self.world


class OldMessagesReachNewWorld(Reference):
    """What arrived but was never received is still in the mailbox after re-forming."""

    mailbox = None

    def new_mailbox(self):
        earlier, self.mailbox = self.mailbox, super().new_mailbox()
        if earlier:
            self.mailbox.arrived = earlier.arrived
        return self.mailbox


class CannotGrow(Reference):
    """The table of peers keeps the size that it had in the process's first world."""

    breaks = "faults.recovery"
    capacity = None

    def form(self, handles, name, seconds):
        self.capacity = self.capacity or len(handles)
        if len(handles) > self.capacity:
            raise IndexError("peer index out of range")
        return super().form(handles, name, seconds)


class RankHandedOutTwice(Reference):
    """With unordered handles a survivor goes on reporting its old rank, if that still fits."""

    breaks = "faults.ranks"

    def reconfigure(self, rendezvous):
        old = self.mesh.rank if self.mesh and self.mesh.size > 1 else None
        world = super().reconfigure(rendezvous)
        if isinstance(rendezvous.handles, set) and old is not None and old < world.size():
            world.rank = lambda: old
        return world


class OrderedHandlesSorted(Reference):
    """A list of handles is treated like a set."""

    breaks = "faults.ranks"

    def order(self, handles):
        return sorted(handles)


class RankZeroAfterReconfigure(Reference):
    """The wrapper that reports the rank is never told the new one."""

    breaks = "faults.ranks"

    def reconfigure(self, rendezvous):
        world = super().reconfigure(rendezvous)
        world.rank = lambda: 0
        return world


class UnconfiguredActsAlone(Reference):
    """Before its first reconfigure, a world behaves as one of a single rank."""

    breaks = "faults.reconfigure"

    def prepare(self, rendezvous):
        world = super().prepare(rendezvous)
        world.channel.broken = ""
        return world


class FailedReconfigureCrashesRetry(Reference):
    """A reconfigure that timed out leaves a dangling pointer, which the next one follows."""

    dangling = False

    def reconfigure(self, rendezvous):
        if self.dangling:
            os.abort()
        try:
            return super().reconfigure(rendezvous)
        except OSError:
            self.dangling = True
            raise


class ReusedUuidReadsOldAddresses(Reference):
    """A uuid that was used before finds the earlier membership's entries in the store."""

    def reconfigure(self, rendezvous):
        seen = self.__dict__.setdefault("memberships", {})
        handles = seen.setdefault(rendezvous.uuid, self.order(rendezvous.handles))
        self.leave()
        return self.form(handles, rendezvous.uuid, rendezvous.timeout.total_seconds())


class LeaksSocketOfLostPeer(Mesh):
    """The socket to a peer that failed during a call is never closed."""

    breaks = "faults.leaks"
    leaked: ClassVar = []

    def close(self):
        self.leaked += [self.connections[peer].dup() for peer in self.mailbox.lost & self.connections.keys()]
        super().close()


class LeaksWatchdogThread(Reference):
    """Each reconfigure starts a watchdog, and nothing stops the last one."""

    breaks = "faults.leaks"

    def reconfigure(self, rendezvous):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        return super().reconfigure(rendezvous)


class LeaksChild(Reference):
    """Each world runs a helper process, which is never reaped."""

    breaks = "faults.leaks"
    children: ClassVar = []

    def connect(self, rendezvous):
        self.children.append(subprocess.Popen(["true"]))
        return super().connect(rendezvous)


class LeaksStagingMemory(Mesh):
    """Each world registers 4 MiB of staging memory, and never releases it."""

    breaks = "faults.leaks"
    registered: ClassVar = []

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.registered.append(b"\xff" * (4 << 20))


class FinishedWorkPinsTensors(Communicator):
    """A group lists its async operations, tensors and all, and never prunes the list."""

    breaks = "faults.leaks"

    def issue(self, method, request, begin):
        if request.asynchronous:
            self.__dict__.setdefault("issued", []).append(request)
        return super().issue(method, request, begin)


class AbortWaitsForPeers(Reference):
    """Abort waits for the peers to acknowledge it, which those that are in a call never do."""

    breaks = "faults.abort"

    def abort(self):
        threading.Event().wait()


class ConnectsFourRanksAtMost(Reference):
    """The table of peers has room for four."""

    breaks = "liveness.connects"

    def connect(self, rendezvous):
        if rendezvous.world_size > 4:
            raise ValueError("too many peers")
        return super().connect(rendezvous)


class ReusedUuidHangs(Reference):
    """With a used uuid it reads the old world's addresses, and waits for them without a timeout."""

    breaks = "misuse.uuid"

    def reconfigure(self, rendezvous):
        if rendezvous.uuid in self.uuids:
            threading.Event().wait()
        return super().reconfigure(rendezvous)
