"""When a case is tried again on fresh ranks, and what the two tries add up to."""

from conformance.execute.warm_ranks import Result
from conformance.judge.verdict import Judgement


def retry_clause(first: Judgement, fault_case: bool, after_failure: bool, excused: bool) -> str | None:
    """If the case is to be tried again: the advisory that it gets should the retry end differently."""
    if not first.problems:
        return None
    if first.verdict == "hang" or (fault_case and first.problems[0].timing):
        return "liveness.first_try"
    return "refusal.group_works" if after_failure and not excused else None


def after_retry(first: Result, second: Result, clause: str) -> Result:
    if second.judgement.verdict == "skipped":
        return first
    if second.judgement.verdict != first.judgement.verdict:
        worst = first.judgement.problems[0]
        text = f"the first try ended in {worst.verdict}, the retry on fresh ranks did not: {worst.text}"
        second.judgement.advisories.append(worst._replace(verdict="pass", clause=clause, text=text))
    return second
