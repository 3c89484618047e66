"""Stopping this rank in the middle of a large transfer, so that a fault can be injected there.

The same call is made once before, and measured. If it moved bytes through this process's TCP sockets, the
middle is found by counting bytes. If not (shared memory, a child process, a device), it is found by time.
"""

import contextlib
import os
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterator

#: Of `tcpi_bytes_acked` and `tcpi_bytes_received` in Linux's `tcp_info`.
_COUNTERS = struct.Struct("120xQQ")


@contextlib.contextmanager
def _byte_counter() -> Iterator[Callable[[], int]]:
    with contextlib.ExitStack() as stack:
        sockets = []
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                    # Not a duplicate, which would keep a connection open after the library has closed it.
                    sockets.append(socket.socket(fileno=int(name)))
                    stack.callback(sockets[-1].detach)

        def moved() -> int:
            total = 0
            for each in sockets:
                with contextlib.suppress(OSError, struct.error):
                    total += sum(_COUNTERS.unpack(each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 136)))
            return total

        before = moved()
        yield lambda: moved() - before


class TransferWatch:
    def __init__(self) -> None:
        self.bytes = 0
        self.seconds = 0.0

    @contextlib.contextmanager
    def watch(self, announce: Callable[[], None] | None) -> Iterator[None]:
        """Measure the enclosed call. Given `announce`, call that in the middle instead, and stop the process."""
        with _byte_counter() as moved:
            start, over = time.monotonic(), threading.Event()
            if announce is None:
                yield
                self.bytes, self.seconds = moved(), time.monotonic() - start
                return
            watcher = threading.Thread(target=self._freeze, args=(moved, start, over, announce), daemon=True)
            watcher.start()
            try:
                yield
            finally:
                over.set()
                watcher.join()

    def _freeze(
        self, moved: Callable[[], int], start: float, over: threading.Event, announce: Callable[[], None]
    ) -> None:
        with contextlib.suppress(OSError):
            # Unlike the rank's other threads, this one must run as soon as it wakes.
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        while not over.wait(0.0002):
            share = (
                moved() / self.bytes if self.bytes >= 2**20 else (time.monotonic() - start) / self.seconds / 3
            )
            if share > 0.9:
                return
            if share > 0.05:
                announce()
                os.kill(os.getpid(), signal.SIGSTOP)
                return
