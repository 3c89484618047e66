"""Whether ranks can be used again after a case, so that one case's failure never changes the next verdict."""

from dataclasses import replace
from typing import Literal

from conformance.execute.driver import Driver
from conformance.generate.calls import plan_of
from conformance.generate.signatures import signature
from conformance.judge.verdict import Judgement, Problem, judge
from conformance.known.failures import KnownFailures
from conformance.protocol.messages import Outcome
from conformance.spec.axes import Call
from conformance.spec.case import Case, FreeGroup, MakeGroup

_CHECKS = (Call("allreduce"), Call("allgather"), Call("broadcast"), Call("alltoall", "single"))


def _may_have_left_a_message(case: Case, errors: list[Outcome]) -> bool:
    """A send that went through while its receive was refused would be the next case's message."""
    if not any(call.collective.point_to_point for call in case.calls):
        return False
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
        isinstance(s, FreeGroup) or (isinstance(s, MakeGroup) and s.members_only) for s in case.steps
    )
    if case.disruptive or not driver.intact or (marked and not driver.pool.target.capabilities.slow_start):
        return "spoiled"
    errors = [(p, o) for p in driver.trace.phases for a in p.answers.values() for o in a.outcomes if o.error]
    if any(phase.what != "run" or outcome.disconnection for phase, outcome in errors):
        return "spoiled"
    if not judgement.problems and all(outcome.absent for _, outcome in errors):
        return "sound"
    if judgement.problems and not known.excuses(case, judgement):
        return "spoiled"
    return "spoiled" if errors and _may_have_left_a_message(case, [o for _, o in errors]) else "doubtful"


def passes_health_check(driver: Driver, judgement: Judgement) -> bool:
    """Make one more call on the group. It is a declared one, so that the check itself cannot be refused."""
    case, capabilities = driver.case, driver.pool.target.capabilities
    for call in _CHECKS:
        check = Case("health", call.op, case.world_size, (call,), case.device)
        if capabilities.declares(signature(check, call)):
            deadlines = replace(driver.deadlines, silence=driver.deadlines.silence / 6)
            again = Driver(driver.pool, check, driver.seed, deadlines)
            health = judge(again.run(), capabilities)
            all_refused = sum(answer.raised for answer in driver.trace.answers) == case.world_size
            if all_refused and health.problems and not judgement.problems:
                text = f"the next {call.op} on the group went wrong: {health.problems[0].text}"
                judgement.advisories.append(Problem("pass", "refusal.group_works", 0, 0, text))
            return health.verdict == "pass" and again.intact
    return False
