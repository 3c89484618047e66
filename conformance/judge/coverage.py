"""Which clauses a case puts to the test, so that a report can show each clause with its results."""

from collections.abc import Iterator

from conformance.generate.calls import form_of, has_gradient, works_in_place
from conformance.judge.verdict import Judgement
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.case import (
    Case,
    CountResources,
    Fault,
    FormWorld,
    FreeGroup,
    Leave,
    Query,
    Step,
    Train,
    Wait,
)
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.dtypes import DTYPES
from conformance.spec.faults import FAULTS
from conformance.spec.layouts import is_strided

_WAITS = {
    "twice": "async.second_wait",
    "poll": "async.polling",
    "future": "async.future",
    "callback": "async.future",
}
_SCENARIOS = {
    "isolation": "faults.isolation",
    "destroyed": "groups.destroyed",
    "reconfigure": "faults.reconfigure",
}


def checked_clauses(case: Case, judgement: Judgement) -> set[str]:
    if judgement.refusal:
        return {"refusal.no_wrong_data", "refusal.untouched", "refusal.group_works", "refusal.declared"}
    clauses = {"liveness.returns", "liveness.survives", "liveness.first_try"}
    clauses.update(clause for step in set(case.steps) for clause in _of_step(step))
    if sum(isinstance(step, FormWorld) for step in case.steps) > 1:
        clauses |= {"faults.recovery", "faults.ranks"}
    if sum(call.handle > 0 for call in case.calls) > 1:
        clauses.add("async.independent")
    if len({call.group for call in case.calls}) > 1:
        clauses.add("groups.isolated")
    if scenario := _SCENARIOS.get(case.axes.get("scenario", "")):
        clauses.add(scenario)
    return clauses


def _of_step(step: Step) -> Iterator[str]:
    match step:
        case Call():
            yield from _of_call(step)
        case Wait() if step.how in _WAITS:
            yield _WAITS[step.how]
        case Fault() if FAULTS[step.kind].harmless:
            yield "faults.straggler"
        case Fault():
            yield from ("faults.no_wrong_data", "faults.timeout", "faults.survivors")
        case Query():
            yield "groups.identity"
        case Train():
            yield "gradients.data_parallel"
        case Leave():
            yield "faults.shutdown"
        case CountResources():
            yield "faults.leaks"
        case Wait() | FreeGroup():
            yield "buffers.released"


def _of_call(call: Call) -> Iterator[str]:
    collective, dtype = COLLECTIVES[call.op], DTYPES[call.dtype]
    tensors = call.has_tensors
    reduces = tensors and collective.reduces
    integers = reduces and dtype.kind in ("int", "uint")
    conditions = {
        "barrier.waits": not collective.has_data,
        "values.objects": call.api == "object",
        "values.moved": tensors and not reduces,
        "values.reduced": reduces,
        "values.valid": reduces and dtype.kind == "bool",
        "values.identical": tensors and collective.identical,
        "values.shape": tensors and call.api != "plain",
        "values.nan_minmax": reduces and call.values == "nan" and call.operator in ("min", "max"),
        "values.denormals": reduces and call.values == "denormals",
        "values.integer_overflow": integers and call.values == "random",
        "values.integer_average": integers and call.operator == "avg",
        "values.half_average": reduces
        and not integers
        and (call.operator, call.values) == ("avg", "extremes"),
        "buffers.bounds": tensors,
        collective.input_clause: tensors
        and (not works_in_place(call) or collective.input_clause != "buffers.inputs"),
        "buffers.overwrite": tensors and not works_in_place(call),
        "buffers.order": is_strided(call.layout),
        "async.result": call.mode == "async",
        "async.completed": call.mode == "async",
        "groups.root": collective.rooted,
        "groups.outsiders": call.group > 0,
        form_of(call).advisory: True,
        f"gradients.{APIS[call.api].gradient}": has_gradient(call),
        f"misuse.{call.misuse}": bool(call.misuse),
        DEVICE_TRIALS.get(call.trial, "devices"): bool(call.trial),
        form_of(call).clause: True,
    }
    return (clause for clause, applies in conditions.items() if applies and clause)
