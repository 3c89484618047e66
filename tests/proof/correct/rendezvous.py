"""How ranks learn each other's addresses, and connect."""

import contextlib
import hashlib
import json
import socket
import struct
import threading
import time

_HELLO = struct.Struct("<QI")
_WELCOME = b"+"


def digest(*values):
    """64 bits that are the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest(), "little")


def _address(listener):
    return "{}:{}".format(*listener.getsockname())


def _dial(address, seconds):
    host, port = address.rsplit(":", 1)
    return socket.create_connection((host, int(port)), seconds)


def _left(deadline):
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError("timed out while forming a world")
    return seconds


class Directory:
    """A server that gives the ranks of each world the list of their handles, once all have come."""

    def __init__(self, host):
        self.listener = socket.create_server((host, 0), backlog=256)
        self.opened = 0
        self.worlds = {}
        self.lock = threading.Lock()
        threading.Thread(target=self._serve, daemon=True).start()

    def open(self):
        self.opened += 1
        return f"{_address(self.listener)}/{self.opened}"

    def _serve(self):
        while True:
            threading.Thread(target=self._enrol, args=(self.listener.accept()[0],), daemon=True).start()

    def _enrol(self, connection):
        with connection.makefile() as lines:
            line = lines.readline()
        if not line:
            connection.close()
            return
        world, rank, size, handle = json.loads(line)
        with self.lock:
            ranks = self.worlds.setdefault(world, {})
            ranks[rank] = handle, connection
            if len(ranks) < size:
                return
            del self.worlds[world]
        answer = json.dumps([ranks[each][0] for each in range(size)]).encode() + b"\n"
        for _, waiting in ranks.values():
            with waiting, contextlib.suppress(OSError):
                waiting.sendall(answer)


def look_up(address, rank, size, handle, seconds):
    """Every rank's handle, from the `Directory` that gave out `address`."""
    server, world = address.split("/")
    with _dial(server, seconds) as connection, connection.makefile() as lines:
        connection.sendall(json.dumps([world, rank, size, handle]).encode() + b"\n")
        answer = lines.readline()
    if not answer:
        raise ConnectionError("lost the connection to the directory")
    return json.loads(answer)


class Endpoint:
    """A process's listening socket. It outlives memberships, so its address serves as the handle."""

    def __init__(self, host, process):
        self.listener = socket.create_server((host, 0), backlog=256)
        # With the process first, handles sort the same way in every run, whichever ports they have.
        self.handle = f"{process}@{_address(self.listener)}"

    def join(self, handles, name, seconds):
        """Connect to every other member of the world `name`: call those before us, answer those after."""
        rank = handles.index(self.handle)
        deadline = time.monotonic() + seconds
        connections = {}
        try:
            for peer in range(rank):
                connections[peer] = self._call(handles[peer], _HELLO.pack(name, rank), deadline)
            while len(connections) < len(handles) - 1:
                self._answer(name, connections, deadline)
        except OSError:
            for connection in connections.values():
                connection.close()
            raise
        return connections

    def _call(self, handle, hello, deadline):
        while True:
            with _dial(handle.partition("@")[2], _left(deadline)) as connection:
                connection.sendall(hello)
                if connection.recv(1) == _WELCOME:
                    return socket.socket(fileno=connection.detach())
            # The peer is still busy with an earlier membership.
            time.sleep(0.01)

    def _answer(self, name, connections, deadline):
        self.listener.settimeout(_left(deadline))
        with self.listener.accept()[0] as connection, contextlib.suppress(OSError, struct.error):
            # A caller that has stopped must not use up the time of the others.
            connection.settimeout(_left(deadline) / 2)
            world, peer = _HELLO.unpack(connection.recv(_HELLO.size))
            if world == name:
                connection.sendall(_WELCOME)
                connections[peer] = socket.socket(fileno=connection.detach())

    def close(self):
        self.listener.close()
