"""How a rank process starts, whether it is forked or launched."""

import contextlib
import faulthandler
import fcntl
import os
import select
import signal
import socket
import sys
import termios
from collections.abc import Callable
from pathlib import Path

import msgspec

from conformance.forkserver.children import PR_SET_PDEATHSIG, PR_SET_PTRACER, STEP_MARK, Child, prctl
from conformance.protocol import messages as m
from conformance.protocol.channel import Channel, dial
from conformance.protocol.messages import STACK_SIGNAL

LAUNCH_INFO = "COLLCONF_TICKET"


class LaunchInfo(msgspec.Struct):
    """Tells a launched process where to claim its channel."""

    address: str
    secret: str
    settings: m.RankSettings
    names: list[str]
    rank_variables: tuple[str, ...]


def run_forked(child: Child, settings: m.RankSettings, parent: int) -> None:
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)
    settings.adapter = child.spawn.adapter or settings.adapter
    pipe = os.dup(child.writer)

    def quiet() -> bool:
        # In this order: output is marked as held before it leaves the pipe.
        return not any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))) and not child.holding[0]

    _run(
        child.connection,
        child.writer,
        settings,
        child.spawn.debug,
        quiet,
        lambda step: STEP_MARK.pack_into(child.holding, 1, step + 1),
    )


def main() -> None:
    """The entry of a process under `mpiexec` or `--rank-wrapper`."""
    info = msgspec.json.decode(os.environ.pop(LAUNCH_INFO), type=LaunchInfo)
    places = [os.environ[name] for name in info.rank_variables if name in os.environ]
    if info.rank_variables and not places:
        sys.exit(f"the launcher set none of {', '.join(info.rank_variables)}")
    claim = dial(info.address, info.secret, None, 300)
    claim.send(m.Claim(info.names[int(places[0]) if places else 0]))
    flag, (connection, output), _, _ = socket.recv_fds(claim.socket, 1, 2)
    claim.close()
    os.set_inheritable(connection, False)
    prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    _run(socket.socket(fileno=connection), output, info.settings, flag == b"d", lambda: False, None)


def _run(
    connection: socket.socket,
    output: int,
    settings: m.RankSettings,
    debug: bool,
    quiet: Callable[[], bool],
    mark: Callable[[int], None] | None,
) -> None:
    if not debug:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(output, 1)
        os.dup2(output, 2)
    os.close(output)
    faulthandler.enable()
    faulthandler.register(STACK_SIGNAL)
    with contextlib.suppress(OSError):
        # With more ranks than cores, wake-ups that preempt each other more than double a small call's time.
        # The library's threads inherit this.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if debug:
        _await_debugger()

    from conformance.rank.commands import serve

    serve(Channel(connection, m.ToProcess), settings, quiet, mark)


def _await_debugger() -> None:
    prctl(PR_SET_PTRACER, -1)
    print(f"process {os.getpid()} waits: attach with `gdb -p {os.getpid()}`, or press Enter", flush=True)
    while "TracerPid:\t0\n" in Path("/proc/self/status").read_text():
        if select.select([0], [], [], 0.1)[0]:
            # One byte at a time, so that what follows is left for the debugger.
            while os.read(0, 1) not in (b"\n", b""):
                pass
            return
