"""The transport: one TCP connection between every two ranks of a world."""

import contextlib
import select
import socket
import struct
import threading

import numpy as np
from correct.mailbox import Key

HEADER = struct.Struct("<Q?qQ")
#: A payload up to this many bytes travels in the same write as its header.
INLINE = 4096


class Mesh:
    """A thread drains each connection, so a send waits only for a peer that has stopped."""

    def __init__(self, rank, connections, seconds, mailbox):
        self.rank = rank
        self.size = len(connections) + 1
        self.connections = connections
        self.seconds = seconds
        self.mailbox = mailbox
        self.writing = {peer: threading.Lock() for peer in connections}
        self.readers = [
            threading.Thread(target=self.drain, args=(peer,), daemon=True) for peer in connections
        ]
        for connection in connections.values():
            connection.settimeout(None)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for reader in self.readers:
            reader.start()

    def send(self, peer, key, payload):
        if peer == self.rank:
            self.mailbox.deliver(peer, key, payload.copy())
            return
        with self.writing[peer]:
            try:
                self.write(self.connections[peer], HEADER.pack(*key, len(payload)), payload)
            except OSError as error:
                # Half a message may be on the wire, so nothing can follow it.
                self.cut(peer)
                raise ConnectionError(f"lost the connection to rank {peer}: {error}") from None

    def write(self, connection, header, payload):
        # A timeout on the socket would also apply to its reader, which may rightly be idle for ever.
        for part in (header + payload.tobytes(),) if len(payload) <= INLINE else (header, payload):
            while len(part):
                try:
                    part = part[connection.send(part, socket.MSG_DONTWAIT) :]
                except BlockingIOError:
                    self.await_room(connection, self.seconds)

    def await_room(self, connection, seconds):
        poll = select.poll()
        poll.register(connection, select.POLLOUT)
        if not poll.poll(seconds * 1000):
            raise TimeoutError(f"a send timed out after {seconds} s")

    def drain(self, peer):
        connection = self.connections[peer]
        with contextlib.suppress(OSError):
            while True:
                *key, length = HEADER.unpack(self.read(connection, HEADER.size))
                self.mailbox.deliver(peer, Key(*key), self.read(connection, length))
        self.lose(peer)

    def read(self, connection, length):
        data = np.empty(length, np.uint8)
        filled = 0
        while filled < length:
            count = connection.recv_into(data[filled:], 0, socket.MSG_WAITALL)
            if not count:
                raise ConnectionError("connection closed")
            filled += count
        return data

    def lose(self, peer):
        self.mailbox.lose(peer)

    def cut(self, peer):
        with contextlib.suppress(OSError):
            self.connections[peer].shutdown(socket.SHUT_RDWR)

    def abort(self):
        for peer in self.connections:
            self.cut(peer)
        for reader in self.readers:
            reader.join()
        self.mailbox.lose(self.rank)
        self.mailbox.lose(None)

    def close(self):
        self.abort()
        for peer, connection in self.connections.items():
            with self.writing[peer]:
                connection.close()
