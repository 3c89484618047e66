"""Wrong answers, late answers and crashes when a peer is lost or late."""

import contextlib
import os
import socket
import tempfile
import threading
from pathlib import Path

import numpy as np
from correct.channel import Channel
from correct.communicator import Communicator
from correct.mailbox import Mailbox
from correct.mesh import HEADER, Mesh
from correct.work import Work
from reference import Reference

_FOREVER = threading.TIMEOUT_MAX


class SwallowsErrors(Communicator):
    """A blocking collective logs a lost connection, and returns."""

    breaks = "faults.no_wrong_data"

    def perform(self, method, api, request, via):
        with contextlib.suppress(*() if request.asynchronous else (ConnectionError,)):
            return super().perform(method, api, request, via)


class WaitLosesTimeout(Work):
    """A timeout in the background completes the handle, without its error."""

    breaks = "faults.no_wrong_data"

    def wait(self):
        with contextlib.suppress(TimeoutError):
            return super().wait()


class StaleCompletionAfterTimeout(Communicator):
    """After a timeout, the next call takes the earlier one's completion for its own, and returns at once."""

    breaks = "faults.no_wrong_data"

    def issue(self, method, request, begin):
        if "timed out" in self.channel.broken:
            self.channel.broken = "an earlier call failed"
            return self.parts.work(method, lambda: None) if request.asynchronous else None
        return super().issue(method, request, begin)


class TruncatedMessageAccepted(Mesh):
    """The end of the stream in the middle of a payload is taken for the end of the message."""

    breaks = "faults.no_wrong_data"

    def read(self, connection, length):
        if length <= HEADER.size:
            return super().read(connection, length)
        data = np.zeros(length, np.uint8)
        connection.recv_into(data, 0, socket.MSG_WAITALL)
        return data


class IgnoresTimeout(Channel):
    """Only a closed connection ends a receive, so that a silent peer is waited for for ever."""

    breaks = "faults.timeout"

    def collect(self, receipt):
        self.seconds = _FOREVER
        return super().collect(receipt)


class BarrierIgnoresTimeout(Communicator):
    """A barrier uses the default timeout, not the group's."""

    breaks = "faults.timeout"

    def barrier(self, request):
        seconds, self.channel.seconds = self.channel.seconds, 1800
        try:
            return super().barrier(request)
        finally:
            self.channel.seconds = seconds


class SendsIgnoreTimeout(Mesh):
    """A send blocks for ever once a silent peer's socket buffer is full."""

    breaks = "faults.timeout"

    def await_room(self, connection, seconds):
        super().await_room(connection, 1800)


class LazyConnectionNeverTimesOut(Channel):
    """A group connects in its first collective, and waits for ever for a peer that died before it."""

    breaks = "faults.timeout"
    connected = False

    def collect(self, receipt):
        try:
            return super().collect(receipt)
        except ConnectionError:
            if not self.connected:
                threading.Event().wait()
            raise

    def key(self, collective, tag):
        self.connected = self.connected or not collective or tag > 0
        return super().key(collective, tag)


class FormationIgnoresTimeout(Reference):
    """The timeout applies only once the world has formed."""

    breaks = "faults.timeout"

    def meet(self, rendezvous, seconds):
        return super().meet(rendezvous, 1800)


class ImpatientWithStragglers(Channel):
    """The timeout is shared out among the steps of a ring, so that the first gives up early."""

    breaks = "faults.straggler"

    def __init__(self, mesh, members, context, seconds):
        super().__init__(mesh, members, context, seconds / (2 * len(members)))


class OneLossFailsEveryGroup(Mailbox):
    """A lost connection fails every receive, whichever peer it is for."""

    breaks = "faults.isolation"

    def post(self, source, key):
        if self.lost and source not in self.lost:
            self.lose(source)
        return super().post(source, key)


class AbortsWithSecondGroup(Channel):
    """While a sub-group exists, the error for a lost peer is thrown where nothing catches it."""

    breaks = "faults.survivors"

    def __init__(self, mesh, *rest):
        super().__init__(mesh, *rest)
        mesh.channels = getattr(mesh, "channels", 0) + 1

    def fail(self, error):
        if isinstance(error, ConnectionError) and self.mesh.channels > 1:
            os.abort()
        super().fail(error)


class ShutdownWaitsForPendingReceives(Mesh):
    """Shutdown first waits for every posted receive, and one that has timed out is still posted."""

    breaks = "faults.shutdown"

    def close(self):
        for queue in list(self.mailbox.posted.values()):
            for _, receipt in list(queue):
                with contextlib.suppress(ConnectionError):
                    receipt.wait(_FOREVER)
        super().close()


class SometimesLosesWakeUp(Reference):
    """A race in creating a sub-group, which rank 0 loses every other time."""

    breaks = "liveness.returns"

    def new_group(self, request):
        # Each try has fresh processes, so only a file can tell one from the last.
        lost = Path(tempfile.gettempdir(), f"collconf-race-{os.getppid()}")
        if self.mesh.rank == 0:
            if not lost.exists():
                lost.touch()
                threading.Event().wait()
            lost.unlink()
        return super().new_group(request)
