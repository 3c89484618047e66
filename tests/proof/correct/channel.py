"""One group's share of the mesh."""

import numpy as np
from correct.mailbox import Key


class Channel:
    """Peers are group-local. The first timeout or lost connection breaks it for good."""

    def __init__(self, mesh, members, context, seconds):
        self.mesh = mesh
        self.members = members
        self.rank = members.index(mesh.rank) if mesh.rank in members else None
        self.size = len(members)
        self.context = context
        self.seconds = seconds
        self.broken = ""

    def key(self, collective, tag):
        return Key(self.context, collective, tag)

    def check(self):
        if self.broken:
            raise ConnectionError(f"the group is broken: {self.broken}")

    def send(self, peer, key, array):
        self.check()
        try:
            self.mesh.send(self.members[peer], key, np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        except OSError as error:
            self.fail(error)

    def post(self, peer, key):
        self.check()
        return self.mesh.mailbox.post(None if peer is None else self.members[peer], key)

    def collect(self, receipt):
        try:
            return receipt.wait(self.seconds)
        except OSError as error:
            return self.fail(error)

    def sender(self, receipt):
        return self.members.index(receipt.source)

    def fail(self, error):
        # Only the text is kept, because a traceback would pin the caller's tensors.
        self.broken = str(error)
        raise error
