"""Running cases one after another, on warm ranks, so that no case's failure changes the next one's verdict."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from msgspec import structs

from conformance.disturb.inject import FAULTS
from conformance.execute.driver import Driver, Times
from conformance.execute.eligibility import (
    costs_a_restart,
    not_offered,
    not_possible,
    process_count,
    unpromised,
)
from conformance.execute.prefetch import Forecast
from conformance.generate.calls import plan_of
from conformance.generate.signatures import largest_buffer, signature
from conformance.judge.verdict import Judgement, Problem, judge
from conformance.known.failures import KnownFailures
from conformance.options import Options
from conformance.pool.node import Session
from conformance.pool.placement import locked
from conformance.pool.pool import Pool
from conformance.pool.target import Target
from conformance.protocol.messages import Outcome
from conformance.protocol.trace import Trace
from conformance.spec.case import Call, Case, Fault, FreeGroup, MakeGroup, Pause, Train
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import RETURNING_APIS
from reports.records import Library

#: Generous, so that a busy machine raises no alarm; and the slowest rate, in bytes a second, that it allows.
DEADLINE = 30.0
SLOWEST = 4 * 2**20
#: For a case that is expected to hang, and for the candidates of a shrink.
SHORT_DEADLINE = 4.0
SLACK = 4.0
#: Workers take turns on cases with a buffer of this size.
LARGE = 8 * 2**20
FAULT_ATTEMPTS = 4
#: What `torch.autograd.backward` imports on its first call, whatever the library.
_AUTOGRAD_IMPORTS = ["torch.fx.experimental.symbolic_shapes"]


@dataclass
class Result:
    #: As it was run: without the optional calls that the library does not offer.
    case: Case
    judgement: Judgement
    trace: Trace | None = None
    pool: str = ""
    notes: list[str] = field(default_factory=list)


def _may_have_left_a_message(case: Case, errors: list[Outcome]) -> bool:
    """A send that went through while its receive was refused would be the next case's message."""
    if not any(call.op == "sendrecv" for call in case.calls):
        return False
    call, size = case.calls[0], case.world_size
    if len(case.steps) > 1 or any(outcome.midway for outcome in errors):
        return True
    return len(errors) < sum(bool(plan_of(call, rank, size).messages) for rank in range(size))


def _imports_lazily(case: Case) -> bool:
    return any(
        isinstance(step, Train) or (isinstance(step, Call) and step.api in RETURNING_APIS)
        for step in case.steps
    )


