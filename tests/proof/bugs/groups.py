"""Sub-groups that are wrong for some shape, or at some point of their life."""

import dataclasses

import numpy as np
from correct.calls import Calls
from correct.communicator import Communicator
from correct.rendezvous import digest
from reference import Reference


class MembersSorted(Reference):
    """Members are numbered by world rank, though the order given is promised."""

    breaks = "groups.identity"

    def new_group(self, request):
        return super().new_group(dataclasses.replace(request, ranks=tuple(sorted(request.ranks))))


class RankIsOffsetFromFirstMember(Communicator):
    """The rank that a group reports assumes consecutive members."""

    breaks = "groups.identity"

    def rank(self):
        return None if self.channel.rank is None else self.channel.mesh.rank - self.channel.members[0]


class NestedGroupSharesContext(Reference):
    """A group made from a sub-group inherits its parent's context, and so its messages."""

    def new_group(self, request):
        group = super().new_group(request)
        if request.parent.channel.size < self.mesh.size:
            group.channel.context = request.parent.channel.context
        return group


class SameMembersShareContext(Reference):
    """A context is a hash of the members, so that two groups of the same ranks take each other's messages."""

    def context(self, members):
        return digest(members)


class ContextCountsEveryGroup(Reference):
    """A context counts all groups that the process made, which differs once only members make some."""

    def context(self, members):
        self.created[()] += 1
        return digest(members, self.created[()])


class ContextsRunOut(Reference):
    """There are 16 contexts, and destroying a group does not give its own back."""

    def new_group(self, request):
        if self.created.total() >= 16:
            raise RuntimeError("too many communicators")
        return super().new_group(request)


class AverageByWorldSize(Calls):
    """The AVG of a reduce_scatter divides by the size of the world."""

    def reduce_scatter(self):
        reduction = self.reduction()
        reduction.size = self.via.channel.mesh.size
        self.fill([self.via.reduce_scatter(self.loaded(), reduction)])


class LoneAlltoallSkipsCopy(Calls):
    """A group of one returns at once, which is right only for calls that work in place."""

    def alltoall_single(self):
        if self.via.size > 1:
            super().alltoall_single()


class LocalRootTakenAsGlobal(Communicator):
    """Scatter's group-local root is translated as if it were a world rank."""

    def scatter(self, request):
        if request.addressing == "local":
            request.root = request.members.index(request.root)
        return super().scatter(request)


class OutsidersOutputsZeroed(Communicator):
    """Outputs are cleared before membership is looked at."""

    breaks = "groups.outsiders"

    def stand_by(self, request):
        for tensor in request.outputs:
            self.parts.memory().store(tensor, np.zeros(tensor.nbytes, np.uint8))


class DestroyedGroupDoesNothing(Communicator):
    """Destroying a group makes every rank a non-member, whose calls succeed without doing anything."""

    breaks = "groups.destroyed"

    def free(self):
        self.channel.rank = None
