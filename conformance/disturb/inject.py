"""Killing, stopping and partitioning our own ranks, and confirming that it took effect."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from conformance.pool.pool import CannotRunHere, Pool
from conformance.protocol import messages as m
from conformance.protocol.trace import Phase


class Missed(Exception):
    """The fault missed the moment that the case names."""

    def __init__(self, text: str, phase: Phase | None = None) -> None:
        super().__init__(text)
        #: Where the library itself failed to carry the fault out, to be judged with the rest.
        self.phase = phase


@dataclass
class Injection:
    """One application of a fault."""

    pool: Pool
    victims: tuple[int, ...]
    others: tuple[int, ...]
    #: How long to wait for it to take effect.
    seconds: float
    #: The connections that a partition has cut.
    cut: list[tuple[str, str]]

    def await_all(self, reached: Callable[[m.Status], bool], what: str) -> None:
        for victim in self.victims:
            if not reached(self.pool.await_status(victim, reached, self.seconds)):
                raise Missed(f"rank {victim} did not {what}")

    def signal(self, number: int) -> None:
        for victim in self.victims:
            self.pool.processes[victim].signal(number)

    def order(self, what: Literal["exit", "raise", "abort", "disconnect"]) -> Phase:
        phase = Phase(what, "broken", (), deadline=self.seconds)
        for victim in self.victims:
            self.pool.send(phase, victim, m.Do(what, 0), 0)
        self.pool.collect(phase, release=False)
        return phase


def _kill(injection: Injection) -> None:
    injection.signal(signal.SIGKILL)
    injection.await_all(lambda status: bool(status.exit), "die")


def _stop(injection: Injection) -> None:
    injection.signal(signal.SIGSTOP)
    injection.await_all(lambda status: status.stopped, "stop")


def _end_interpreter(injection: Injection, what: Literal["exit", "raise"]) -> None:
    if any(answer.state != "died" for answer in injection.order(what).answers.values()):
        raise Missed("the victim's interpreter did not exit")


def _withdraw(injection: Injection, what: Literal["abort", "disconnect"]) -> None:
    phase = injection.order(what)
    answers = phase.answers.values()
    if any(outcome.absent for answer in answers for outcome in answer.outcomes):
        raise NotImplementedError(f"the adapter has no {what}")
    ends_job = injection.pool.target.capabilities.fault_model == "ends_job"
    if any(a.state == "hung" or a.raised or (a.state == "died" and not ends_job) for a in answers):
        raise Missed(f"the victim's {what} failed", phase)


def _connections(pool: Pool, processes: tuple[int, ...]) -> set[tuple[str, str]]:
    answers = [
        session.ask(m.ListSockets(list(names))) for session, names in pool.by_session(processes).items()
    ]
    return {connection for answer in answers for connection in answer.connections}


def _filter(injection: Injection, drop: bool) -> None:
    for session, names in injection.pool.by_session((*injection.victims, *injection.others)).items():
        if error := session.ask(m.FilterSockets(list(names), injection.cut, drop)).error:
            raise CannotRunHere(f"this machine cannot partition ({error}); try it under `unshare -Urn`")


def _find_connections(injection: Injection) -> None:
    pool = injection.pool
    hosts = {pool.processes[process].session for process in (*injection.victims, *injection.others)}
    direct = pool.device != "cpu" and pool.target.capabilities.exclusive_devices and not pool.shares_devices
    if direct and len(hosts) < len(pool.processes):
        raise CannotRunHere(
            "within one host, data goes from device to device, and not through a socket that could be cut"
        )
    theirs = _connections(pool, injection.others)
    for local, remote in _connections(pool, injection.victims):
        if (remote, local) in theirs:
            injection.cut += [(local, remote), (remote, local)]
    if not injection.cut:
        raise CannotRunHere("the ranks have no TCP connections to each other that could be cut")


def _partition(injection: Injection) -> None:
    _find_connections(injection)
    _filter(injection, drop=True)


def _reset(injection: Injection) -> None:
    _find_connections(injection)
    for session, names in injection.pool.by_session(injection.victims).items():
        if error := session.ask(m.ResetSockets(list(names), injection.cut)).error:
            raise CannotRunHere(
                f"this machine cannot reset a connection ({error}); try it under `unshare -Urn`"
            )


def _lose_store(injection: Injection) -> None:
    service, injection.pool.service = injection.pool.service, None
    assert service is not None
    service.signal(signal.SIGKILL)
    deadline = time.monotonic() + injection.seconds
    while not (died := service.status().exit) and time.monotonic() < deadline:
        time.sleep(0.002)
    service.end()
    if not died:
        raise Missed("the store did not die")


ACTIONS: dict[str, Callable[[Injection], None]] = {
    "": lambda injection: None,
    "kill": _kill,
    "stop": _stop,
    "resume": lambda injection: injection.signal(signal.SIGCONT),
    "exit": partial(_end_interpreter, what="exit"),
    "raise": partial(_end_interpreter, what="raise"),
    "abort": partial(_withdraw, what="abort"),
    "disconnect": partial(_withdraw, what="disconnect"),
    "partition": _partition,
    "reset": _reset,
    "heal": partial(_filter, drop=False),
    "kill_store": _lose_store,
}
