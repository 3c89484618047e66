"""Which clause is broken if a step goes wrong. That depends on the state of the world, and on the step."""

from itertools import takewhile
from typing import NamedTuple

from conformance.adapter.capabilities import Capabilities
from conformance.generate.calls import form_of
from conformance.protocol.trace import Phase
from conformance.spec.axes import Call
from conformance.spec.case import Case, FormWorld, FreeGroup, Step, Tolerate, Wait, Workload
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.spec.workloads import WORKLOADS

CONNECTS = "liveness.connects"


class AtRisk(NamedTuple):
    """The clause that is broken if a step gives wrong data, raises, hangs or dies.

    None for `wrong` keeps the clause that the rank named. For the others it means that this is allowed.
    """

    wrong: str | None = None
    raised: str | None = "refusal.declared"
    hung: str = "liveness.returns"
    died: str | None = "liveness.survives"


def _all(clause: str, raised: bool = True) -> AtRisk:
    return AtRisk(clause, clause if raised else None, clause, clause)


_AT_RISK = {
    "healthy": AtRisk(),
    "harmless": _all("faults.straggler"),
    "recovered": _all("faults.recovery"),
    "broken": AtRisk("faults.no_wrong_data", None, "faults.timeout", "faults.survivors"),
    "unformed": _all("faults.reconfigure", raised=False),
    "misused": _all("misuse.uuid", raised=False),
    "left": _all("groups.destroyed", raised=False),
}


def step_index(case: Case, index: int) -> int:
    """For a wait, the index of the call that it waits for. A handle's number may be used again."""
    if 0 <= index < len(case.steps) and isinstance(wait := case.steps[index], Wait):
        for earlier in range(index - 1, -1, -1):
            if isinstance(call := case.steps[earlier], Call) and call.handle == wait.handle:
                return earlier
    return index


def step_at(case: Case, index: int) -> Step | None:
    """For a wait, the call that it waits for."""
    step = case.steps[step_index(case, index)] if 0 <= index < len(case.steps) else None
    return None if isinstance(step, Wait) else step


def made_as_one(case: Case, index: int) -> list[Step]:
    """A step, and the calls that are joined to it. Their error is recorded as the first one's."""
    step = step_at(case, index)
    if not isinstance(step, Call) or step.joined == "alone":
        return [step] if step else []
    later = case.steps[step_index(case, index) :]
    return list(takewhile(lambda each: isinstance(each, Call) and each.joined == step.joined, later))


def clauses_at_risk(case: Case, phase: Phase, index: int, capabilities: Capabilities) -> AtRisk:
    step = step_at(case, index)
    at_risk = _AT_RISK[phase.condition]
    if phase.what in ("start", "connect") and phase.condition == "healthy":
        return _all(CONNECTS)
    # Only a case with a world of its own tolerates anything, which spares a long program this search.
    earlier = case.steps[: max(index, 0)] if isinstance(case.steps[0], FormWorld) else ()
    if tolerated := next((each for each in earlier if isinstance(each, Tolerate)), None):
        clause = tolerated.clause
        return _all(clause) if tolerated.entirely else _all(clause, raised=False)._replace(wrong=None)
    if phase.what == "abort":
        return _all("faults.abort")
    if phase.what == "disconnect" and phase.condition == "broken":
        at_risk = at_risk._replace(hung="faults.shutdown")
    if capabilities.fault_model == "ends_job" and phase.condition == "broken":
        return at_risk._replace(died=None)
    if not isinstance(step, Call) or phase.what != "run":
        return at_risk
    if step.misuse:
        return _all(f"misuse.{step.misuse}", raised=False)
    if step.use == "spoiled":
        return at_risk._replace(wrong="buffers.snapshot")
    if step.graph:
        return at_risk._replace(wrong="devices.graphs")
    if step.trial == "misplaced":
        return _all(DEVICE_TRIALS[step.trial], raised=False)
    if step.trial:
        return at_risk._replace(wrong=DEVICE_TRIALS[step.trial])
    if advisory := form_of(step).advisory:
        return _all(advisory)._replace(wrong=None)
    if step.group and FreeGroup(step.group) in case.steps[:index]:
        return _AT_RISK["left"]
    spared = phase.fault and not set(phase.fault.victims) & set(case.ranks(step.group))
    if step.group and spared and "isolated_groups" in capabilities.promises:
        return _all("faults.isolation")._replace(died="faults.survivors")
    return at_risk


def name_of(step: Step | None) -> str:
    if isinstance(step, Workload):
        return WORKLOADS[step.kind].title
    return step.op if isinstance(step, Call) else type(step).__name__
