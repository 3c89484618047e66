"""A set of rank processes, with the process that serves their rendezvous."""

import contextlib
import secrets
import select
import shlex
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from conformance.adapter.interface import Launcher
from conformance.errors import HarnessError, UsageError
from conformance.options import Options
from conformance.pool.cpu_use import Sample, cpu_use
from conformance.pool.node import Session
from conformance.pool.placement import Lease, slots_of
from conformance.pool.target import Target
from conformance.protocol import messages as m
from conformance.protocol.channel import Channel, Closed
from conformance.protocol.messages import STACK_SIGNAL
from conformance.protocol.trace import Answer, Phase
from reports.records import Library

#: Seconds between looks at ranks that may be waiting for a peer that has failed.
_POLL_SECONDS = 0.015


@dataclass
class Process:
    session: Session
    name: str
    channel: Channel[m.FromProcess]
    device: str = "cpu"

    def status(self, states: bool = False) -> m.Status:
        return self.session.ask(m.Inspect([self.name], states)).statuses[0]

    def signal(self, number: int) -> None:
        self.session.ask(m.Signal([self.name], number))

    def end(self) -> None:
        with contextlib.suppress(HarnessError):
            self.session.ask(m.End([self.name]))
        self.channel.close()

    def answer(self, command: m.ToProcess | None, seconds: float) -> m.FromProcess:
        """Send a command and wait for the reply. Without one, the backend cannot start."""
        try:
            self.channel.socket.settimeout(seconds)
            if command:
                self.channel.send(command)
            message = self.channel.receive()
        except Closed:
            time.sleep(0.1)
            self.signal(STACK_SIGNAL)
            time.sleep(0.1)
            status = self.status()
            what = f"its process ended ({status.exit})" if status.exit else f"no answer in {seconds:g} s"
            raise UsageError(f"{what}\n{status.output[-2000:]}".strip()) from None
        return _unless_failed(message)


def _unless_failed(message: m.FromProcess) -> m.FromProcess:
    if isinstance(message, m.Failed):
        raise (UsageError if message.whose == "adapter" else HarnessError)(message.text)
    return message