class Runner:
    def __init__(self, target: Target, options: Options, turn: str = "") -> None:
        """`turn` is the file that workers lock for a large case."""
        self.target, self.options, self.turn = target, options, turn
        self.capabilities = target.capabilities
        self.known = KnownFailures(target.known)
        self.sessions = [Session(node) for node in target.nodes]
        self._imports = list(target.description.imports)
        self._lazy_imports = [*target.description.lazy_imports, *_AUTOGRAD_IMPORTS]
        self.pool: Pool | None = None
        #: The case before this one did not pass, and ran on the same ranks.
        self.shaken = False
        self.forecast = Forecast()
        self._begun: Driver | None = None
        self._refusals: dict[tuple[Call, str], Judgement] = {}
        #: For each host and rank, the build that it loaded.
        self.loaded: dict[tuple[str, int], Library] = {}

    def close(self) -> None:
        self.retire()
        for session in self.sessions:
            session.close()

    def retire(self) -> None:
        if self.pool:
            self.pool.close()
        self.pool, self.shaken, self._begun = None, False, None

    def expect(self, cases: Iterable[Case]) -> None:
        """If these cases would import modules inside a call, fork ranks that have them already.

        Those imports take seconds on every rank, which would be judged as the library's hang. `run` sees to it;
        a caller that knows its cases can tell them first, so that the ranks need not be replaced halfway.
        """
        if self._lazy_imports and any(map(_imports_lazily, cases)):
            self._imports += self._lazy_imports
            self._lazy_imports = []
            self.retire()

    def run(self, case: Case, seed: int, hasty: bool = False) -> Result:
        """With `hasty`, a hang is believed after one short deadline."""
        if reason := not_offered(case, self.capabilities):
            return Result(case, Judgement(refusal=reason))
        if reason := not_possible(case, self.target):
            return Result(case, Judgement(skipped=reason))
        self.expect([case])
        if len(case.steps) > 1:
            refused = {call: self._refusal(call, case) for call in set(case.calls)}
            if reasons := [refused[call] for call in case.calls if refused[call] and not call.optional]:
                return Result(case, Judgement(refusal=reasons[0]))
            # A pause of no rank keeps the other steps' numbers, and so their data.
            steps = tuple(Pause(-1, 0) if isinstance(s, Call) and refused[s] else s for s in case.steps)
            if case.calls and all(refused.values()):
                return Result(case, Judgement(refusal=refused[case.calls[0]]))
            case = structs.replace(case, steps=steps)
        large = self.turn and largest_buffer(case) >= LARGE
        with locked(self.turn) if large else contextlib.nullcontext():
            return self._decide(case, seed, hasty or self.known.expects_hang(case))

    def begin(self, case: Case, seed: int) -> None:
        """Let warm ranks start on the next case, if it is one small call, while the last one is recorded."""
        self.expect([case])
        if self.shaken or self._begun or not (self.pool and self._fits(case)):
            return
        if len(case.steps) != 1 or not case.calls or largest_buffer(case) >= LARGE:
            return
        if not (not_offered(case, self.capabilities) or not_possible(case, self.target)):
            self._begun = self._driver(self.pool, case, seed, self.known.expects_hang(case))
            self._begun.begin()

    def too_costly(self, case: Case) -> bool:
        """Whether a generated example is left out, as the profile leaves out its own."""
        return self.options.profile != "nightly" and costs_a_restart(case, self.capabilities)

    def _refusal(self, call: Call, case: Case) -> str:
        """Why the library refuses a call of a longer case, found out by making it alone and at its plainest."""
        if missing := unpromised(call, self.capabilities):
            return f"the adapter does not promise {', '.join(missing)}"
        if entry := self.known.not_run(case, call):
            return entry.reason
        axes = signature(case, call)
        if call.optional and self.capabilities.refused(axes):
            return "the adapter declares that the library refuses it"
        if call.form == "self" or (self.capabilities.declares(axes) and not call.optional):
            return ""
        values = call.values if call.api == "object" else "exact"
        plain = Call(call.op, call.form, call.api, call.operator, call.dtype, values=values, mode=call.mode)
        if (plain, case.device) not in self._refusals:
            size = max(case.world_size, COLLECTIVES[call.op].forms[call.form].min_size)
            trial = self._attempt(
                Case("trial", call.op, size, (plain,), case.device), 0, hasty=not call.optional
            )
            self._refusals[plain, case.device] = trial.judgement
        alone = self._refusals[plain, case.device]
        # A call that never returns even alone has its own cases, and would only hide the rest of a program.
        hopeless = call.optional and alone.verdict in ("error", "hang", "crash")
        return alone.problems[0].text if hopeless else alone.refusal

    def _decide(self, case: Case, seed: int, hasty: bool) -> Result:
        shaken = self.shaken and self._fits(case)
        first = result = self._attempt(case, seed, hasty)
        for attempt in range(1, FAULT_ATTEMPTS):
            if not (result.trace and result.trace.missed) or result.judgement.problems:
                break
            first = result = self._attempt(case, seed, hasty, stretch=attempt)
        if hasty or not first.judgement.problems:
            return result
        if first.judgement.verdict == "hang" or (case.disruptive and first.judgement.problems[0].timing):
            clause, result = "liveness.first_try", self._attempt(case, seed, hasty, stretch=3)
        elif shaken and not self.known.excuses(case, first.judgement):
            clause, result = "refusal.group_works", self._attempt(case, seed, hasty)
        else:
            return first
        gravest = first.judgement.problems[0]
        if result.judgement.verdict == "skipped":
            return first
        if result.judgement.verdict != first.judgement.verdict:
            text = (
                f"the first try ended in {gravest.verdict}, the retry on fresh ranks did not: {gravest.text}"
            )
            result.judgement.advisories.append(gravest._replace(verdict="pass", clause=clause, text=text))
        return result

    def _fits(self, case: Case) -> bool:
        pool = self.pool
        return bool(
            pool and (pool.device, pool.size) == (case.device, case.world_size) and not case.disruptive
        )

    def _times(self, case: Case, hasty: bool, stretch: float) -> Times:
        scale = self.options.timeout_scale
        if self.options.debug_rank is not None:
            return Times(1e6, 1e6, 1e6, 0, 1e6)
        transfer = largest_buffer(case) * process_count(case) / SLOWEST
        deadline = ((SHORT_DEADLINE if hasty else DEADLINE) + transfer) * scale
        slow = self.capabilities.slow_start or self.options.rank_wrapper
        startup = DEADLINE * (4 if slow else 1) * scale + 5
        # Outside the cases that are about it, the library's timeout must never come before our deadline.
        timeout = 1800 * max(scale, 1)
        if case.disruptive:
            multiples = [FAULTS[step.kind].timeouts for step in case.steps if isinstance(step, Fault)]
            timeout = self.capabilities.shortest_timeout * max(multiples, default=1) * max(scale, 1) * stretch
        return Times(
            max(deadline, timeout * 2 if case.disruptive else 0),
            startup,
            timeout,
            SLACK * scale,
            max(scale, 1),
        )

    def _driver(self, pool: Pool, case: Case, seed: int, hasty: bool, stretch: float = 1) -> Driver:
        # Told only once: ranks would work the same batch out again after every retry and every example of a search.
        forecast, self.forecast = self.forecast, Forecast()
        return Driver(pool, case, seed, self._times(case, hasty, stretch), forecast)

    def _new_pool(self, case: Case) -> Pool:
        for session in self.sessions:
            session.import_ahead(self._imports)
        return Pool(self.target, self.options, self.sessions, case.device, process_count(case))

    def _attempt(self, case: Case, seed: int, hasty: bool, stretch: float = 1) -> Result:
        begun, self._begun = self._begun, None
        if not self._fits(case) or (begun and (begun.case, begun.seed) != (case, seed)):
            begun = None
            self.retire()
        pool = self.pool = self.pool or self._new_pool(case)
        try:
            driver = begun or self._driver(pool, case, seed, hasty, stretch)
            trace = driver.run()
            result = Result(case, judge(trace, self.capabilities), trace, pool.id)
            self.loaded |= {(trace.hosts[rank], rank): library for rank, library in pool.libraries.items()}
            if not self._reusable(driver, result):
                self.retire()
        except BaseException:
            self.retire()
            raise
        return result

    def _reusable(self, driver: Driver, result: Result) -> bool:
        case, judgement, self.shaken = result.case, result.judgement, False
        # Libraries name a members-only group by its ranks, so a second one could meet the first one's remains.
        marked = any(
            isinstance(s, FreeGroup) or (isinstance(s, MakeGroup) and s.members_only) for s in case.steps
        )
        if case.disruptive or not driver.intact or (marked and not self.capabilities.slow_start):
            return False
        errors = [
            (p, o) for p in driver.trace.phases for a in p.answers.values() for o in a.outcomes if o.error
        ]
        if any(phase.what != "run" or outcome.disconnection for phase, outcome in errors):
            return False
        if not judgement.problems and all(outcome.absent for _, outcome in errors):
            return True
        if judgement.problems and not self.known.excuses(case, judgement):
            return False
        if errors and _may_have_left_a_message(case, [outcome for _, outcome in errors]):
            return False
        self.shaken = True
        return self._works(driver, result, refused=len(errors) == case.world_size)

    def _works(self, driver: Driver, result: Result, refused: bool) -> bool:
        """Check the group with a call that is declared, so that the check itself cannot be refused."""
        case = result.case
        for call in (Call("allreduce"), Call("allgather"), Call("broadcast"), Call("alltoall", "single")):
            check = Case("health", call.op, case.world_size, (call,), case.device)
            if self.capabilities.declares(signature(check, call)):
                again = Driver(
                    driver.pool, check, driver.seed, replace(driver.times, deadline=driver.times.deadline / 6)
                )
                health = judge(again.run(), self.capabilities)
                if refused and health.problems and not result.judgement.problems:
                    text = f"the next {call.op} on the group went wrong: {health.problems[0].text}"
                    result.judgement.advisories.append(Problem("pass", "refusal.group_works", 0, 0, text))
                return health.verdict == "pass" and again.intact
        return False
