"""Several machines, under a launcher that starts one `collconf run` on each.

The first drives the suite and writes the report. Each of the others only starts forkservers when asked to, so a
rank that is killed is never the launcher's own process.
"""

import contextlib
import hmac
import os
import re
import secrets
import socket
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import psutil
from msgspec import Struct

from conformance.errors import UsageError
from conformance.forkserver.memory import memory
from conformance.pool.node import ForkserverProcess, Node
from conformance.protocol.channel import Channel, Closed, dial, proof, tune
from conformance.protocol.messages import RankSettings

DEFAULT_PORT = 29600
#: For each launcher: a variable that only it sets, and those that hold a process's place and their number.
_LAUNCHERS = (
    ("TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ("PMI_RANK", "PMI_RANK", "PMI_SIZE"),
)


_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh")


class Hello(Struct):
    place: int
    name: str
    version: str
    cores: int
    memory: int
    #: The first node must show that it knows the secret too, since it will say what code to load.
    challenge: bytes


class Start(Struct, tag=True):
    """Start a forkserver, and answer with its address."""

    settings: RankSettings


class Finish(Struct, tag=True):
    pass


def _typed_in_a_shell(variable: str) -> bool:
    """Whether what the launcher started is an interactive shell, from which we only inherit its variables."""
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if parent.environ().get(variable) != os.environ[variable]:
                return False
            program, *arguments = parent.cmdline() or [""]
            options_only = all(
                word.startswith("-") and not re.fullmatch(r"-\w*c\w*", word) for word in arguments
            )
            if Path(program).name.lstrip("-") in _SHELLS and options_only:
                return True
    return False


def _place() -> tuple[int, int]:
    """This process's place among those that a launcher has started, and their number."""
    for marker, place, count in _LAUNCHERS:
        numbers = [os.environ.get(name, "") for name in (place, count)]
        if marker not in os.environ or not all(map(str.isdigit, numbers)):
            continue
        if int(numbers[1]) == 1:
            break
        if _typed_in_a_shell(marker):
            why = "this is a shell that has only inherited it"
        elif numbers[0] == "0" and "COLLCONF_SECRET" not in os.environ:
            why = "COLLCONF_SECRET, which several machines need, is not"
        else:
            return int(numbers[0]), int(numbers[1])
        print(f"collconf: {marker} is set, but {why}. Running on this machine alone.", file=sys.stderr)
        break
    return 0, 1


def _meeting_point() -> tuple[str, str, float]:
    """The first node's address, the shared secret, and how long nodes wait for each other."""
    secret, address = os.environ.get("COLLCONF_SECRET", ""), os.environ.get("COLLCONF_ADDRESS", "")
    if len(secret) < 16:
        raise UsageError(
            "on several machines, set COLLCONF_SECRET to the same 16 or more random characters on each; "
            "on one, add --local"
        )
    if not address and not os.environ.get("MASTER_ADDR"):
        raise UsageError("on several machines, set COLLCONF_ADDRESS to the first one's HOST or HOST:PORT")
    host, _, port = (address or os.environ["MASTER_ADDR"]).partition(":")
    try:
        return (
            f"{host}:{int(port or DEFAULT_PORT)}",
            secret,
            float(os.environ.get("COLLCONF_JOIN_SECONDS", "120")),
        )
    except ValueError as error:
        raise UsageError(f"COLLCONF_ADDRESS or COLLCONF_JOIN_SECONDS: {error}") from None


def cores() -> int:
    return len(os.sched_getaffinity(0))


class Cluster:
    """The first node's view of the others."""

    #: This process's cluster. It is a global because `pytest.main` takes only text.
    current: ClassVar["Cluster | None"] = None

    def __init__(self, count: int) -> None:
        address, self._secret, seconds = _meeting_point()
        self.followers: dict[int, tuple[Channel[Any], Hello]] = {}
        self.host = ""
        host, port = address.split(":")
        try:
            # A machine's own name often resolves to a loopback address, at which no other reaches it.
            hidden = socket.gethostbyname(host).startswith("127.") and not host.startswith(
                ("127.", "localhost")
            )
            listener = socket.create_server(("" if hidden else host, int(port)), backlog=1024)
        except (OSError, OverflowError) as error:
            raise UsageError(f"cannot listen on {address}: {error}") from None
        deadline = time.monotonic() + seconds
        with listener:
            while len(self.followers) < count - 1 and (left := deadline - time.monotonic()) > 0:
                listener.settimeout(left)
                with contextlib.suppress(TimeoutError):
                    self._greet(listener.accept()[0])
        if missing := [str(place) for place in range(1, count) if place not in self.followers]:
            raise UsageError(
                f"node {', '.join(missing)} of {count} did not join at {address} within {seconds:g} s; "
                "every node needs the same COLLCONF_SECRET. If no launcher started this command, add --local"
            )
        ours = version("collective-conformance")
        for _, hello in self.followers.values():
            if hello.version != ours:
                raise UsageError(
                    f"node {hello.place} ({hello.name}) has collconf {hello.version}, and the first {ours}"
                )

    def _greet(self, connection: socket.socket) -> None:
        channel: Channel[Any] = Channel(connection, bytes, 4096)
        challenge = secrets.token_bytes(32)
        try:
            connection.settimeout(5)
            channel.send(challenge)
            if not hmac.compare_digest(channel.receive(), proof(f"{self._secret}/join", challenge)):
                raise Closed("wrong secret")
            channel.incoming = Hello
            hello = channel.receive()
            channel.send(proof(f"{self._secret}/lead", hello.challenge))
        except Closed:
            channel.close()
            return
        connection.settimeout(None)
        tune(connection)
        channel.incoming = str
        self.followers[hello.place] = channel, hello
        self.host = connection.getsockname()[0]

    @property
    def cores(self) -> int:
        return cores() + sum(hello.cores for _, hello in self.followers.values())

    def start(self, settings: RankSettings) -> list[Node]:
        """Start a forkserver on each of the other nodes."""
        nodes, names = [], {socket.gethostname()}
        followers = [self.followers[place] for place in sorted(self.followers)]
        hello = None
        try:
            for channel, hello in followers:  # noqa: B007 (the handler names the one that failed)
                channel.send(Start(settings))
            for channel, hello in followers:
                address = channel.receive()
                name = f"{hello.name}.{hello.place}" if hello.name in names else hello.name
                names.add(name)
                nodes.append(
                    Node(
                        name,
                        address,
                        f"{self._secret}/fork",
                        address.split(":")[0],
                        memory=hello.memory,
                        machine=hello.name,
                    )
                )
        except Closed as error:
            raise UsageError(f"node {hello and hello.place} was lost: {error}") from None
        return nodes

    def close(self) -> None:
        for channel, _ in self.followers.values():
            with contextlib.suppress(Closed):
                channel.send(Finish())
            channel.close()


def _join(place: int, address: str, secret: str, seconds: float) -> Channel[Any]:
    deadline = time.monotonic() + seconds
    while True:
        try:
            channel = dial(address, f"{secret}/join", bytes, max(deadline - time.monotonic(), 1))
            break
        except Closed as error:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"the first node did not answer at {address} within {seconds:g} s: {error}"
                ) from None
            time.sleep(0.2)
    total, challenge = memory().total, secrets.token_bytes(32)
    try:
        channel.send(
            Hello(place, socket.gethostname(), version("collective-conformance"), cores(), total, challenge)
        )
        if not hmac.compare_digest(channel.receive(), proof(f"{secret}/lead", challenge)):
            raise Closed
    except Closed:
        raise UsageError(f"this node and the one at {address} do not have the same COLLCONF_SECRET") from None
    channel.socket.settimeout(None)
    channel.incoming = Start | Finish
    return channel


def _follow(place: int) -> int:
    """It exits with 0 whatever the verdicts, or the launcher would end the first node before its report."""
    address, secret, seconds = _meeting_point()
    channel = _join(place, address, secret, seconds)
    with contextlib.ExitStack() as stack:
        try:
            while isinstance(order := channel.receive(), Start):
                server = ForkserverProcess(order.settings, f"{secret}/fork", channel.socket.getsockname()[0])
                stack.callback(server.close)
                channel.send(server.node().address)
        except Closed:
            raise UsageError(f"the first node, at {address}, has ended; see its output") from None
    return 0


def launched_run(run: Callable[[], int], local: bool = False) -> int:
    """Call `run`, unless a launcher has made this machine one that only hosts ranks."""
    place, count = (0, 1) if local else _place()
    if count == 1:
        return run()
    if place:
        return _follow(place)
    Cluster.current = Cluster(count)
    with contextlib.closing(Cluster.current):
        return run()
