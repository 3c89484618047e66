"""Faults that come once in many calls, and so do not repeat when a case is tried again on fresh ranks."""

import os
import threading

from correct.communicator import Communicator


class _Rare(Communicator):
    #: Of the process, which fresh ranks count from 0 again.
    allreduces = 0

    def plain(self, method, request, via):
        super().plain(method, request, via)
        if method == "allreduce":
            _Rare.allreduces += 1
            if _Rare.allreduces == 200 and via.rank == via.size - 1:
                self.misbehave(request)


class RarelyWrong(_Rare):
    """A process's 200th allreduce leaves one element wrong."""

    def misbehave(self, request):
        request.output.view(-1)[:1] = 7


class RarelyCrashes(_Rare):
    """A process's 200th allreduce aborts it."""

    breaks = "liveness.survives"

    def misbehave(self, request):
        os.abort()


class RarelyHangs(_Rare):
    """A process's 200th allreduce never returns."""

    breaks = "liveness.returns"

    def misbehave(self, request):
        threading.Event().wait()
