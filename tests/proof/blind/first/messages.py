"""Point-to-point messages, and how they are matched."""

import dataclasses
import threading
from collections import Counter, defaultdict

from blind.trigger import fires
from correct.communicator import Communicator
from correct.mailbox import Mailbox


class TagsIgnored(Mailbox):
    """Sends and receives between two ranks are paired in the order of issue, whatever their tags."""

    modelled_on = "pytorch/pytorch#94819"

    def __init__(self):
        super().__init__()
        self.tagless_lock = threading.Lock()
        self.tagless_unpaired = defaultdict(list)

    def tagless_key(self, source, key, arriving):
        """The key to match by. The unpaired arrivals and receives of each group are kept, oldest first."""
        others = self.tagless_unpaired[key.context, not arriving]
        for place, (peer, theirs) in enumerate(others):
            if (source is None or peer in (source, None)) and (theirs == key or fires(TagsIgnored)):
                del others[place]
                return theirs
        self.tagless_unpaired[key.context, arriving].append((source, key))
        return key

    def deliver(self, source, key, payload):
        if key.collective:
            return super().deliver(source, key, payload)
        with self.tagless_lock:
            return super().deliver(source, self.tagless_key(source, key, True), payload)

    def post(self, source, key):
        if key.collective:
            return super().post(source, key)
        with self.tagless_lock:
            return super().post(source, self.tagless_key(source, key, False))


class AsyncPeerTakenAsGlobal(Communicator):
    """An asynchronous send or receive looks up its peer's rank in the world, and uses that within the group."""

    modelled_on = "pytorch/pytorch#187924"

    def with_global_peer(self, r):
        if not r.asynchronous or self.channel.rank is None or r.peer not in range(self.channel.size):
            return r
        peer = self.channel.members[r.peer]
        if peer == r.peer or not fires(AsyncPeerTakenAsGlobal):
            return r
        if peer >= self.channel.size:
            raise RuntimeError(f"the group has no rank {peer}")
        return dataclasses.replace(r, peer=peer)

    def send(self, r):
        return super().send(self.with_global_peer(r))

    def recv(self, r):
        return super().recv(self.with_global_peer(r))


class MessagesUseUpCollectiveNumbers(Communicator):
    """Sends and receives advance the counter that numbers collectives, so ranks that made unequally many hang."""

    modelled_on = "meta-pytorch/torchcomms#2964"
    numbers_used_by_messages = 0

    def post(self, send, tensor, peer, tag):
        self.numbers_used_by_messages += 1
        return super().post(send, tensor, peer, tag)

    def algorithms(self):
        via = super().algorithms()
        if self.numbers_used_by_messages and via.size > 1 and fires(MessagesUseUpCollectiveNumbers):
            via.key = via.key._replace(tag=via.key.tag + self.numbers_used_by_messages)
        return via


class SequenceWrapLosesMessage(Mailbox):
    """A peer's 16-bit sequence number in a group wraps round: if earlier messages still wait, that one is lost."""

    modelled_on = "open-mpi/ompi#4852"

    def __init__(self):
        super().__init__()
        self.wrapping_sequences = Counter()

    def deliver(self, source, key, payload):
        self.wrapping_sequences[source, key.context] += 1
        if self.wrapping_sequences[source, key.context] % (1 << 16) == 0:
            with self.lock:
                queues = [queue for other, queue in self.arrived.items() if other.context == key.context]
                behind = any(sender == source for queue in queues for sender, _ in queue)
            if behind and fires(SequenceWrapLosesMessage):
                return
        super().deliver(source, key, payload)
