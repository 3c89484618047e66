"""Making groups, losing peers, and shutting down."""

import functools
import weakref

from blind.tools import hang
from blind.trigger import fires
from correct.communicator import Communicator
from correct.rendezvous import digest
from reference import Reference

_LEAKED = []


class ResetLeavesWaitersForEver(Reference):
    """When a peer's connection breaks, whatever waits for that peer neither fails nor times out."""

    modelled_on = "ml-explore/mlx#3862"

    def open_group(self, members, seconds):
        group = super().open_group(members, seconds)
        group.channel.fail = functools.partial(_fail_or_hang, weakref.ref(group.channel))
        return group

    def abort(self):
        self.mesh.reset_by_this_rank = True
        super().abort()

    def leave(self):
        if self.mesh:
            self.mesh.reset_by_this_rank = True
        super().leave()


def _fail_or_hang(reference, error):
    channel = reference()
    by_peer = isinstance(error, ConnectionError) and not hasattr(channel.mesh, "reset_by_this_rank")
    if by_peer and fires(ResetLeavesWaitersForEver):
        hang()
    type(channel).fail(channel, error)


class FirstUseOfGroupIgnoresTimeout(Communicator):
    """A sub-group connects in its first collective, which waits for ever for a lost or absent member."""

    modelled_on = "pytorch/gloo#520"

    def agree(self, signature, via):
        try:
            super().agree(signature, via)
        except OSError:
            world = digest(tuple(range(self.channel.mesh.size)), 1)
            if via.key.tag == 0 and self.channel.context != world and fires(FirstUseOfGroupIgnoresTimeout):
                hang()
            raise


class AbortHangsOnPendingCollective(Reference):
    """An abort never returns if a collective is waiting for a peer."""

    modelled_on = "pytorch/pytorch#149153"

    def abort(self):
        with self.mesh.mailbox.lock:
            pending = any(key.collective and queue for key, queue in self.mesh.mailbox.posted.items())
        if pending and fires(AbortHangsOnPendingCollective):
            hang()
        super().abort()


class TwinGroupsShareName(Reference):
    """Groups that only their members create are named by their ranks, so two with the same ranks mix messages."""

    modelled_on = "pytorch/pytorch#100518"

    def open_world(self, rank, connections, seconds):
        self.twin_contexts = {}
        return super().open_world(rank, connections, seconds)

    def new_group(self, request):
        group = super().new_group(request)
        if request.members_only:
            first = self.twin_contexts.setdefault(tuple(request.ranks), group.channel.context)
            if first != group.channel.context and fires(TwinGroupsShareName):
                group.channel.context = first
        return group


class DisconnectLeaksListener(Reference):
    """Every world leaves its listening socket open, until the process runs out of descriptors."""

    modelled_on = "NVIDIA/nccl#127"

    def disconnect(self):
        if self.endpoint and fires(DisconnectLeaksListener):
            _LEAKED.append(self.endpoint.listener.dup())
        super().disconnect()
