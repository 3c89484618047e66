"""Which clauses a case put to the test. A clause is credited only where the case could have broken it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from conformance.adapter.capabilities import Capabilities
from conformance.generate.calls import (
    bytes_of,
    determinism_clause,
    form_of,
    has_gradient,
    has_strided_buffer,
    works_in_place,
)
from conformance.judge.at_risk import clauses_at_risk
from conformance.judge.judgement import Judgement
from conformance.protocol.messages import Outcome
from conformance.protocol.trace import Phase, Trace
from conformance.spec.apis import APIS
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import Case, Query, Step, Train, Wait, Workload
from conformance.spec.dtypes import DTYPES

_WAITS = {
    "twice": "async.second_wait",
    "poll": "async.polling",
    "future": "async.future",
    "callback": "async.future",
}


def checked_clauses(trace: Trace, judgement: Judgement, capabilities: Capabilities) -> set[str]:
    clauses = {"liveness.first_try", *({"refusal.group_works"} if trace.health_checked else ())}
    for phase in trace.phases:
        by_step: dict[int, list[Outcome]] = defaultdict(list)
        for answer in phase.answers.values():
            for outcome in answer.outcomes:
                by_step[outcome.step].append(outcome)
        for index, outcomes in by_step.items():
            if all(outcome.absent for outcome in outcomes):
                continue
            at_risk = clauses_at_risk(trace.case, phase, index, capabilities)
            clauses.update(filter(None, (at_risk.raised, at_risk.hung, at_risk.died)))
            returned = [outcome for outcome in outcomes if not outcome.error]
            if phase.what != "run":
                clauses.update(_of_command(phase, returned))
            elif judgement.refusal and index == judgement.refused_step:
                clauses |= {
                    "refusal.untouched",
                    "refusal.clean",
                    *(["refusal.no_wrong_data"] if returned else []),
                }
            else:
                clauses.update(filter(None, [at_risk.wrong]))
                clauses.update(
                    _of_step(trace.case, phase, trace.case.steps[index], returned) if returned else ()
                )
    calls = trace.case.calls
    if not judgement.refusal and trace.case.world_size > 1:
        clauses.update(["async.independent"] if sum(call.handle > 0 for call in calls) > 1 else [])
        clauses.update(["groups.isolated"] if len({call.group for call in calls}) > 1 else [])
        clauses.update(_WAITS[s.how] for s in trace.case.steps if isinstance(s, Wait) and s.how in _WAITS)
    return clauses


def _of_command(phase: Phase, returned: list[Outcome]) -> Iterator[str]:
    if phase.what == "census" and any(phase.limits.values()):
        yield "faults.leaks"
    if phase.condition == "recovered" and any(outcome.size is not None for outcome in returned):
        yield "faults.ranks"


def _of_step(case: Case, phase: Phase, step: Step, returned: list[Outcome]) -> Iterable[str]:
    if isinstance(step, Call):
        size = len(phase.world if step.group == WORLD else case.ranks(step.group))
        allocated, polled = any(each.allocated for each in returned), any(each.polled for each in returned)
        earlier = case.steps[step.like] if step.like is not None else None
        compared = [determinism_clause(step, earlier)] if isinstance(earlier, Call) else []
        return *_of_call(step, size, allocated, polled), *compared
    if isinstance(step, Workload):
        return ["workloads.values", *["torch.workloads"] * (step.kind != "healing")]
    return (
        ["groups.identity"]
        if isinstance(step, Query)
        else ["gradients.data_parallel", "gradients.module_state"]
        if isinstance(step, Train)
        else []
    )


@lru_cache(maxsize=256)
def _of_call(call: Call, size: int, allocated: bool, polled: bool) -> tuple[str, ...]:
    collective, dtype, several = call.collective, DTYPES[call.dtype], size > 1
    data = call.has_tensors and bytes_of(call, size) > 0
    reduces = data and collective.reduces
    integers = reduces and dtype.kind in ("int", "uint")
    keeps_input = not works_in_place(call) or (several and collective.input_clause != "buffers.inputs")
    conditions = {
        "barrier.waits": several and not collective.has_data,
        "values.objects": collective.has_data and not call.has_tensors,
        "values.moved": data and not reduces,
        "values.reduced": reduces,
        "values.valid": data and dtype.kind == "bool",
        "values.identical": several and data and collective.identical,
        "values.shape": allocated,
        "values.nan_minmax": several and reduces and "nan" in call.values and call.operator in ("min", "max"),
        "values.denormals": reduces and call.values == "denormals",
        "values.integer_overflow": several and integers and call.values == "random",
        "values.integer_average": several and integers and call.operator == "avg",
        "values.half_average": several
        and reduces
        and not integers
        and (call.operator, call.values) == ("avg", "extremes"),
        "buffers.bounds": call.has_tensors,
        "buffers.released": call.has_tensors,
        collective.input_clause if call.api == "plain" else "buffers.inputs": data and keeps_input,
        "buffers.overwrite": data and not works_in_place(call) and not allocated,
        "buffers.order": data and has_strided_buffer(call, size),
        "async.result": data and call.mode == "async",
        "async.completed": polled,
        "groups.root": several and collective.rooted and not collective.point_to_point,
        "groups.outsiders": call.outsiders,
        "buffers.version": data and call.context == "saved",
        f"gradients.{APIS[call.api].gradient}": data and has_gradient(call),
        form_of(call).clause: data,
    }
    return tuple(clause for clause, applies in conditions.items() if applies and clause)
