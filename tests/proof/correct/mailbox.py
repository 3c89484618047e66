"""Matches the messages that arrive with the receives that wait for them."""

import threading
from typing import NamedTuple


class Key(NamedTuple):
    """What a message is matched by, besides its sender."""

    #: Names the group.
    context: int
    collective: bool
    #: The caller's tag, or the collective's number within its group.
    tag: int


class Receipt:
    """One posted receive. A `source` of None takes any sender, and becomes that sender."""

    def __init__(self, source):
        self.source = source
        self.payload = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def settle(self, source, payload):
        self.source, self.payload = source, payload
        self._pending.release()

    def wait(self, seconds):
        if not self._pending.acquire(timeout=seconds):
            raise TimeoutError(f"timed out after {seconds} s, waiting for rank {self.source}")
        if self.payload is None:
            raise ConnectionError(f"lost the connection to rank {self.source}")
        return self.payload


class Mailbox:
    def __init__(self):
        self.lock = threading.Lock()
        self.arrived = {}
        self.posted = {}
        self.lost = set()

    def deliver(self, source, key, payload):
        with self.lock:
            if posted := self.take(self.posted, key, source):
                posted[1].settle(source, payload)
            else:
                self.arrived.setdefault(key, []).append((source, payload))

    def post(self, source, key):
        receipt = Receipt(source)
        with self.lock:
            if arrived := self.take(self.arrived, key, source):
                receipt.settle(*arrived)
            elif source in self.lost:
                receipt.settle(source, None)
            else:
                self.posted.setdefault(key, []).append((source, receipt))
        return receipt

    def take(self, queues, key, source):
        """Remove the oldest entry that is for `source`."""
        queue = queues.get(key, ())
        for place, entry in enumerate(queue):
            if source is None or entry[0] in (source, None):
                del queue[place]
                if not queue:
                    del queues[key]
                return entry
        return None

    def lose(self, source):
        """Fail the receives that name `source`, now and later. What it has already sent stays."""
        with self.lock:
            self.lost.add(source)
            for key, queue in list(self.posted.items()):
                self.posted[key] = [entry for entry in queue if entry[0] != source]
                for wanted, receipt in queue:
                    if wanted == source:
                        receipt.settle(source, None)
