"""Running one case to its verdict: check that it can run, probe its calls, try it, and perhaps try again."""

import contextlib

from conformance.execute.eligibility import not_offered, not_possible
from conformance.execute.probing import Prober
from conformance.execute.retry import after_retry, retry_clause
from conformance.execute.warm_ranks import Result, WarmRanks
from conformance.generate.signatures import largest_buffer
from conformance.judge.verdict import Judgement
from conformance.known.failures import KnownFailures
from conformance.options import Options
from conformance.pool.placement import locked
from conformance.pool.target import Target
from conformance.spec.case import Case

#: Workers take turns on cases with a buffer of this size.
LARGE = 8 * 2**20
#: How often a fault is injected before a case in which it keeps missing its moment is skipped.
FAULT_ATTEMPTS = 4


class Executor:
    def __init__(self, target: Target, options: Options, large_lock: str = "") -> None:
        """`large_lock` is the file that workers lock while they run a large case."""
        self.target, self.options, self.large_lock = target, options, large_lock
        self.capabilities = target.capabilities
        self.known = KnownFailures(target.known)
        self.ranks = WarmRanks(target, options, self.known)
        self._prober = Prober(self.ranks)

    def close(self) -> None:
        self.ranks.close()

    def run(self, case: Case, seed: int, short_deadline: bool = False) -> Result:
        """With `short_deadline`, a hang is believed after a few seconds, and nothing is retried."""
        if reason := not_offered(case, self.capabilities):
            return Result(case, Judgement(refusal=reason))
        if reason := not_possible(case, self.target):
            return Result(case, Judgement(skipped=reason))
        self.ranks.import_for([case])
        runnable = self._prober.runnable(case) if len(case.steps) > 1 else case
        if isinstance(runnable, str):
            return Result(case, Judgement(refusal=runnable))
        large = self.large_lock and largest_buffer(runnable) >= LARGE
        with locked(self.large_lock) if large else contextlib.nullcontext():
            return self._try(runnable, seed, short_deadline or self.known.expects_hang(runnable))

    def begin(self, case: Case, seed: int) -> None:
        """Let warm ranks start on the next case, if it is one small call, while the last one is recorded."""
        small = len(case.steps) == 1 and case.calls and largest_buffer(case) < LARGE
        if small and not (not_offered(case, self.capabilities) or not_possible(case, self.target)):
            self.ranks.begin(case, seed)

    def _try(self, case: Case, seed: int, short_deadline: bool) -> Result:
        after_failure = self.ranks.after_failure and self.ranks.fit(case)
        for attempt in range(FAULT_ATTEMPTS):
            first = self.ranks.attempt(case, seed, short_deadline, stretch=max(attempt, 1))
            if not (first.trace and first.trace.missed) or first.judgement.problems:
                break
        excused = bool(self.known.excuses(case, first.judgement))
        clause = retry_clause(first.judgement, case.disruptive, after_failure, excused)
        if short_deadline or not clause:
            return first
        return after_retry(first, self.ranks.attempt(case, seed, False, stretch=3), clause)
