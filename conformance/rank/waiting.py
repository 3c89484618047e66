"""The ways to wait for a handle, and what each must show."""

import threading
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from conformance.adapter.interface import Handle
from conformance.data.elements import Array, identical
from conformance.protocol.messages import Outcome, Violation
from conformance.rank.library import Raised, error_text, lacking, library


def wait_for(
    handle: Handle,
    how: str,
    rank: int,
    snapshot: Callable[[], list[Array]],
    timeout_scale: float,
    outcome: Outcome,
) -> Any:
    """Return what the call returned, and add to `outcome` the clauses that the handle broke."""
    early, clause, problem = None, "", ""
    if how in _BEFORE_WAIT:
        clause, observe = _BEFORE_WAIT[how]
        try:
            problem = observe(handle, timeout_scale)
        except Raised as raised:
            if raised.absent:
                # The call is under way all the same, and its buffers must outlive it.
                library(handle.wait)
                raise
            problem = f"cannot be used so: {error_text(raised.error)}"
        early = None if problem else snapshot()
    try:
        returned = library(handle.wait)
    except Raised:
        # A future may fail with its call. One that succeeds has passed the data off as good.
        if how == "future" and not problem:
            outcome.violations.append(
                Violation("async.result", f"rank {rank}'s future succeeded, but its call failed")
            )
        raise
    if problem and clause:
        outcome.violations.append(Violation(clause, f"rank {rank}'s handle {problem}"))
    if early is not None and returned is None and not all(map(identical, early, snapshot())):
        text = f"rank {rank}'s output changed after its {how} said it was over"
        outcome.violations.append(Violation("async.result", text))
    return returned


def check_done(handle: Handle, rank: int, outcome: Outcome) -> None:
    """After the wait; and on an accelerator, where that only orders streams, after the stream has finished too."""
    try:
        if not library(handle.done):
            outcome.violations.append(
                Violation("async.completed", f"rank {rank}'s handle is not complete after its wait")
            )
        outcome.polled = True
    except Raised as raised:
        if not isinstance(raised.error, NotImplementedError):
            raise


def wait_again(
    handle: Handle, rank: int, changed: Callable[[], object], timeout_scale: float
) -> list[Violation]:
    """Wait a second time, in a thread: the clause is advisory, so a wait that blocks must not hang the case."""
    problems = ["did not return"]

    def again() -> None:
        try:
            handle.wait()
            problems[:] = ["wrote to a buffer"] if changed() else []
        except Exception as error:
            problems[:] = [f"raised {error_text(error)}"]

    thread = threading.Thread(target=again, daemon=True)
    thread.start()
    thread.join(timeout_scale)
    return [Violation("async.second_wait", f"rank {rank}'s second wait {problem}") for problem in problems]


def _poll(handle: Handle, timeout_scale: float) -> str:
    deadline = time.monotonic() + timeout_scale
    while not library(handle.done):
        if time.monotonic() > deadline:
            return f"was not complete after {timeout_scale:g} s of polling"
        time.sleep(0.0005)
    return ""


def _future(handle: Handle, timeout_scale: float) -> str:
    library(lambda: handle.future().wait())
    return ""


def _callback(handle: Handle, timeout_scale: float) -> str:
    called = threading.Event()
    library(lambda: handle.future().add_done_callback(lambda _: called.set()))
    return "" if called.wait(2 * timeout_scale) else f"ran no callback within {2 * timeout_scale:g} s"


def _timed(seconds: float, handle: Handle, timeout_scale: float) -> str:
    try:
        return (
            ""
            if library(handle.wait_for, timedelta(seconds=seconds * timeout_scale))
            else "timed out too soon"
        )
    except Raised as raised:
        if isinstance(raised.error, NotImplementedError):
            raise lacking("wait with a timeout") from None
        raise


#: For each way to wait: the advisory clause that it tests, and what is done before the plain wait.
_BEFORE_WAIT: dict[str, tuple[str, Callable[[Handle, float], str]]] = {
    "poll": ("async.polling", _poll),
    "future": ("async.future", _future),
    "callback": ("async.future", _callback),
    "timeout": ("async.timeout", partial(_timed, 10)),
    "short": ("", partial(_timed, 0.01)),
}
