"""Running one case to its verdict: check that it can run, probe its calls, try it, and perhaps try again."""

from collections import Counter

from conformance.execute.blame import Blame
from conformance.execute.eligibility import not_offered, not_possible
from conformance.execute.probing import Prober
from conformance.execute.refusals import Refusals
from conformance.execute.retry import after_retry, should_retry
from conformance.execute.warm_ranks import LARGE, Result, WarmRanks
from conformance.generate.signatures import largest_buffer
from conformance.judge.judgement import Judgement
from conformance.known.failures import KnownFailures
from conformance.options import Options
from conformance.pool.target import Target
from conformance.spec.case import Case

#: How often a fault is injected before a case in which it keeps missing its moment is skipped.
FAULT_ATTEMPTS = 4
#: How many failures of one collective and clause are retried only to learn whether they repeat.
RETRIES = 5


class Executor:
    def __init__(self, target: Target, options: Options, large_lock: str = "") -> None:
        """`large_lock` is the file that workers lock while they run a large case."""
        self.target, self.options = target, options
        self.capabilities = target.capabilities
        self.known = KnownFailures(target.known)
        self.ranks = WarmRanks(target, options, self.known, large_lock)
        self._prober = Prober(self.ranks, self._try)
        self._refusals = Refusals(self.ranks)
        self._blame = Blame(self.ranks, lambda case, seed: self.run(case, seed, short_deadline=True))
        self._retries: Counter[tuple[str, str]] = Counter()

    def close(self) -> None:
        self.ranks.close()
        self._blame.close()

    def run(self, case: Case, seed: int, short_deadline: bool = False, retry: bool = True) -> Result:
        """With `short_deadline`, a hang is believed after a few seconds, and nothing is retried."""
        if reason := not_offered(case, self.capabilities):
            return Result(case, Judgement(refusal=reason))
        if reason := not_possible(case, self.target, self.options.share_devices):
            return Result(case, Judgement(skipped=reason))
        self.ranks.import_for([case])
        result = self._prober.probe(case, seed) if len(case.steps) > 1 else Result(case, Judgement())
        if result.judgement.refusal:
            return result
        probed, result = result, self._try(result.case, seed, short_deadline, retry)
        result.judgement.add(probed.judgement.problems + probed.judgement.advisories)
        result.notes += probed.notes
        return result

    def begin(self, case: Case, seed: int) -> None:
        """Let warm ranks start on the next case, if it is one small call, while the last one is recorded."""
        small = len(case.steps) == 1 and case.calls and largest_buffer(case) < LARGE
        if small and not (
            not_offered(case, self.capabilities)
            or not_possible(case, self.target, self.options.share_devices)
        ):
            self.ranks.begin(case, seed)

    def _try(self, case: Case, seed: int, short_deadline: bool = False, retry: bool = True) -> Result:
        history = list(self.ranks.history) if self.ranks.fit(case) else []
        short = short_deadline or self.known.expects_hang(case)
        for attempt in range(FAULT_ATTEMPTS):
            first = self.ranks.attempt(case, seed, short, stretch=max(attempt, 1))
            if not (first.trace and first.trace.missed) or first.judgement.problems:
                break
        self._refusals.check(first, seed)
        self._blame.assign(first, seed)
        unexpected = self.known.unexcused(case, first.judgement)
        if short_deadline or not retry or not should_retry(unexpected, history):
            return first
        self._retries[kind := (case.op, unexpected[0].clause)] += 1
        if self._retries[kind] > RETRIES and not all(problem.starved for problem in unexpected):
            return first
        self.ranks.replace()
        second = self.ranks.attempt(case, seed, short, stretch=3)
        self._blame.assign(second, seed)
        return after_retry(first, second, self.known, history)
