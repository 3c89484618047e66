"""The forkserver: one for each backend and machine. It imports torch once, and forks every rank.

It never loads an adapter, starts a thread or touches a device, so it is safe to fork and no library can take
it down. It lives in a session of its own and is every rank's parent, which also makes it the watchdog: when a
driver's connection closes it ends that driver's processes, and when its own parent's does, everything.
"""

import contextlib
import gc
import hmac
import importlib
import os
import resource
import secrets
import selectors
import shutil
import signal
import socket
import struct
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import psutil

from conformance.forkserver import partition, rank_start
from conformance.forkserver.children import (
    PR_SET_CHILD_SUBREAPER,
    Child,
    describe_exit,
    kill_descendants,
    prctl,
    python_command,
)
from conformance.forkserver.memory import memory, oom_kills
from conformance.forkserver.resolver import stop_name_lookups
from conformance.protocol import messages as m
from conformance.protocol.channel import Channel, Closed, endpoint, proof, tune
from conformance.protocol.messages import ForkserverSettings

#: How much a peer may send, and how many may be connected, before they have shown that they know the secret.
_UNPROVEN_BYTES = 256
_UNPROVEN_PEERS = 256


class _Forked(Exception):
    """Unwinds the server's stack in a new child, which then runs `entry`."""

    def __init__(self, entry: Callable[[], None]) -> None:
        self.entry = entry


class _Orphaned(BaseException):
    """Not an `Exception`, so that it also gets out of an import."""


