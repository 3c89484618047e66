"""When a case is tried again on fresh ranks, and what the two tries add up to.

A retry never excuses wrong data, a crash or an error. It only says whether that depends on what the ranks ran
before. A hang or a timeout is forgiven if the machine starved the ranks and the retry goes well.
"""

from collections.abc import Sequence

from conformance.execute.warm_ranks import Result
from conformance.judge.judgement import Problem, seen_in
from conformance.known.failures import KnownFailures
from reports.text import plural


def should_retry(unexpected: Sequence[Problem], history: Sequence[str]) -> bool:
    """`history` has the ids of the cases that the same ranks ran before."""
    return bool(unexpected) and (bool(history) or all(problem.starved for problem in unexpected))


def after_retry(first: Result, second: Result, known: KnownFailures, history: Sequence[str]) -> Result:
    before, again = (known.unexcused(each.case, each.judgement) for each in (first, second))
    worst, starved = before[0], all(problem.starved for problem in before)
    if starved and second.judgement.verdict != "skipped" and not any(problem.starved for problem in again):
        text = f"the first try was starved ({worst.starved}): {worst.text}"
        second.judgement.add([worst._replace(clause="liveness.first_try", text=text, diagnosis="")])
        return second
    said = {problem.text for problem in first.judgement.problems}
    first.judgement.add(seen_in(second.case, "the retry", (p for p in again if p.text not in said)))
    if starved:
        first.notes.append(f"the machine starved the ranks ({worst.starved}); try a larger --timeout-scale")
    elif any(problem[:2] == worst[:2] for problem in again):
        first.notes.append("it repeats on fresh ranks")
    else:
        earlier = f"{plural(len(history), 'case')}, last {history[-1]}"
        first.notes.append(
            f"it did not repeat on fresh ranks. The first had run {earlier}; see replay --history"
        )
    return first
