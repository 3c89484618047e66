"""Running a search: try every example, then shrink the most severe failure that is not already known."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from msgspec.structs import replace

from conformance.execute.executor import Executor
from conformance.execute.warm_ranks import Result
from conformance.generate import strategies
from conformance.generate.ids import case_of
from conformance.judge.judgement import Judgement, Problem, seen_in
from conformance.spec.case import Case, MakeGroup, Step
from conformance.spec.clauses import SEVERITY
from conformance.suite.catalog import costs_a_restart

Steps = tuple[Step, ...]

#: For each depth, how many examples of single calls, of programs and of schedules are tried.
EXAMPLES = {"brief": (40, 8, 2), "fixed": (150, 60, 5), "deep": (3000, 1000, 40)}
SHRINK_SECONDS = {"brief": 10, "fixed": 20, "deep": 300}


@dataclass
class Found:
    result: Result
    #: The seed of the inputs, and of the search itself.
    seed: int
    #: Every unexpected problem of every example.
    problems: list[Problem] = field(default_factory=list)


class _StopSearch(BaseException):
    """Not an `Exception`, so that Hypothesis lets it through."""


class _StillFails(Exception):
    pass


@contextlib.contextmanager
def _reproducible() -> Iterator[None]:
    """Hypothesis mixes in constants that it finds in whichever modules are imported, and caches them on disk."""
    with contextlib.ExitStack() as stack:
        # It has no public way to turn that off. Should these names change, searches still run.
        with contextlib.suppress(AttributeError):
            internals: Any = providers
            stack.enter_context(mock.patch.object(internals, "_get_local_constants", internals.Constants))
            internals.CONSTANTS_CACHE.cache.clear()
        yield


def explore(strategy: st.SearchStrategy[Steps], seed: int, count: int, test: Callable[[Steps], None]) -> None:
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
    )

    def example(steps: Steps) -> None:
        test(steps)

    with _reproducible(), contextlib.suppress(_StopSearch, _StillFails, hypothesis.errors.Flaky):
        hypothesis.seed(seed)(settings(hypothesis.given(strategy)(example)))()


class Search:
    def __init__(self, executor: Executor, case: Case, seed: int) -> None:
        self.executor, self.case = executor, case
        self.depth = case.axes["depth"]
        self.seed = secrets.randbelow(2**32) if self.depth == "deep" else seed
        self.tried: dict[Steps, Result] = {}
        #: Of whether the library has sub-groups.
        self.trial = Result(case, Judgement())

    def _strategy(self) -> tuple[st.SearchStrategy[Steps], int] | str:
        case, capabilities = self.case, self.executor.capabilities
        calls, programs, schedules = EXAMPLES[self.depth]
        if case.op == "programs":
            steps = (MakeGroup(1, (0,)),)
            self.trial = self.executor.run(replace(case, steps=steps), self.seed)
            subgroups = self.trial.judgement.verdict != "unsupported"
            return strategies.programs(case.world_size, subgroups), programs
        if case.op == "live":
            return strategies.live_programs(case.world_size), programs
        if case.op == "dtensor":
            return strategies.dtensors(case.world_size), programs // 3
        if case.op != "schedules":
            return strategies.single_calls(case.op, case.world_size), calls
        styles: tuple[Any, ...] = ("recreate",) * ("recreate" in capabilities.promises)
        styles += ("reconfigure",) * (capabilities.reconfigure != "none")
        return (
            (strategies.schedules(case.world_size, styles), schedules)
            if styles
            else "the library cannot recover"
        )

    def _run(self, steps: Steps, short_deadline: bool = False) -> Result:
        case = replace(self.case, steps=steps)
        # Leave out the examples that the profile would leave out of its own cases.
        too_costly = self.executor.options.profile != "nightly" and costs_a_restart(
            case, self.executor.capabilities
        )
        if self.executor.known.not_run(case) or too_costly:
            return Result(case, Judgement(skipped="not run"))
        return self.executor.run(case, self.seed, short_deadline)

    def _unexpected(self, result: Result) -> list[Problem]:
        return self.executor.known.unexcused(result.case, result.judgement)

    def run(self) -> Found:
        prepared = self._strategy()
        if isinstance(prepared, str):
            return Found(Result(self.case, Judgement(refusal=prepared)), self.seed)

        def try_example(steps: Steps) -> None:
            if steps not in self.tried:
                result = self.tried[steps] = self._run(steps)
                if any(problem.verdict == "hang" for problem in self._unexpected(result)):
                    raise _StopSearch
                if not result.judgement.problems:
                    result.trace = None

        explore(prepared[0], self.seed, prepared[1], try_example)
        failures = [
            (steps, found) for steps, result in self.tried.items() if (found := self._unexpected(result))
        ]
        surveyed = [self.trial, *self.tried.values()]
        if failures:
            steps, problems = min(failures, key=lambda failure: SEVERITY[failure[1][0].clause])
            result = self._shrunk(*prepared, steps, problems[0])
        else:
            result = self._summary()
        result.judgement.add(seen_in(self.trial.case, "a trial of sub-groups", self._unexpected(self.trial)))
        for example in surveyed:
            # One example of each advisory is enough.
            known = {advisory.clause for advisory in result.judgement.advisories}
            fresh = {each.clause: each for each in example.judgement.advisories if each.clause not in known}
            result.judgement.add(
                seen_in(example.case, f"the example {_describe(example.case)}", fresh.values())
            )
        return Found(result, self.seed, [problem for each in surveyed for problem in self._unexpected(each)])

    def _summary(self) -> Result:
        verdicts = [result.judgement.verdict for result in self.tried.values()]
        passed, known = verdicts.count("pass"), sum(bool(r.judgement.problems) for r in self.tried.values())
        note = f"{len(verdicts)} examples: {passed} passed, {known} met known failures, the rest were refused"
        first = next(iter(self.tried.values())).judgement
        judgement = (
            Judgement() if passed else Judgement(refusal=first.refusal, skipped="" if first.refusal else note)
        )
        return Result(
            self.case,
            judgement,
            pool=self.executor.ranks.pool.id if self.executor.ranks.pool else "",
            notes=[note],
        )

    def _shrunk(
        self, strategy: st.SearchStrategy[Steps], count: int, first: Steps, problem: Problem
    ) -> Result:
        """Only a candidate with the same verdict and clause counts, and only if it repeats on fresh ranks."""
        original = self.tried[first]
        deadline = time.monotonic() + SHRINK_SECONDS[self.depth] * self.executor.options.timeout_scale
        smallest: list[Steps] = []

        def same(result: Result) -> bool:
            kinds = {(each.verdict, each.clause) for each in self._unexpected(result)}
            return result.judgement.verdict == original.judgement.verdict and problem[:2] in kinds

        def shrink(steps: Steps) -> None:
            # The same seed leads through the same examples to the first failure, and those need not run again.
            if not smallest and steps != first:
                return
            if smallest and time.monotonic() > deadline:
                raise _StopSearch
            if steps not in self.tried:
                self.tried[steps] = self._run(steps, short_deadline=True)
            if same(self.tried[steps]):
                smallest[:] = [steps]
                raise _StillFails

        explore(strategy, self.seed, count, shrink)
        self.executor.ranks.replace()
        confirmed = self._run(smallest[0] if smallest else first)
        failed = [each for each in self.tried.values() if self._unexpected(each)]
        found = f"found by search, in {len(failed)} of {len(self.tried)} examples"
        if smallest and same(confirmed):
            confirmed.notes.append(f"{found}, and shrunk from {len(first)} steps to {len(smallest[0])}")
            return confirmed
        # The fault comes and goes, so each time that it was seen is evidence of its own.
        for other in (each for each in (*failed, confirmed) if each is not original):
            original.judgement.add(
                seen_in(other.case, f"the example {_describe(other.case)}", self._unexpected(other))
            )
        original.notes.append(f"{found}; it did not repeat on fresh ranks, and is kept as first seen")
        return original


def _describe(case: Case) -> str:
    if len(case.steps) == 1 and case.calls:
        return case_of(case.calls[0], case.world_size, case.device).id
    return f"of {len(case.steps)} steps"
