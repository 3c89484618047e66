"""A case's axes as text: what known failures and capabilities match, and what reports pivot on."""

from functools import lru_cache
from math import prod

from conformance.generate.calls import bytes_of, form_of, plan_of, shape_of
from conformance.spec.axes import CALL_AXES, WORLD, Call
from conformance.spec.case import Case, FreeGroup, MakeGroup, Step, Train, Workload


def _scope(case: Case, group: int) -> str:
    if group == WORLD:
        return "world"
    live = {WORLD: set(range(case.world_size))}
    for step in case.steps:
        if isinstance(step, FreeGroup):
            live.pop(step.group, None)
        elif isinstance(step, MakeGroup):
            if step.group == group and (step.members_only or step.how != "new"):
                return "members_only" if step.how == "new" else step.how
            if step.group == group:
                break
            live[step.group] = set(step.ranks)
    return "duplicate" if set(case.ranks(group)) in live.values() else "sub"


def signature(case: Case, step: Step) -> dict[str, str]:
    """The axes of one step. One that does not apply to it is absent."""
    axes = _of_step(case, step)
    return axes and axes | {"world_size": str(case.world_size)}


def _of_step(case: Case, step: Step) -> dict[str, str]:
    if isinstance(step, MakeGroup | FreeGroup):
        return {"scope": _scope(case, step.group)}
    if isinstance(step, Train):
        return {"op": "data_parallel", "dtype": step.dtype, "scope": _scope(case, step.group)}
    if isinstance(step, Workload):
        return {"op": "workload", "workload": step.kind, "variant": step.variant, "mesh": step.mesh}
    if not isinstance(step, Call):
        return {}
    return _of_call(step, len(case.ranks(step.group)), _scope(case, step.group))


@lru_cache(maxsize=256)
def _of_call(call: Call, size: int, scope: str) -> dict[str, str]:
    # A layout that a search drew, such as `free.10.21.3`, counts as `free`.
    axes = {
        a.name: str(getattr(call, a.name)).partition(".")[0]
        for a in CALL_AXES
        if a.applies(call) and not (a.sparse and getattr(call, a.name) == a.default)
    }
    if call.has_tensors:
        shape = shape_of(call, size)
        axes["shape"] = "scalar" if not shape else "ordinary" if prod(shape) else "empty"
    if call.collective.point_to_point and size > 1:
        axes["peers"] = "distant" if _reaches_beyond_neighbours(call.form, size) else "neighbours"
    return axes | {"scope": scope}


@lru_cache(maxsize=256)
def _reaches_beyond_neighbours(form: str, size: int) -> bool:
    call = Call("sendrecv", form)
    sends = ((rank, m.peer) for rank in range(size) for m in plan_of(call, rank, size).messages if m.send)
    return any((peer - rank) % size not in (1, size - 1) for rank, peer in sends if peer is not None)


def main_step(case: Case) -> Step:
    """The step that a case is about: the first of its own collective."""
    actions = [step for step in case.steps if isinstance(step, Call | Train | Workload)]
    own = (step for step in actions if not isinstance(step, Call) or step.op == case.op)
    return next(own, (actions or case.steps)[0])


def axes_of(case: Case, step: Step | None) -> dict[str, str]:
    """The axes of one step of a case, or of the case alone, with those of its scenario."""
    return {"op": case.op, **case.axes, **(_of_step(case, step) if step else {})}


def largest_buffer(case: Case) -> int:
    return max((bytes_of(call, len(case.ranks(call.group))) for call in set(case.calls)), default=0)


def promises_of(call: Call) -> set[str]:
    """What a library must promise before this call is tried on it."""
    return {*form_of(call).promises, *["async"] * (call.mode == "async"), *["graphs"] * bool(call.graph)}
