"""A forkserver's record of one process: its output, its state, and how to end it."""

import contextlib
import ctypes
import mmap
import os
import signal
import socket
import struct
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from conformance.forkserver.memory import oom_kills
from conformance.protocol.messages import Inspect, Scheduling, Spawn, Status
from reports.text import printable

#: How much of the start and of the end of a process's output is kept between two inspections.
KEPT_OUTPUT = 8192

#: The step that a rank is in, plus 1; or 0. It outlives a crash, and costs far less than a message.
STEP_MARK = struct.Struct("I")
PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
PR_SET_PTRACER = 0x59616D61


def prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, ctypes.c_long(value), 0, 0, 0)


def python_command(module: str) -> list[str]:
    """Run a module's `main` with this process's import path, which `-m` would put the working directory on."""
    return [sys.executable, "-c", f"import sys; sys.path[:] = {sys.path!a}; import {module}; {module}.main()"]


def describe_exit(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return f"exit status {code}"
    return signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"


def kill_descendants(pid: int) -> list[psutil.Process]:
    found = []
    with contextlib.suppress(psutil.Error):
        found = psutil.Process(pid).children(recursive=True)
    for process in found:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return found


@dataclass(eq=False)
class Child:
    spawn: Spawn
    #: Its end of the control channel. Shutting that down tells the driver of its death, even if a
    #: grandchild still holds the socket.
    connection: socket.socket
    #: Its stdout and stderr.
    reader: int
    writer: int
    pid: int = 0
    #: The process that the forkserver started, which leads a process group: itself, or its launcher.
    leader: int = 0
    exit: str = ""
    #: We have sent it SIGKILL; and the kernel's count of its own kills when it started.
    killed: bool = False
    oom_kills: int = field(default_factory=oom_kills)
    #: Memory that a forked process shares. The first byte is 1 while the forkserver holds output that no worker
    #: has fetched. After it comes the process's `STEP_MARK`.
    holding: mmap.mmap = field(default_factory=lambda: mmap.mmap(-1, STEP_MARK.size + 1))
    _head: bytearray = field(default_factory=bytearray)
    _tail: bytearray = field(default_factory=bytearray)
    _dropped: int = 0

    def read_output(self, live: bool) -> None:
        self.holding[0] = 1
        try:
            data = os.read(self.reader, 2**16)
        except BlockingIOError:
            return
        if live:
            lines = printable(data.decode(errors="backslashreplace")).splitlines()
            with contextlib.suppress(OSError):
                os.write(2, "".join(f"[{self.spawn.title}] {line}\n" for line in lines).encode())
        room = KEPT_OUTPUT - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        self._dropped += max(0, len(self._tail) - KEPT_OUTPUT)
        del self._tail[:-KEPT_OUTPUT]

    def status(self, asked: Inspect) -> Status:
        gap = f"\n[{self._dropped} bytes left out]\n".encode() if self._dropped else b""
        output = (self._head + gap + self._tail).decode(errors="backslashreplace")
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        self.holding[0] = 0
        status = Status(self.spawn.name, self.exit, output=output)
        (mark,) = STEP_MARK.unpack_from(self.holding, 1)
        status.step = mark - 1 if mark else None
        if asked.threads and self.pid and not self.exit:
            status.threads = self._scheduling()
        if asked.states and self.pid and not self.exit:
            letters = self._thread_states()
            status.stopped, status.busy = letters == {"T"}, bool(letters & {"R", "D"})
            if letters <= {"Z", "X"} and self.pid != self.leader:
                status.exit = "ended under its launcher"
        return status

    def _thread_states(self) -> set[str]:
        letters = set()
        with contextlib.suppress(OSError):
            for task in Path(f"/proc/{self.pid}/task").iterdir():
                with contextlib.suppress(OSError, IndexError):
                    letters.add(chr((task / "stat").read_bytes().rpartition(b") ")[2][0]))
        return letters

    def _scheduling(self) -> dict[int, Scheduling]:
        threads = {}
        with contextlib.suppress(psutil.Error):
            for pid in (self.pid, *(each.pid for each in psutil.Process(self.pid).children(recursive=True))):
                with contextlib.suppress(OSError):
                    for task in Path(f"/proc/{pid}/task").iterdir():
                        ran, waited, turns = map(int, (task / "schedstat").read_text().split())
                        status = (task / "status").read_bytes()
                        sleeps = int(status.partition(b"\nvoluntary_ctxt_switches:")[2].split()[0])
                        runnable = b"\nState:\tR" in status
                        threads[int(task.name)] = Scheduling(ran, waited, turns, sleeps, runnable)
        return threads

    def resident_bytes(self) -> int:
        try:
            return int(psutil.Process(self.pid).memory_info().rss) if self.pid and not self.exit else 0
        except psutil.Error:
            return 0

    def signal(self, number: int) -> None:
        if self.pid and not self.exit:
            self.killed |= number == signal.SIGKILL
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def end(self) -> None:
        if self.leader and self.leader != self.pid and not self.exit:
            # A launcher gives its ranks process groups of their own.
            kill_descendants(self.leader)
        self.signal(signal.SIGKILL)
        if self.leader:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.leader, signal.SIGKILL)

    def close(self) -> None:
        self.connection.close()
        os.close(self.reader)
        os.close(self.writer)
        self.holding.close()
