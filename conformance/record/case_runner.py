"""One case from start to record: run it or search, and compare the result with the known failures."""

import time

import msgspec

from conformance.execute.executor import Executor
from conformance.execute.giving_up import GivingUp
from conformance.execute.warm_ranks import Result
from conformance.judge.verdict import Judgement
from conformance.record.case_record import build_record
from conformance.spec.case import Case
from reports.records import CaseRecord


class FinishedCase(msgspec.Struct, omit_defaults=True):
    record: CaseRecord
    #: The known failures that match the case, and those that excused it, by their place in the backend's list.
    matched: list[int] = []
    excusing: list[int] = []
    #: Set the first time that this worker gives up on something.
    gave_up: str = ""


class CaseRunner:
    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._giving_up = GivingUp()

    def run(self, case: Case, seed: int, following: tuple[Case, int] | None = None) -> FinishedCase:
        """`following` is the case and seed that will run next."""
        executor, start = self.executor, time.monotonic()
        broken = None
        if reason := self._why_not_run(case):
            result = Result(case, Judgement(skipped=reason))
        elif case.steps:
            result = executor.run(case, seed)
        else:
            # Hypothesis takes a while to import, and most runs of a few cases have no search.
            from conformance.execute.search import Search

            found = Search(executor, case, seed).run()
            result, seed, broken = found.result, found.seed, found.broken
        seconds = time.monotonic() - start
        # After anything but a pass, the run may stop or give up.
        if following and result.judgement.verdict == "pass" and not self._why_not_run(following[0]):
            executor.begin(*following)
        record, excusing = build_record(executor, result, seed, seconds)
        if broken:
            record.broken = broken
            record.counterexample = msgspec.json.decode(msgspec.json.encode(result.case))
        return FinishedCase(
            record,
            executor.known.matching(case) if case.steps else [],
            excusing,
            self._giving_up.count(record),
        )

    def _why_not_run(self, case: Case) -> str:
        if entry := self.executor.known.not_run(case):
            return f"known failure, not run: {entry.reason}"
        return self._giving_up.reason(case.op)
