"""Keeping the buffers of finished calls for a while, to see whether the library still writes to them."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from conformance.protocol.messages import LateWrite, Violation
from conformance.spec.case import Case

#: A call's buffers are checked and dropped when they are this old, or when more than this much is kept.
_SECONDS = 0.25
_CALLS = 64
_BYTES = 8 * 2**20


class FinishedCall(NamedTuple):
    case: Case
    seed: int
    step: int
    #: Returns what has been written since the call was over.
    check: Callable[[], list[Violation]]
    size: int
    end: float
    #: The live buffers that it used.
    buffers: tuple[str, ...]


class LateWrites:
    def __init__(self) -> None:
        self._keep_only([])

    def _keep_only(self, calls: list[FinishedCall]) -> None:
        self._calls, self._size = deque(calls), sum(call.size for call in calls)

    def keep(self, call: FinishedCall) -> None:
        self._calls.append(call)
        self._size += call.size

    def due(self) -> list[LateWrite]:
        """Check and drop the calls that have been kept long enough."""
        calls, found = self._calls, []
        old = time.monotonic() - _SECONDS
        while calls and (len(calls) > _CALLS or self._size > _BYTES or calls[0].end < old):
            self._size -= calls[0].size
            found += _check(calls.popleft())
        return found

    def of(self, case: Case) -> list[LateWrite]:
        """Check the calls of one case now. Those that are still untouched are kept."""
        # When one thread of a case has raised, the others may still be finishing calls.
        calls = list(self._calls)
        found = [late for call in calls if call.case is case for late in _check(call)]
        steps = {late.step for late in found}
        self._keep_only([call for call in calls if not (call.case is case and call.step in steps)])
        return found

    def using(self, *buffers: str) -> list[LateWrite]:
        """Check and drop the calls that used these live buffers, which are about to be used again."""
        if not (names := set(buffers) - {""}):
            return []
        users = [call for call in self._calls if not names.isdisjoint(call.buffers)]
        self._keep_only([call for call in self._calls if names.isdisjoint(call.buffers)])
        return [late for call in users for late in _check(call)]

    def rest(self, pause: float = 0.0) -> list[LateWrite]:
        """Check and drop all calls, once the last has been over for `pause` seconds."""
        calls = self._calls
        self._keep_only([])
        if calls:
            time.sleep(max(0.0, calls[-1].end + pause - time.monotonic()))
        return [late for call in calls for late in _check(call)]


def _check(call: FinishedCall) -> list[LateWrite]:
    return [LateWrite(call.case, call.seed, call.step, violation) for violation in call.check()]
