"""One case, all the way: run it or search, hold it against the known failures, and make its record."""

import time
from collections import Counter

import msgspec

from conformance.execute.executor import Result, Runner
from conformance.judge.verdict import Judgement
from conformance.record.case_record import build_record
from conformance.spec.case import Case
from reports.records import CaseRecord

#: Each hang costs two deadlines, and each crash a restart. A worker gives up on a backend that has passed
#: nothing after the first number of them, and on one collective after the second.
PATIENCE = {"hang": (2, 4), "crash": (10, 200)}


class Examined(msgspec.Struct, omit_defaults=True):
    record: CaseRecord
    #: The known failures that match the case, and those that excused it, by their place in the backend's list.
    matched: list[int] = []
    excusing: list[int] = []
    #: Set the first time that this worker gives up on something.
    gave_up: str = ""


class Examiner:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.passed = False
        self.troubles: Counter[tuple[str, str]] = Counter()
        #: Why it has given up on a collective; on all of them, under the empty name.
        self.given_up: dict[str, str] = {}

    def examine(self, case: Case, seed: int, following: tuple[Case, int] | None = None) -> Examined:
        """`following` is the case and seed that will be examined next."""
        runner, start = self.runner, time.monotonic()
        broken = None
        if reason := self._barred(case):
            result = Result(case, Judgement(skipped=reason))
        elif case.steps:
            result = runner.run(case, seed)
        else:
            # Hypothesis takes a while to import, and most runs of a few cases have no search.
            from conformance.execute.search import Search

            found = Search(runner, case, seed).run()
            result, seed, broken = found.result, found.seed, found.broken
        seconds = time.monotonic() - start
        # After anything but a pass, the run may stop or give up.
        if following and result.judgement.verdict == "pass" and not self._barred(following[0]):
            runner.begin(*following)
        record, excusing = build_record(runner, result, seed, seconds)
        if broken:
            record.broken = broken
            record.counterexample = msgspec.json.decode(msgspec.json.encode(result.case))
        return Examined(
            record, runner.known.matching(case) if case.steps else [], excusing, self._tire(record)
        )

    def _barred(self, case: Case) -> str:
        if entry := self.runner.known.not_run(case):
            return f"known failure, not run: {entry.reason}"
        return self.given_up.get("") or self.given_up.get(case.op, "")

    def _tire(self, record: CaseRecord) -> str:
        self.passed |= record.verdict == "pass" and record.world_size > 1
        if record.verdict not in PATIENCE or record.known:
            return ""
        overall, each = PATIENCE[record.verdict]
        for op, limit in (("", overall), (record.op, each)):
            self.troubles[op, record.verdict] += 1
            if self.troubles[op, record.verdict] >= limit and (op or not self.passed):
                what = op or f"{record.backend}, which has passed nothing on several ranks,"
                self.given_up[op] = f"gave up on {what} after {limit} cases ended in {record.verdict}"
                return self.given_up[op]
        return ""
