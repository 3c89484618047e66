"""Shrinking a failing program to the few steps that matter."""

import time
from collections import deque

from msgspec.structs import replace

from conformance.execute.executor import Executor
from conformance.execute.warm_ranks import Result
from conformance.generate.buffers import without
from conformance.generate.ids import call_words
from conformance.judge.at_risk import step_index
from conformance.judge.judgement import Problem, seen_in
from conformance.spec.axes import Call
from conformance.spec.case import NO_OP, Case, Pause
from reports.text import listing

#: A program is shrunk for this many seconds at most; and only so many programs are, by each worker.
SECONDS = 15
PROGRAMS = 3


def worth_shrinking(result: Result, problem: Problem) -> bool:
    """A hang costs a deadline for each candidate, and a fault case is short and has no steps to spare."""
    case = result.case
    return len(case.calls) > 1 and not (case.disruptive or problem.elsewhere or problem.verdict == "hang")


def shrink(executor: Executor, result: Result, problem: Problem, seed: int) -> Case | None:
    """A case with the same problem and as few calls as were found to be needed; None if it does not repeat.

    Each candidate runs on fresh ranks, so that what is left needs nothing that an earlier one did.
    """
    deadline = time.monotonic() + SECONDS * executor.options.timeout_scale
    culprit = step_index(result.case, problem.step)
    said = {each.text for each in result.judgement.problems}

    def still_fails(candidate: Case) -> bool:
        executor.ranks.replace()
        again = executor.ranks.attempt(candidate, seed, short_deadline=True)
        found = executor.known.unexcused(candidate, again.judgement)
        same = [
            each for each in found if each[:2] == problem[:2] and step_index(candidate, each.step) == culprit
        ]
        # Under the short deadline a hang proves nothing. Other wrong data, or a crash, is evidence of its own.
        others = (each for each in found if each.verdict in ("fail", "crash") and each.text not in said)
        result.judgement.add(seen_in(candidate, "a rerun while shrinking", [] if same else others))
        said.update(each.text for each in found)
        return bool(same)

    case = result.case
    if not still_fails(case):
        return None
    removable = [
        i
        for i, step in enumerate(case.steps)
        if isinstance(step, Call | Pause) and step != NO_OP and i != culprit
    ]
    # First all that comes later, which is seldom needed. Then halves, quarters and so on of the rest.
    pending = deque([[i for i in removable if i > culprit], [i for i in removable if i < culprit]])
    while pending and time.monotonic() < deadline:
        if not (part := [index for index in pending.popleft() if case.steps[index] != NO_OP]):
            continue
        candidate = replace(case, steps=without(case, part))
        if candidate.steps[culprit] != NO_OP and still_fails(candidate):
            case = candidate
        elif len(part) > 1:
            pending += part[: len(part) // 2], part[len(part) // 2 :]
    last = max(index for index, step in enumerate(case.steps) if step != NO_OP)
    return replace(case, steps=case.steps[: last + 1])


def what_it_needs(case: Case, problem: Problem) -> str:
    culprit = step_index(case, problem.step)
    others = [
        (index, step) for index, step in enumerate(case.steps) if isinstance(step, Call) and index != culprit
    ]
    if not others:
        return f"step {culprit} fails without any other call"
    named = [
        f"{'earlier' if index < culprit else 'later'} step {index} ({call_words(step)})"
        for index, step in others
    ]
    return f"step {culprit} fails only with the {listing(named, limit=4)}"
