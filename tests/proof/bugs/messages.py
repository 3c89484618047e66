"""Sends, receives and objects that are wrong for some tag, order or value."""

import numpy as np
from correct.channel import Channel
from correct.communicator import Communicator
from correct.mailbox import Mailbox
from correct.objects import Objects

from conformance import Refusal


class EarlyMessagesAreStacked(Mailbox):
    """Messages that arrive before their receive is posted are taken newest first."""

    breaks = "p2p.order"

    def take(self, queues, key, source):
        if queues is not self.arrived or key.collective:
            return super().take(queues, key, source)
        queues.get(key, []).reverse()
        entry = super().take(queues, key, source)
        queues.get(key, []).reverse()
        return entry


class TagsHaveEightBits(Channel):
    """Only the low byte of a tag is matched."""

    breaks = "p2p.tags"

    def key(self, collective, tag):
        return super().key(collective, tag if collective else tag & 0xFF)


class AnySourceNamesWorldRank(Channel):
    """A receive from any source does not translate the sender into the group."""

    breaks = "p2p.source"

    def sender(self, receipt):
        return receipt.source


class SendsShareTagsWithCollectives(Channel):
    """A collective's number is used as an ordinary tag, so that it can take a message that is in flight."""

    def key(self, collective, tag):
        return super().key(False, tag)


class BatchKeyedByPeer(Communicator):
    """A batch keeps one transfer for each peer and direction, which loses some when neighbours coincide."""

    def sendrecv_batched(self, r):
        r.transfers = list({(each.send, each.peer): each for each in r.transfers}.values())
        return super().sendrecv_batched(r)


class SendToSelfRefused(Communicator):
    """There is no connection from a rank to itself."""

    breaks = "p2p.self"
    refuses = (Refusal(form=("self",)),)

    def check(self, method, request):
        if method in ("send", "recv") and request.peer == self.rank():
            raise ValueError("the peer must be another rank")
        super().check(method, request)


class NumbersSentAsFloat32(Objects):
    """A Python number is broadcast in a tensor of the default dtype."""

    breaks = "values.objects"

    def broadcast(self, r, via):
        value = super().broadcast(r, via)
        return type(value)(np.float32(value)) if type(value) in (int, float) and abs(value) < 1e38 else value


class TextLengthInCharacters(Objects):
    """A string is cut to as many bytes as it has characters."""

    def encode(self, value):
        if isinstance(value, str):
            value = value.encode()[: len(value)].decode(errors="ignore")
        return super().encode(value)


class ObjectsCutToOwnLength(Objects):
    """Allgather sizes its slots by this rank's own pickle, rounded up to 256 bytes."""

    def allgather(self, r, via):
        own = self.encode(r.objects[0])
        return [self.decode(block[: (len(own) | 255) + 1]) for block in via.allgather(own)]
