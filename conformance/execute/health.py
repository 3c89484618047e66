"""Whether ranks can be used again after a case, so that one case's failure never changes the next verdict."""

from dataclasses import replace
from typing import Literal

from conformance.execute.driver import Driver
from conformance.generate.calls import plan_of
from conformance.generate.ids import case_of
from conformance.generate.signatures import signature
from conformance.judge.judgement import Judgement, Problem, seen_in
from conformance.known.failures import KnownFailures
from conformance.protocol.messages import Outcome
from conformance.spec.axes import Call
from conformance.spec.case import Case, FreeGroup, MakeGroup

_CHECKS = (Call("allreduce"), Call("allgather"), Call("broadcast"), Call("alltoall", "single"))


def _out_of_step(driver: Driver, errors: list[Outcome]) -> bool:
    """Whether some ranks made a call that others refused. What they sent would be taken for the next call's."""
    case, steps = driver.case, {outcome.step for outcome in errors}
    if not any(call.collective.point_to_point for call in case.calls):
        made = (o for answer in driver.trace.answers for o in answer.outcomes if o.start and not o.error)
        # A rank that raised only in its wait had made the call too.
        return any(outcome.step in steps for outcome in made) or len({each.midway for each in errors}) > 1
    call, size = case.calls[0], case.world_size
    if len(case.steps) > 1 or any(outcome.midway for outcome in errors):
        return True
    return len(errors) < sum(bool(plan_of(call, rank, size).messages) for rank in range(size))


def state_of_ranks(
    driver: Driver, judgement: Judgement, known: KnownFailures
) -> Literal["sound", "doubtful", "spoiled"]:
    """Doubtful ranks have been through a refusal or a known failure, and need a health check."""
    case = driver.case
    # Libraries name a members-only group by its ranks, so a second one could meet the first one's remains.
    marked = any(
        isinstance(s, FreeGroup) or (isinstance(s, MakeGroup) and (s.members_only or s.how != "new"))
        for s in case.steps
    )
    if case.disruptive or not driver.intact or (marked and not driver.pool.target.capabilities.slow_start):
        return "spoiled"
    errors = [(p, o) for p in driver.trace.phases for a in p.answers.values() for o in a.outcomes if o.error]
    if any(phase.what != "run" or outcome.disconnection for phase, outcome in errors):
        return "spoiled"
    if errors and case.workloads:
        # Nothing tells how far each rank has got.
        return "spoiled"
    if not judgement.problems and all(outcome.absent and not outcome.optional for _, outcome in errors):
        return "sound"
    if judgement.problems and not known.excuses(case, judgement):
        return "spoiled"
    return "spoiled" if errors and _out_of_step(driver, [o for _, o in errors]) else "doubtful"


def health_check(driver: Driver) -> Driver | None:
    """One more call on the group. It is a declared one, so that the check itself cannot be refused."""
    case, capabilities = driver.case, driver.pool.target.capabilities
    call = next((call for call in _CHECKS if capabilities.declares(signature(case, call))), None)
    deadlines = replace(driver.deadlines, silence=driver.deadlines.silence / 6)
    if not call:
        return None
    return Driver(driver.pool, case_of(call, case.world_size, case.device), driver.seed, deadlines)


def after_health_check(check: Case, health: Judgement) -> list[Problem]:
    """What the check adds to the case before it: wrong data and crashes as they are, the rest as an advisory."""
    grave = [problem for problem in health.problems if problem.verdict in ("fail", "crash")]
    if grave or not health.problems:
        return seen_in(check, f"the health check after it, {check.id}", grave + health.advisories)
    first = health.problems[0]
    text = f"the next {check.op} on the group went wrong: {first.text}"
    return [] if first.starved else [first._replace(clause="refusal.group_works", text=text, elsewhere=check)]
