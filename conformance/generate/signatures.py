"""A case's axes as text: what known failures and capabilities match, and what reports pivot on."""

from functools import lru_cache
from math import prod

from conformance.generate.calls import bytes_of, form_of, has_gradient, shape_of
from conformance.spec.case import WORLD, Call, Case, FreeGroup, MakeGroup, Step, Train
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import RETURNING_APIS
from conformance.spec.dtypes import DTYPES, OBJECTS, OPERATORS, VALUES
from conformance.spec.layouts import LAYOUTS

#: Every name that `axes_of` can return; the scenarios' own come after the calls'.
AXES = (
    *("op", "form", "api", "operator", "dtype", "size", "shape", "layout", "side", "on", "upstream"),
    *("values", "root", "mode", "addressing", "scope", "misuse", "trial"),
    *("group", "scenario", "wait", "count", "sizes", "threads", "depth", "changing"),
    *("fault", "moment", "victim", "recovery", "style"),
)

#: The values of those axes that have a fixed set of them, so that a typo in a user's file is caught.
CHOICES: dict[str, tuple[str, ...]] = {
    "op": (*COLLECTIVES, "data_parallel"),
    "form": tuple(dict.fromkeys(form for collective in COLLECTIVES.values() for form in collective.forms)),
    "api": ("plain", "object", *RETURNING_APIS),
    "dtype": tuple(DTYPES),
    "operator": OPERATORS,
    "layout": (*LAYOUTS, "free"),
    "shape": ("ordinary", "scalar", "empty"),
    "mode": ("blocking", "async"),
    "scope": ("world", "sub", "duplicate", "members_only"),
    "upstream": tuple(LAYOUTS),
    "values": (*VALUES, *OBJECTS),
}


def _scope(case: Case, group: int) -> str:
    if group == WORLD:
        return "world"
    live = {WORLD: set(range(case.world_size))}
    for step in case.steps:
        if isinstance(step, FreeGroup):
            live.pop(step.group, None)
        elif isinstance(step, MakeGroup):
            if step.group == group and step.members_only:
                return "members_only"
            if step.group == group:
                break
            live[step.group] = set(step.ranks)
    return "duplicate" if set(case.ranks(group)) in live.values() else "sub"


def _layout(name: str) -> str:
    return name.partition(".")[0]


def signature(case: Case, step: Step) -> dict[str, str]:
    """The axes of one step. One that does not apply to it is absent."""
    if isinstance(step, MakeGroup | FreeGroup):
        return {"scope": _scope(case, step.group)}
    if isinstance(step, Train):
        return {"op": "data_parallel", "dtype": step.dtype, "scope": _scope(case, step.group)}
    if not isinstance(step, Call):
        return {}
    return dict(_of_call(step, len(case.ranks(step.group)), _scope(case, step.group)))


@lru_cache(maxsize=256)
def _of_call(step: Call, size: int, scope: str) -> dict[str, str]:
    collective = COLLECTIVES[step.op]
    axes = {"op": step.op, "form": step.form, "api": step.api, "mode": step.mode}
    axes |= {"addressing": step.addressing, "scope": scope}
    if collective.reduces:
        axes["operator"] = step.operator
    if collective.rooted:
        axes["root"] = str(step.root)
    if collective.has_data:
        axes["values"] = step.values
    if collective.has_data and step.api != "object":
        shape = shape_of(step, size)
        axes |= {"dtype": step.dtype, "size": step.size, "layout": _layout(step.layout)}
        axes["shape"] = "scalar" if not shape else "ordinary" if prod(shape) else "empty"
        if step.layout != "contiguous":
            axes |= {"side": step.side, "on": step.on}
    if has_gradient(step):
        axes["upstream"] = _layout(step.upstream)
    if step.misuse:
        axes["misuse"] = step.misuse
    return axes


def main_step(case: Case) -> Step:
    """The step that a case is about: the first of its own collective."""
    actions = [step for step in case.steps if isinstance(step, Call | Train)]
    own = (step for step in actions if isinstance(step, Train) or step.op == case.op)
    return next(own, (actions or case.steps)[0])


def axes_of(case: Case, step: Step | None) -> dict[str, str]:
    """The axes of one step of a case, or of the case alone, with those of its scenario."""
    return {"op": case.op, **case.axes, **(signature(case, step) if step else {})}


def largest_buffer(case: Case) -> int:
    return max((bytes_of(call, len(case.ranks(call.group))) for call in set(case.calls)), default=0)


def promises_of(call: Call) -> set[str]:
    """What a library must promise before this call is tried on it."""
    return {*form_of(call).promises, *(("async",) if call.mode == "async" else ())}
