"""A machine that hosts ranks: starting its forkserver, and a driver's session with one."""

import contextlib
import math
import os
import secrets
import socket
import subprocess
import time
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from conformance.errors import HarnessError, UsageError
from conformance.forkserver.children import python_command
from conformance.forkserver.memory import memory
from conformance.protocol import messages as m
from conformance.protocol.channel import Channel, Closed, dial
from conformance.protocol.messages import ForkserverSettings

#: What a launcher or an earlier job may have left behind, and libraries would take for their own.
_LEFTOVERS = (
    *("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    *("GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_*", "TORCHELASTIC_*", "PYTEST_*", "COLLCONF_SECRET"),
)
#: Thread pools do not survive a fork, and ranks already outnumber cores.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
#: A forkserver answers at once, unless it is importing a library.
_REPLY_SECONDS = 300.0
#: How fast two machines' clocks may drift apart, with each slewed by NTP as far as it goes.
_DRIFT = 1e-3
LOOPBACK = "127.0.0.1"


class Node(Struct, frozen=True):
    """How to reach a forkserver."""

    name: str
    address: str
    secret: str
    host: str = LOOPBACK
    #: For each accelerator type, the indices that may be used.
    devices: dict[str, list[int]] = {}
    memory: int = 0
    #: The host's own name, where `name` had to differ from it because a launcher put several tasks there.
    machine: str = ""


class ForkserverProcess:
    """Ends, with every rank, when this is closed or this process dies."""

    def __init__(
        self, ranks: m.RankSettings, secret: str = "", host: str = "", terminal: bool = False
    ) -> None:
        self._boot = ForkserverSettings(ranks, secret or secrets.token_hex(32), host)
        ours, theirs = socket.socketpair()
        kept = {k: v for k, v in os.environ.items() if not any(fnmatchcase(k, glob) for glob in _LEFTOVERS)}
        with theirs:
            self._process = subprocess.Popen(
                [*python_command("conformance.forkserver.server"), str(theirs.fileno())],
                env=kept | _ONE_THREAD | {"PYTHONUNBUFFERED": "1"} | ranks.environment,
                stdin=None if terminal else subprocess.DEVNULL,
                stdout=None if terminal else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._channel: Channel[str] = Channel(ours, str)
        self._channel.send(self._boot)
        self._serving = False

    def node(self) -> Node:
        """Wait until it serves."""
        try:
            address = self._channel.receive()
        except Closed:
            raise UsageError("the forkserver ended while it was importing torch") from None
        self._serving = True
        host = self._boot.host or LOOPBACK
        return Node(socket.gethostname(), address, self._boot.secret, host, memory=memory().total)

    def close(self) -> None:
        self._channel.close()
        # The signal also gets it out of an import.
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(3 if self._serving else 0)
        self._process.kill()
        self._process.wait()


class Session:
    """One driver's connection to one forkserver."""

    def __init__(self, node: Node, adapter: tuple[str, str, str] | None = None) -> None:
        """Given `adapter`, the processes load that one instead of the forkserver's own."""
        self.node, self._adapter = node, adapter
        self._name = secrets.token_hex(8)
        self._channel: Channel[m.Reply] = self._dial(m.Reply)
        #: What to add to the node's clock to get ours; how far off that was at most; and when.
        self.clock_offset, self._uncertainty, self._measured = 0.0, math.inf, 0.0
        self._imported: set[str] = set()
        self.ask(m.Open(self._name))

    @property
    def clock_error(self) -> float:
        """How far off `clock_offset` may be by now."""
        if self.node.address.startswith("@"):
            return 0.0
        return self._uncertainty + _DRIFT * (time.monotonic() - self._measured)

    def _lost(self, error: Closed) -> HarnessError:
        return HarnessError(f"the forkserver on {self.node.name} was lost: {error}")

    def _dial(self, incoming: Any) -> Channel[Any]:
        try:
            return dial(self.node.address, self.node.secret, incoming, _REPLY_SECONDS)
        except Closed as error:
            raise self._lost(error) from None

    def ask(self, message: m.ToForkserver) -> m.Reply:
        sent = time.monotonic()
        try:
            self._channel.send(message)
            answer = self._channel.receive()
        except Closed as error:
            raise self._lost(error) from None
        if (uncertainty := (time.monotonic() - sent) / 2) < self.clock_error:
            self.clock_offset = sent + uncertainty - answer.clock
            self._uncertainty, self._measured = uncertainty, sent
        return answer

    def import_ahead(self, modules: list[str]) -> None:
        """Have the forkserver import modules, and wait for it, so that the time counts against no deadline."""
        if missing := [name for name in modules if name not in self._imported]:
            self.ask(m.Import(missing))
            self._imported.update(missing)

    def spawn(self, title: str, **how: Any) -> tuple[str, Channel[m.FromProcess]]:
        """The new process's name, and its channel."""
        name, channel = secrets.token_hex(8), self._dial(m.FromProcess)
        try:
            how.setdefault("adapter", self._adapter)
            channel.send(m.Spawn(name, self._name, title, **how))
            if how.get("launched"):
                channel.receive()
        except Closed as error:
            raise self._lost(error) from None
        return name, channel

    def close(self) -> None:
        self._channel.close()