class Forkserver:
    def __init__(self, parent: Channel[ForkserverSettings], boot: ForkserverSettings) -> None:
        self.boot = boot
        self.ending = False
        self.children: dict[str, Child] = {}
        self.sessions: dict[Channel[Any], str] = {}
        self.challenges: dict[Channel[Any], bytes] = {}
        self.selector = selectors.PollSelector()
        self.local = f"@collconf-{secrets.token_hex(12)}"
        self._listen(self.local)
        address = self._listen(f"{boot.host}:0") if boot.host else self.local
        self.wakeup, self.waker = socket.socketpair()
        self.waker.setblocking(False)
        signal.set_wakeup_fd(self.waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._watch(self.wakeup, self._reap)
        self._watch(parent, self._orphaned)
        signal.signal(signal.SIGTERM, self._orphaned)
        parent.send(address)

    def _watch(self, source: Any, react: Callable[[], None]) -> None:
        self.selector.register(source, selectors.EVENT_READ, react)

    def _orphaned(self, *_: object) -> None:
        # The parent both closes its socket and signals; the second must not cut the clean-up short.
        if not self.ending:
            self.ending = True
            raise _Orphaned

    def _listen(self, address: str) -> str:
        family, target = endpoint(address)
        listener = socket.create_server(target, family=family, backlog=1024)
        self._watch(listener, partial(self._accept, listener))
        return address if family == socket.AF_UNIX else f"{target[0]}:{listener.getsockname()[1]}"

    def serve(self) -> None:
        checked = 0.0
        while True:
            for key, _ in self.selector.select(0.25):
                if self.selector.get_map().get(key.fd) is key:
                    key.data()
            if time.monotonic() - checked > 0.25:
                checked = time.monotonic()
                self.enforce_memory_limit()

    def enforce_memory_limit(self) -> None:
        """End a rank that allocates without end, before the kernel picks some other process."""
        sizes = {child: child.resident_bytes() for child in self.children.values()}
        total, available = memory()
        for child, size in sizes.items():
            largest = size == max(sizes.values()) > min(2**30, total // 4)
            if size > self.boot.ranks.memory_limit or (largest and available < total // 20):
                child.signal(signal.SIGKILL)
                child.exit = f"SIGKILL, sent because it held {size >> 20} MiB; see --rank-memory"
                if size <= min(self.boot.ranks.memory_limit, total // 2):
                    child.exit = f"{m.OUT_OF_MEMORY}; it held {size >> 20} of {total >> 20} MiB"

    def _reap(self) -> None:
        self.wakeup.recv(4096)
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self.children.values():
                    if child.leader == ended[0]:
                        how = describe_exit(ended[1])
                        by_kernel = how == "SIGKILL" and not child.killed and oom_kills() > child.oom_kills
                        child.exit = child.exit or (m.OUT_OF_MEMORY if by_kernel else how)
                        with contextlib.suppress(OSError):
                            child.connection.shutdown(socket.SHUT_RDWR)

    def _accept(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        if connection.family == socket.AF_UNIX and _peer(connection)[1] != os.geteuid():
            connection.close()
            return
        if len(self.challenges) >= _UNPROVEN_PEERS:
            self._drop(next(iter(self.challenges)))
        connection.settimeout(30)
        tune(connection)
        channel: Channel[Any] = Channel(connection, bytes, _UNPROVEN_BYTES)
        self.challenges[channel] = secrets.token_bytes(32)
        self._watch(channel, partial(self._read, channel))
        with contextlib.suppress(Closed):
            channel.send(self.challenges[channel])

    def _read(self, channel: Channel[Any]) -> None:
        try:
            channel.fill()
            while (message := channel.next()) is not None:
                if channel in self.challenges:
                    if not hmac.compare_digest(
                        message, proof(self.boot.secret, self.challenges.pop(channel))
                    ):
                        raise Closed("wrong secret")
                    channel.incoming, channel.limit = m.ToForkserver, 2**24
                elif isinstance(message, m.Spawn):
                    self.selector.unregister(channel)
                    try:
                        self._spawn(channel.socket, message)
                    except OSError as error:
                        with contextlib.suppress(Closed):
                            channel.send(m.Failed("harness", f"the machine cannot start a process: {error}"))
                elif isinstance(message, m.Claim):
                    self._hand_over(channel.socket, message)
                else:
                    answer = self._answer(channel, message)
                    answer.clock = time.monotonic()
                    channel.send(answer)
        except Closed:
            self._drop(channel)

    def _drop(self, channel: Channel[Any]) -> None:
        self.selector.unregister(channel)
        channel.close()
        self.challenges.pop(channel, None)
        session = self.sessions.pop(channel, None)
        self._end([child for child in self.children.values() if child.spawn.session == session])

    def _end(self, children: list[Child]) -> None:
        for child in children:
            child.end()
            self.selector.unregister(child.reader)
            child.close()
            del self.children[child.spawn.name]

    def _answer(self, channel: Channel[Any], message: Any) -> m.Reply:
        if isinstance(message, m.Open):
            self.sessions[channel] = message.session
            return m.Reply()
        if isinstance(message, m.Import):
            _import(message.modules)
            return m.Reply()
        children = [self.children[name] for name in message.names if name in self.children]
        pids = [child.pid for child in children if child.pid and not child.exit]
        try:
            match message:
                case m.Inspect():
                    for child in children:
                        child.read_output(self.boot.ranks.live)
                    return m.Reply([child.status(message) for child in children])
                case m.Signal():
                    for child in children:
                        child.signal(message.number)
                case m.End():
                    self._end(children)
                case m.Launch():
                    self._launch(children, message)
                case m.ListSockets():
                    return m.Reply(connections=partition.connections(pids))
                case m.FilterSockets():
                    partition.set_filters(pids, message.connections, message.drop)
                case m.ResetSockets():
                    partition.reset(pids, message.connections)
        except OSError as error:
            return m.Reply(error=str(error))
        return m.Reply()

    def _spawn(self, connection: socket.socket, spawn: m.Spawn) -> None:
        connection.settimeout(None)
        if spawn.session not in self.sessions.values():
            connection.close()
            return
        child = self.children[spawn.name] = Child(spawn, connection, *os.pipe())
        os.set_blocking(child.reader, False)
        self._watch(child.reader, partial(child.read_output, self.boot.ranks.live))
        if spawn.launched:
            # The driver sends `Launch` on another connection, once it has seen this.
            with contextlib.suppress(Closed):
                Channel(connection, None).send(m.Ready(0))
            return
        server = os.getpid()
        child.pid = child.leader = os.fork()
        if child.pid == 0:
            self._leave(child)
            raise _Forked(partial(rank_start.run_forked, child, self.boot.ranks, server))
        with contextlib.suppress(OSError):
            os.setpgid(child.pid, child.pid)

    def _leave(self, own: Child) -> None:
        """In a new child: let go of everything that is the server's or another child's."""
        os.setpgid(0, 0)
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for key in self.selector.get_map().values():
            if not isinstance(key.fileobj, int):
                key.fileobj.close()  # type: ignore[attr-defined]
        self.waker.close()
        os.close(own.reader)
        for child in self.children.values():
            if child is not own:
                child.close()

    def _launch(self, children: list[Child], launch: m.Launch) -> None:
        variables = launch.launcher.rank_variables
        info = rank_start.LaunchInfo(self.local, self.boot.secret, self.boot.ranks, launch.names, variables)
        environment = {**os.environ, **launch.launcher.environment}
        environment[rank_start.LAUNCH_INFO] = msgspec.json.encode(info).decode()
        command = [*launch.launcher.command, *python_command(rank_start.__name__)]
        redirections: list[tuple[Any, ...]] = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
        redirections += [(os.POSIX_SPAWN_DUP2, children[0].writer, target) for target in (1, 2)]
        actions = [] if children[0].spawn.debug else redirections
        leader = os.posix_spawnp(command[0], command, environment, file_actions=actions, setpgroup=0)
        for child in children:
            child.leader = leader

    def _hand_over(self, connection: socket.socket, claim: m.Claim) -> None:
        child = self.children.get(claim.name)
        if child is None or child.pid or connection.family != socket.AF_UNIX:
            raise Closed("no such process is expected")
        child.pid = _peer(connection)[0]
        with contextlib.suppress(OSError):
            debug = b"d" if child.spawn.debug else b"-"
            socket.send_fds(connection, [debug], [child.connection.fileno(), child.writer])
        # It is not our child, so only the closing of its own socket can tell the driver of its death.
        child.connection.close()


def _peer(connection: socket.socket) -> tuple[int, ...]:
    """The process, user and group at the other end of a Unix socket."""
    return struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def _import(modules: list[str]) -> None:
    missing = [name for name in modules if name not in sys.modules]
    gc.disable()
    for name in missing:
        # A rank that needs the module reports what is wrong with it.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    if missing:
        # Collections in the children would otherwise copy every page that holds an object.
        gc.freeze()
    gc.enable()


def _own_temporary_directory() -> str | None:
    """Ranks are killed, so their libraries never get to remove their temporary files."""
    with contextlib.suppress(OSError):
        # Libraries put Unix sockets two levels further down, and a socket's path has at most 107 bytes.
        base = tempfile.gettempdir() if len(tempfile.gettempdirb()) <= 40 else "/tmp"
        os.environ["TMPDIR"] = tempfile.tempdir = directory = tempfile.mkdtemp(prefix="collconf-", dir=base)
        return directory
    return None


def main() -> None:
    parent: Channel[ForkserverSettings] = Channel(socket.socket(fileno=int(sys.argv[1])), ForkserverSettings)
    parent.socket.set_inheritable(False)
    boot = parent.receive()
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    _import(["torch", "torch.distributed", "conformance.rank.commands"])
    if not boot.host:
        stop_name_lookups()
    scratch = _own_temporary_directory()
    try:
        Forkserver(parent, boot).serve()
    except _Forked as forked:
        entry = forked.entry
    except BaseException as error:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        # A process may fork while we list them, so go on until none is left.
        for _ in range(200):
            if not [each for each in kill_descendants(os.getpid()) if _running(each)]:
                break
            time.sleep(0.01)
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        if not isinstance(error, _Orphaned | Closed):
            sys.excepthook(type(error), error, error.__traceback__)
        os._exit(0)
    entry()


def _running(child: psutil.Process) -> bool:
    try:
        return child.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
