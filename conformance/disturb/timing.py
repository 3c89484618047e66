"""Running one phase of a case, and injecting its fault at the moment that the case names."""

import time
from collections.abc import Callable

from conformance.disturb.inject import ACTIONS, Injection, Missed
from conformance.pool.pool import Pool
from conformance.protocol.trace import Answer, Phase
from conformance.spec.case import Fault
from conformance.spec.faults import FAULTS


def run_with_fault(
    pool: Pool,
    phase: Phase,
    fault: Fault,
    processes: list[int],
    send: Callable[[int, bool], None],
    blocking_step: int,
    timeout: float,
) -> float:
    """Return the time at which the fault was injected.

    `send` gives a process its command, and may tell it to freeze in the transfer. A process is pending on the
    victim once it has entered `blocking_step`.
    """
    kind = FAULTS[fault.kind]
    others = tuple(process for process in processes if process not in fault.victims)
    injection = Injection(pool, fault.victims, others, phase.deadline, [])

    def start(which: tuple[int, ...]) -> None:
        for process in which:
            if process not in phase.answers:
                send(process, False)
            elif phase.answers[process].state in ("frozen", "victim"):
                phase.answers[process].state, phase.answers[process].heard = "running", time.monotonic()

    if fault.timing == "pending":
        start(others)
        _await_pending(pool, phase, blocking_step, timeout)
    elif fault.timing == "transfer":
        for process in processes:
            send(process, process == fault.victims[0])
        _await_transfer(pool, phase, injection)
    ACTIONS[kind.action](injection)
    injected = time.monotonic()
    for answer in phase.answers.values():
        answer.heard = injected
        if answer.process in fault.victims and answer.state != "done":
            answer.state = "victim"
    start(others)
    if kind.part == "on time":
        if fault.timing == "transfer":
            ACTIONS["resume"](injection)
        start(fault.victims)
    if kind.harmless:
        time.sleep(kind.lasts * timeout)
    elif kind.part == "late":
        pool.collect(phase, release=False)
    if kind.part != "never":
        ACTIONS[kind.undo](injection)
        start(fault.victims)
    pool.collect(phase, release=kind.harmless)
    return injected


def _await_pending(pool: Pool, phase: Phase, blocking_step: int, timeout: float) -> None:
    def pending(answer: Answer) -> bool:
        return answer.state == "done" or (answer.entered and answer.step >= blocking_step)

    answers = phase.answers.values()
    pool.collect(phase, release=False, until=lambda: all(map(pending, answers)), limit=timeout / 2)
    if errors := [outcome.error for answer in answers for outcome in answer.outcomes if outcome.error]:
        raise Missed(f"a rank raised before it: {errors[0]}")
    if not all(map(pending, answers)):
        raise Missed("the other ranks were not yet waiting for the victim")


def _await_transfer(pool: Pool, phase: Phase, injection: Injection) -> None:
    victim = phase.answers[injection.victims[0]]
    pool.collect(phase, release=False, until=lambda: victim.state != "running")
    if victim.state != "frozen":
        raise Missed("the transfer was over before the victim could be stopped in it")
    if not pool.await_status(victim.process, lambda status: status.stopped, injection.seconds).stopped:
        raise Missed("the victim did not stop in the transfer")
