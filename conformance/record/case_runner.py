"""One case from start to record: run it or search, and compare the result with the known failures."""

import time

import msgspec

from conformance.execute.executor import Executor
from conformance.execute.giving_up import GivingUp
from conformance.execute.shrink import PROGRAMS, shrink, what_it_needs, worth_shrinking
from conformance.execute.warm_ranks import Result
from conformance.judge.judgement import Judgement, Problem
from conformance.record.case_record import build_record, diagnoses
from conformance.spec.case import Case
from conformance.spec.clauses import SEVERITY
from reports.records import CaseRecord


class FinishedCase(msgspec.Struct, omit_defaults=True):
    record: CaseRecord
    #: The known failures that match the case, and those that excused it, by their place in the backend's list.
    matched: list[int] = []
    excusing: list[int] = []
    #: Set the first time that this worker gives up on something.
    gave_up: str = ""
    #: It was not run, because the worker had given up.
    left_out: bool = False
    #: Second records of earlier cases.
    late: list[CaseRecord] = []


class CaseRunner:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._giving_up = GivingUp()
        self._shrinks = 0

    def run(self, case: Case, seed: int, following: tuple[Case, int] | None = None) -> FinishedCase:
        """`following` is the case and seed that will run next."""
        executor, start = self.executor, time.monotonic()
        examples: list[Problem] = []
        smallest = None
        if reason := self._why_not_run(case):
            result = Result(case, Judgement(skipped=reason))
        elif case.steps:
            result = executor.run(case, seed)
            smallest = self._shrunk(result, seed)
        else:
            # Hypothesis takes a while to import, and most runs of a few cases have no search.
            from conformance.execute.search import Search

            found = Search(executor, case, seed).run()
            result, seed, examples = found.result, found.seed, found.problems
            smallest = result.case if examples else None
            if examples and len(result.case.calls) > 1:
                smallest = self._shrunk(result, seed, always=True) or smallest
        seconds = time.monotonic() - start
        if not following:
            executor.ranks.check_late()
        # After anything but a pass, the run may stop or give up.
        elif result.judgement.verdict == "pass" and not self._why_not_run(following[0]):
            executor.begin(*following)
        late = self._late_records(result, seed)
        record, excusing = build_record(executor, result, seed, seconds)
        if examples:
            record.broken = sorted(
                {*record.broken, *(each.clause for each in examples)}, key=SEVERITY.__getitem__
            )
            record.diagnoses = sorted({*record.diagnoses, *diagnoses(examples)})
        if smallest:
            record.counterexample = msgspec.json.decode(msgspec.json.encode(smallest))
        left_out = bool(reason) and reason == self._giving_up.reason(case)
        # A trial's hang is counted with the call's own cases.
        own = not result.judgement.problems or not result.judgement.problems[0].elsewhere
        gave_up = self._giving_up.count(record) if own else ""
        return FinishedCase(
            record, executor.known.matching(case) if case.steps else [], excusing, gave_up, left_out, late
        )

    def _shrunk(self, result: Result, seed: int, always: bool = False) -> Case | None:
        """The few steps that a program's unexpected failure needs. Its message then names them."""
        problems = self.executor.known.unexcused(result.case, result.judgement)
        if (
            not problems
            or not worth_shrinking(result, problems[0])
            or not (always or self._shrinks < PROGRAMS)
        ):
            return None
        self._shrinks += 1
        if smallest := shrink(self.executor, result, problems[0], seed):
            result.remarks.append(what_it_needs(smallest, problems[0]))
        return smallest

    def _late_records(self, current: Result, seed: int) -> list[CaseRecord]:
        """A second record for each earlier case that went wrong after it was recorded."""
        records = []
        while self.executor.ranks.late:
            result, its_seed = self.executor.ranks.late.pop(0)
            if (result.case, its_seed) == (current.case, seed):
                current.judgement.add(result.judgement.problems)
            elif result.judgement.problems:
                result.notes.append("this was found after the case had first been recorded")
                records.append(build_record(self.executor, result, its_seed, 0.0)[0])
        return records

    def _why_not_run(self, case: Case) -> str:
        if entry := self.executor.known.not_run(case):
            return f"known failure, not run: {entry.reason}"
        return self._giving_up.reason(case)
