"""The faults: how each is applied to our own processes, confirmed, and lifted."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from conformance.pool.pool import CannotRunHere, Pool
from conformance.protocol import messages as m
from conformance.protocol.trace import Phase


class Missed(Exception):
    """The fault did not land where the case says."""


@dataclass
class Blow:
    """One application of a fault."""

    pool: Pool
    victims: tuple[int, ...]
    others: tuple[int, ...]
    #: How long to wait for it to take effect.
    patience: float
    #: The connections that a partition has cut.
    cut: list[tuple[str, str]]

    def await_all(self, reached: Callable[[m.Status], bool], what: str) -> None:
        for victim in self.victims:
            if not reached(self.pool.await_status(victim, reached, self.patience)):
                raise Missed(f"rank {victim} did not {what}")

    def signal(self, number: int) -> None:
        for victim in self.victims:
            self.pool.processes[victim].signal(number)

    def order(self, what: Literal["exit", "raise", "abort", "disconnect"]) -> Phase:
        phase = Phase(what, "broken", (), allowance=self.patience)
        for victim in self.victims:
            self.pool.send(phase, victim, m.Do(what, 0), 0)
        self.pool.collect(phase, release=False)
        return phase


def _kill(blow: Blow) -> None:
    blow.signal(signal.SIGKILL)
    blow.await_all(lambda status: bool(status.exit), "die")


def _stop(blow: Blow) -> None:
    blow.signal(signal.SIGSTOP)
    blow.await_all(lambda status: status.stopped, "stop")


def resume(blow: Blow) -> None:
    blow.signal(signal.SIGCONT)


def _ending(what: Literal["exit", "raise"]) -> Callable[[Blow], None]:
    def strike(blow: Blow) -> None:
        if any(answer.state != "died" for answer in blow.order(what).answers.values()):
            raise Missed("the victim's interpreter did not exit")

    return strike


def _withdrawing(what: Literal["abort", "disconnect"]) -> Callable[[Blow], None]:
    def strike(blow: Blow) -> None:
        for answer in blow.order(what).answers.values():
            if any(outcome.absent for outcome in answer.outcomes):
                raise NotImplementedError(f"the adapter has no {what}")
            if answer.state == "hung" or answer.raised:
                errors = "".join(outcome.error for outcome in answer.outcomes)
                raise Missed(
                    f"rank {answer.process}'s {what} {f'raised {errors}' if errors else 'did not return'}"
                )

    return strike


def _connections(pool: Pool, processes: tuple[int, ...]) -> set[tuple[str, str]]:
    answers = [
        session.ask(m.ListSockets(list(names))) for session, names in pool.by_session(processes).items()
    ]
    return {connection for answer in answers for connection in answer.connections}


def _filter(blow: Blow, drop: bool) -> None:
    for session, names in blow.pool.by_session((*blow.victims, *blow.others)).items():
        if error := session.ask(m.FilterSockets(list(names), blow.cut, drop)).error:
            raise CannotRunHere(f"this machine cannot partition ({error}); try it under `unshare -Urn`")


def _partition(blow: Blow) -> None:
    theirs = _connections(blow.pool, blow.others)
    for local, remote in _connections(blow.pool, blow.victims):
        if (remote, local) in theirs:
            blow.cut += [(local, remote), (remote, local)]
    if not blow.cut:
        raise CannotRunHere("the ranks have no TCP connections to each other that could be cut")
    _filter(blow, drop=True)


def _lose_store(blow: Blow) -> None:
    service, blow.pool.service = blow.pool.service, None
    assert service is not None
    service.signal(signal.SIGKILL)
    deadline = time.monotonic() + blow.patience
    while not (died := service.status().exit) and time.monotonic() < deadline:
        time.sleep(0.002)
    service.end()
    if not died:
        raise Missed("the store did not die")


def _nothing(blow: Blow) -> None:
    """The driver withholds the victim's steps."""


@dataclass(frozen=True)
class FaultKind:
    strike: Callable[[Blow], None]
    #: When the victim takes its part in the disturbed steps: `never`; `late`, after the others have answered;
    #: `delayed`, but within the timeout; or `on time`.
    part: Literal["never", "late", "delayed", "on time"]
    timings: tuple[str, ...] = ("idle", "pending")
    lift: Callable[[Blow], None] = _nothing
    #: For a fault that must change nothing: how long it lasts, as a share of the library's timeout.
    lasts: float = 0.0
    #: The library's timeout, as a multiple of the shortest.
    timeouts: float = 1.0
    #: The victim's process ends.
    fatal: bool = False
    #: The victim can be a member of a later world.
    rejoins: bool = False
    #: It acts on a world that exists, so it cannot land while one forms.
    needs_world: bool = False

    @property
    def harmless(self) -> bool:
        return self.lasts > 0


_ANY_TIME = ("idle", "pending", "transfer")

FAULTS: dict[str, FaultKind] = {
    "kill": FaultKind(_kill, "never", _ANY_TIME, fatal=True),
    "exit": FaultKind(_ending("exit"), "never", fatal=True),
    "exception": FaultKind(_ending("raise"), "never", fatal=True),
    "stop": FaultKind(_stop, "never", _ANY_TIME),
    "freeze": FaultKind(_stop, "late", _ANY_TIME, resume, rejoins=True),
    "pause": FaultKind(_stop, "delayed", _ANY_TIME, resume, lasts=0.25, timeouts=2, rejoins=True),
    "skip": FaultKind(_nothing, "never", rejoins=True),
    "late": FaultKind(_nothing, "late", rejoins=True),
    "straggler": FaultKind(_nothing, "delayed", lasts=0.5, timeouts=1.5, rejoins=True),
    "abort": FaultKind(_withdrawing("abort"), "never", rejoins=True, needs_world=True),
    "shutdown": FaultKind(_withdrawing("disconnect"), "never", needs_world=True),
    "partition": FaultKind(_partition, "on time", _ANY_TIME, needs_world=True),
    # It heals well before the timeout, since TCP backs off: what is lost goes again after 0.2 s, then 0.6 s.
    "blip": FaultKind(
        _partition,
        "on time",
        _ANY_TIME,
        lambda blow: _filter(blow, False),
        0.03,
        5,
        rejoins=True,
        needs_world=True,
    ),
    "storeloss": FaultKind(_lose_store, "on time", _ANY_TIME, rejoins=True),
}