class Pool:
    def __init__(
        self, target: Target, options: Options, sessions: list[Session], device: str, size: int
    ) -> None:
        """`size` is the most processes that it will ever have."""
        self.target, self.options, self.sessions = target, options, sessions
        self.id = secrets.token_hex(4)
        self.device, self.size = device, size
        self.processes: dict[int, Process] = {}
        self.service: Process | None = None
        self.launcher: Launcher | None = None
        #: Whether a world has been formed, and the build that each process has loaded.
        self.formed = False
        self.libraries: dict[int, Library] = {}
        #: Writes to the buffers of earlier cases, with the process that found each.
        self.late: list[tuple[int, m.LateWrite]] = []
        #: The scheduler's counters are first read once a phase has lasted this many seconds.
        self.measure_after = 1.0
        self._sample: tuple[Phase, float, Sample] | None = None
        self._output: dict[int, str] = {}
        self._slots = slots_of(target.nodes, device)
        self._lease = None
        if device != "cpu" and target.capabilities.exclusive_devices:
            self._lease = Lease(target.nodes, self._slots, min(size, len(self._slots)))
            self._slots = self._lease.slots

    @property
    def shares_devices(self) -> bool:
        """Whether there are more processes than exclusive devices."""
        return bool(self._lease) and self.size > len(self._slots)

    def rendezvous(self, world_size: int, seconds: float) -> str:
        if self.service is None:
            session = self.sessions[0]
            self.service = Process(session, *session.spawn("rendezvous"))
            self.service.answer(None, seconds)
        serving = self.service.answer(m.Serve(world_size, self.sessions[0].node.host), seconds)
        assert isinstance(serving, m.Serving)
        self.launcher = serving.launcher
        return serving.address

    def spawn(self, indices: list[int], phase: Phase) -> None:
        """Start processes. Each answers in `phase` once it has loaded the adapter."""
        wrapper = tuple(shlex.split(self.options.rank_wrapper))
        for index in indices:
            slot = self._slots[index % len(self._slots)]
            session, debug = self.sessions[slot.node], index == self.options.debug_rank
            launched = bool(wrapper or self.launcher)
            spawned = session.spawn(f"rank {index}", launched=launched, debug=debug)
            self.processes[index] = Process(session, *spawned, slot.device)
            phase.answers[index] = Answer(index, 0, time.monotonic())
            if wrapper and not self.launcher:
                self._launch([index], Launcher(wrapper, ()))
        if job := self.launcher:
            self._launch(indices, Launcher((*job.command, *wrapper), job.rank_variables, job.environment))

    def _launch(self, indices: list[int], launcher: Launcher) -> None:
        sessions = {self.processes[index].session for index in indices}
        if len(sessions) > 1:
            raise UsageError("a backend that launches its own ranks runs on one machine only")
        if error := sessions.pop().ask(m.Launch([self.processes[i].name for i in indices], launcher)).error:
            raise UsageError(f"cannot run {launcher.command[0]}: {error}")

    def send(self, phase: Phase, index: int, command: m.ToProcess, step: int) -> None:
        phase.answers[index] = Answer(index, step, time.monotonic())
        # If it is dead, `collect` finds out.
        with contextlib.suppress(Closed):
            self.processes[index].channel.send(command)

    def collect(
        self, phase: Phase, release: bool, until: Callable[[], bool] = lambda: False, limit: float = 1e9
    ) -> None:
        """Listen until no process is running, `until` holds, or `limit` seconds have passed.

        With `release`, the ranks depend on each other: any one's progress extends the deadline of all, and once
        one has raised or died, those that only wait for it are released.
        """
        start = time.monotonic()
        if not (self._sample and self._sample[0] is phase):
            self._wait(phase, release, until, start + min(limit, self.measure_after, phase.deadline / 8))
            if until() or all(answer.state != "running" for answer in phase.answers.values()):
                return
            self._sample = phase, time.monotonic(), self._scheduling()
        self._wait(phase, release, until, start + limit)
        _, since, before = self._sample
        phase.cpu = cpu_use(before, self._scheduling(), time.monotonic() - since)

    def _scheduling(self) -> Sample:
        statuses = list(self.inspect(self.processes, states=False, threads=True).values())
        if self.service:
            statuses += self.service.session.ask(m.Inspect([self.service.name], threads=True)).statuses
        return [status.threads for status in statuses]

    def _wait(self, phase: Phase, release: bool, until: Callable[[], bool], limit: float) -> None:
        trouble, idle = None, 0
        while (running := [a for a in phase.answers.values() if a.state == "running"]) and not until():
            now = time.monotonic()
            latest = max(answer.heard for answer in phase.answers.values())
            due = (latest if release else min(answer.heard for answer in running)) + phase.deadline
            if release and any(
                a.state == "died" or (a.state == "done" and a.raised) for a in phase.answers.values()
            ):
                trouble = trouble or now
            if now >= limit and not trouble:
                return
            if self._listen(running, min(due - now, _POLL_SECONDS if trouble else min(limit - now, 3600))):
                idle = 0
            elif trouble:
                busy = any(status.busy for status in self.inspect(a.process for a in running).values())
                idle = 0 if busy else idle + 1
                # A library that spins is always busy.
                if idle >= 2 or now - max(trouble, latest) > phase.deadline / 30:
                    for answer in running:
                        answer.state = "released"
            elif time.monotonic() >= due:
                self._give_up([a for a in running if release or a.heard + phase.deadline <= time.monotonic()])

    def _listen(self, running: list[Answer], seconds: float) -> bool:
        by_descriptor = {self.processes[answer.process].channel.fileno(): answer for answer in running}
        poll = select.poll()
        for descriptor in by_descriptor:
            poll.register(descriptor, select.POLLIN)
        ready = poll.poll(max(seconds, 0) * 1000)
        for descriptor, _ in ready:
            answer = by_descriptor[descriptor]
            channel = self.processes[answer.process].channel
            answer.heard = time.monotonic()
            try:
                channel.fill()
                while (message := channel.next()) is not None:
                    self._take(answer, _unless_failed(message))
            except Closed:
                answer.state = "died"
                status = self.await_status(answer.process, lambda status: bool(status.exit), 2)
                answer.exit, answer.step = status.exit, answer.step if status.step is None else status.step
        return bool(ready)

    def _take(self, answer: Answer, message: m.FromProcess) -> None:
        if isinstance(message, m.Progress | m.Report):
            session = self.processes[answer.process].session
            offset, answer.clock_error = session.clock_offset, max(answer.clock_error, session.clock_error)
            for outcome in message.outcomes if offset else ():
                times = outcome.start, outcome.issued, outcome.end
                outcome.start, outcome.issued, outcome.end = (at and at + offset for at in times)
            answer.outcomes += message.outcomes
        if isinstance(message, m.Progress):
            answer.step, answer.entered = message.step, True
        elif isinstance(message, m.Report):
            answer.state, answer.unfinished, answer.quiet = "done", message.unfinished, message.quiet
            self.late += [(answer.process, late) for late in message.late]
            if message.library:
                self.libraries[answer.process] = message.library
            if message.skipped:
                raise CannotRunHere(message.skipped)
        elif isinstance(message, m.Frozen):
            answer.state = "frozen"
        elif isinstance(message, m.Ready):
            answer.state = "done"
            if self.options.debug_rank is not None:
                print(f"rank {answer.process} is process {message.pid}", flush=True)

    def _give_up(self, hung: list[Answer]) -> None:
        statuses = self.inspect(answer.process for answer in hung)
        for answer in hung:
            step = statuses[answer.process].step
            answer.state, answer.step = "hung", answer.step if step is None else step
            self.processes[answer.process].signal(STACK_SIGNAL)
        deadline = time.monotonic() + 1
        # A dump has ended when its process has printed something, and then nothing more.
        while hung and time.monotonic() < deadline:
            time.sleep(0.03)
            heard = {answer.process: self.processes[answer.process].status().output for answer in hung}
            for answer in hung:
                answer.stack += heard[answer.process]
            hung = [answer for answer in hung if heard[answer.process] or not answer.stack]

    def inspect(
        self, indices: Iterable[int], states: bool = True, threads: bool = False
    ) -> dict[int, m.Status]:
        statuses = {}
        for session, names in self.by_session(indices).items():
            for status in session.ask(m.Inspect(list(names), states, threads)).statuses:
                statuses[index := names[status.name]] = status
                if status.output:
                    self._output[index] = _shortened(self._output.get(index, "") + status.output)
        return statuses

    def by_session(self, indices: Iterable[int]) -> dict[Session, dict[str, int]]:
        grouped: dict[Session, dict[str, int]] = {}
        for index in indices:
            grouped.setdefault(self.processes[index].session, {})[self.processes[index].name] = index
        return grouped

    def await_status(self, index: int, reached: Callable[[m.Status], bool], seconds: float) -> m.Status:
        deadline = time.monotonic() + seconds
        while not reached(status := self.inspect([index])[index]) and time.monotonic() < deadline:
            time.sleep(0.002)
        return status

    def take_output(self, quiet: bool) -> dict[int, str]:
        """Skip ranks that printed nothing: the round trip would add 10% to a small case.

        Other machines are always asked, because their reply also updates our estimate of their clock.
        """
        if not quiet or any(session.clock_error for session in self.sessions):
            self.inspect(self.processes, states=False)
        output, self._output = self._output, {}
        return output

    def close(self) -> None:
        for process in (*self.processes.values(), *filter(None, [self.service])):
            process.end()
        self.processes, self.service = {}, None
        if self._lease:
            self._lease.release()


class CannotRunHere(Exception):
    """The case is skipped, for this reason."""


def _shortened(text: str, limit: int = 16_500) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
