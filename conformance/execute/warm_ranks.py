"""A worker's ranks: started when a case needs them, and kept for the next case if they are still sound."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from conformance.errors import HarnessError
from conformance.execute.deadlines import DEADLINE, deadlines_for
from conformance.execute.driver import Driver
from conformance.execute.eligibility import not_offered, process_count
from conformance.execute.health import after_health_check, health_check, state_of_ranks
from conformance.execute.prefetch import Prefetch
from conformance.generate.signatures import largest_buffer
from conformance.generate.workloads import is_workload
from conformance.judge.exhaustion import exhaustion
from conformance.judge.judgement import Judgement, Problem
from conformance.judge.verdict import judge
from conformance.known.failures import KnownFailures
from conformance.options import Options
from conformance.pool.node import Session
from conformance.pool.placement import locked
from conformance.pool.pool import Pool
from conformance.pool.target import Target
from conformance.protocol import messages as m
from conformance.protocol.trace import Phase, Trace
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.case import Case, Train, Workload
from conformance.spec.workloads import WORKLOADS
from reports.records import Library

#: What `torch.autograd.backward` imports on its first call, whatever the library.
_AUTOGRAD_IMPORTS = ["torch.fx.experimental.symbolic_shapes"]
#: Workers take turns on cases with a buffer of this size.
LARGE = 8 * 2**20
#: How long ranks that are about to end are watched for late writes.
LATE_SECONDS = 0.05


@dataclass
class Result:
    #: As it was run: without the optional calls that the library does not offer.
    case: Case
    judgement: Judgement
    trace: Trace | None = None
    pool: str = ""
    notes: list[str] = field(default_factory=list)
    #: Further lines for the record's message.
    remarks: list[str] = field(default_factory=list)


class WarmRanks:
    def __init__(self, target: Target, options: Options, known: KnownFailures, large_lock: str = "") -> None:
        self.target, self.options, self.known, self._large_lock = target, options, known, large_lock
        self.sessions = [Session(node, target.adapter) for node in target.nodes]
        self._imports = list(target.description.imports)
        self._lazy_imports = [*target.description.lazy_imports, *_AUTOGRAD_IMPORTS]
        self.pool: Pool | None = None
        #: The ids of the cases that these ranks have run; and the last of them, with its seed.
        self.history: list[str] = []
        self._last: tuple[Case, int] | None = None
        #: What went wrong after a case had been judged: a result for it, and its seed.
        self.late: list[tuple[Result, int]] = []
        self.prefetch = Prefetch()
        self._begun: Driver | None = None
        #: For each host and rank, the build that it loaded.
        self.loaded: dict[tuple[str, int], Library] = {}

    def close(self) -> None:
        self.end()
        for session in self.sessions:
            session.close()

    def end(self) -> None:
        """End the ranks. The next case starts new ones."""
        if self.pool:
            self.pool.close()
        self.pool, self.history, self._last, self._begun = None, [], None, None

    def replace(self) -> None:
        """End sound ranks, after a last look at the buffers of their calls."""
        self.check_late()
        self.end()

    def check_late(self, pause: float = LATE_SECONDS) -> None:
        """Look for writes to the buffers of finished calls, once the last has been over for `pause` seconds."""
        if not (pool := self.pool) or not self._last or self._begun:
            return
        phase, (case, seed) = Phase("check_late", "healthy", (), deadline=DEADLINE), self._last
        for process in pool.processes:
            pool.send(
                phase, process, m.Do("check_late", 0, pause=pause * max(self.options.timeout_scale, 1)), 0
            )
        pool.collect(phase, release=False)
        self._take_late(pool)
        trace = Trace(case, time.monotonic(), [phase])
        if any(answer.state != "done" for answer in trace.answers):
            try:
                self.late.append((Result(case, self._judge(trace), pool=pool.id), seed))
            finally:
                self.end()

    def _take_late(self, pool: Pool) -> None:
        for process, (case, seed, step, violation) in (
            (p, msgspec.structs.astuple(each)) for p, each in pool.late
        ):
            if not self.late or (self.late[-1][0].case, self.late[-1][1]) != (case, seed):
                self.late.append((Result(case, Judgement(), pool=pool.id), seed))
            self.late[-1][0].judgement.add([Problem("fail", violation.clause, step, process, violation.text)])
        pool.late.clear()

    def _judge(self, trace: Trace) -> Judgement:
        judgement = judge(trace, self.target.capabilities)
        if reason := exhaustion(trace, judgement, self.target.nodes[0].memory):
            judgement.problems = [problem for problem in judgement.problems if problem.verdict == "fail"]
            if not judgement.problems:
                raise HarnessError(f"the machine ran out of processes, descriptors or memory: {reason}")
        return judgement

    def import_for(self, cases: Iterable[Case]) -> None:
        """If these cases would import modules inside a call, fork ranks that have them already.

        Those imports take seconds on every rank, which would look like a hang of the library. A caller that
        knows its cases can pass them all first, so that the ranks need not be replaced halfway.
        """
        wanted = dict.fromkeys(name for case in cases for name in self._imported_by(case))
        if missing := [name for name in wanted if name not in self._imports]:
            self._imports += missing
            self.replace()

    def _imported_by(self, case: Case) -> Iterator[str]:
        for step in case.steps:
            if isinstance(step, Train) or (isinstance(step, Call) and APIS[step.api].returns):
                yield from self._lazy_imports
                return
            if isinstance(step, Workload) and not not_offered(case, self.target.capabilities):
                kind = WORKLOADS[step.kind]
                yield from (*self._lazy_imports, *kind.imports, f"conformance.workloads.{kind.module}")

    def fit(self, case: Case) -> bool:
        pool = self.pool
        if not pool or case.disruptive or (self._last and is_workload(self._last[0]) != is_workload(case)):
            return False
        return (pool.device, pool.size) == (case.device, case.world_size)

    def begin(self, case: Case, seed: int) -> None:
        """Start a case of one call, if the ranks are ready for it. `attempt` then collects the answers."""
        self.import_for([case])
        if self.pool and self.fit(case) and not self._begun:
            self._begun = self._driver(self.pool, case, seed, self.known.expects_hang(case), 1)
            self._begun.begin()

    def attempt(self, case: Case, seed: int, short_deadline: bool, stretch: float = 1) -> Result:
        """Run a case once, and judge it."""
        if not self.fit(case) or (self._begun and (self._begun.case, self._begun.seed) != (case, seed)):
            self.replace()
        begun, self._begun = self._begun, None
        pool = self.pool = self.pool or self._new_pool(case)
        sound = False
        try:
            driver = begun or self._driver(pool, case, seed, short_deadline, stretch)
            # The pool has its devices by now. Waiting for them while holding this lock would deadlock.
            large = self._large_lock and largest_buffer(case) >= LARGE
            with locked(self._large_lock) if large else contextlib.nullcontext():
                trace = driver.run()
            result = Result(case, self._judge(trace), trace, pool.id)
            self.loaded |= {(trace.hosts[rank], rank): library for rank, library in pool.libraries.items()}
            self.history.append(case.id)
            self._last = case, seed
            state = state_of_ranks(driver, result.judgement, self.known)
            sound = self._healthy(driver, result) if state == "doubtful" else state == "sound"
            if state == "spoiled" and driver.intact and not case.disruptive and len(self.history) > 1:
                self.check_late(pause=0)
        finally:
            self._take_late(pool)
            if not sound:
                self.end()
        return result

    def _healthy(self, driver: Driver, result: Result) -> bool:
        if not (check := health_check(driver)):
            return False
        health, driver.trace.health_checked = self._judge(check.run()), True
        result.judgement.add(after_health_check(check.case, health))
        return health.verdict == "pass" and check.intact

    def _driver(self, pool: Pool, case: Case, seed: int, short_deadline: bool, stretch: float) -> Driver:
        # Send it only once: ranks would compute the same batch again for every retry and search example.
        prefetch, self.prefetch = self.prefetch, Prefetch()
        deadlines = deadlines_for(case, self.target.capabilities, self.options, short_deadline, stretch)
        return Driver(pool, case, seed, deadlines, prefetch)

    def _new_pool(self, case: Case) -> Pool:
        for session in self.sessions:
            session.import_ahead(self._imports)
        return Pool(self.target, self.options, self.sessions, case.device, process_count(case))
