"""What follows from a call's axes: its shape, each rank's plan, and whether it makes sense at all."""

from functools import lru_cache
from itertools import compress
from math import prod
from operator import attrgetter, ne

from msgspec.structs import replace

from conformance.spec.apis import APIS, RETURNING_APIS
from conformance.spec.axes import CALL_AXES, Call
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import Form, Plan, Shape, Site
from conformance.spec.contexts import CONTEXTS
from conformance.spec.dtypes import BITWISE, DTYPES, OBJECTS, can_reduce, has_values
from conformance.spec.layouts import CONJUGATE, LAYOUTS, NEGATED, is_strided, place
from conformance.spec.sizes import block_shape

_AXIS_VALUES = attrgetter(*(axis.name for axis in CALL_AXES))
_DEFAULTS = tuple(axis.default for axis in CALL_AXES)


def form_of(call: Call) -> Form:
    return COLLECTIVES[call.op].forms[call.form]


def operator_of(call: Call) -> str:
    return call.operator if COLLECTIVES[call.op].reduces else ""


def method_of(call: Call) -> str:
    return form_of(call).method + ("" if call.api == "plain" else f"_{call.api}")


def has_gradient(call: Call) -> bool:
    return bool(APIS[call.api].gradient)


def works_in_place(call: Call) -> bool:
    return COLLECTIVES[call.op].in_place and call.api not in RETURNING_APIS


def _blocks(call: Call, size: int) -> int:
    return (size if COLLECTIVES[call.op].per_rank else 1) * form_of(call).tensors


@lru_cache(maxsize=256)
def shape_of(call: Call, size: int) -> Shape:
    layout = LAYOUTS.get(call.layout if is_strided(call.layout) else call.upstream)
    return block_shape(
        call.size, DTYPES[call.dtype].itemsize, _blocks(call, size), layout.dims if layout else 1
    )


@lru_cache(maxsize=256)
def bytes_of(call: Call, size: int) -> int:
    """A rank's largest buffer or list of buffers."""
    if not COLLECTIVES[call.op].has_data:
        return 0
    return prod(shape_of(call, size)) * _blocks(call, size) * DTYPES[call.dtype].itemsize


@lru_cache(maxsize=256)
def plan_of(call: Call, rank: int, size: int) -> Plan:
    plan = form_of(call).plan(Site(rank, size, call.root, shape_of(call, size)))
    if call.views == "own" and plan.inputs and plan.outputs:
        return plan._replace(aliasing="entry")
    return plan._replace(aliasing="none") if call.api in RETURNING_APIS else plan


def layout_of(call: Call, side: str, rank: int, size: int) -> str:
    """The layout of one rank's `inputs` or `outputs`."""
    here = call.on == "all" or rank == (0 if call.on == "first" else size - 1)
    allocated_by_library = side == "outputs" and call.api in RETURNING_APIS
    return call.layout if here and call.side in ("both", side) and not allocated_by_library else "contiguous"


def has_strided_buffer(call: Call, size: int) -> bool:
    """Strides that a search has drawn may turn out to be the contiguous ones."""
    if call.layout in LAYOUTS:
        return is_strided(call.layout)
    plans = [plan_of(call, rank, size) for rank in range(size)]
    shapes = {buffer.shape for plan in plans for buffer in (*plan.inputs, *plan.outputs)}
    return any(place(call.layout, shape).strides != place("contiguous", shape).strides for shape in shapes)


def as_made_by(call: Call, rank: int, size: int) -> Call:
    """The call that one member really makes: in a misuse, the last one's differs."""
    if not call.misuse or rank != size - 1:
        return call
    return {
        "size": replace(call, size=f"n{2 * prod(shape_of(call, size))}"),
        "dtype": replace(call, dtype="int32"),
        "operator": replace(call, operator="max"),
        "root": replace(call, root=(call.root + 1) % size),
    }[call.misuse]


def why_invalid(call: Call, size: int) -> str | None:
    """Why this call makes no sense on a group of `size`, or None if it does."""
    collective = COLLECTIVES[call.op]
    form = collective.forms.get(call.form)
    if form is None:
        return f"{call.op} has no form {call.form}"
    if not (form.plain if call.api == "plain" else call.api in form.apis):
        return f"this form of {call.op} has no {call.api} API"
    if size < form.min_size:
        return f"it needs {form.min_size} ranks"
    for axis in compress(CALL_AXES, map(ne, _AXIS_VALUES(call), _DEFAULTS)):
        if not axis.applies(call):
            return f"this call has no {axis.name}"
    if call.root >= size:
        return f"there is no root {call.root}"
    if call.operator in collective.without_operators:
        return f"{call.op} has no {call.operator}"
    if call.addressing == "local" and not collective.rooted:
        return f"{call.op} names no rank"
    if call.addressing != "global" and call.api in RETURNING_APIS:
        return "this API has one way to name ranks"
    if call.mode == "async" and not (APIS[call.api].has_async and form.has_async):
        return "this API is always blocking"
    if not call.has_tensors:
        return _invalid_objects(call) if collective.has_data else None
    return _invalid_values(call) or _invalid_layout(call, form, size) or _invalid_handling(call, form)


def _invalid_objects(call: Call) -> str | None:
    if call.values not in OBJECTS:
        return f"name a kind of object: {', '.join(OBJECTS)}"
    reducible = {"sum": ("integer", "real"), "max": ("integer", "real"), "product": ("flag",)}
    if COLLECTIVES[call.op].reduces and call.values not in reducible.get(call.operator, ()):
        return "such objects are not reduced with this operator"
    return None


def _invalid_values(call: Call) -> str | None:
    dtype, operator = DTYPES[call.dtype], operator_of(call)
    if operator and not can_reduce(dtype, operator):
        return f"{operator} has no meaning on {dtype.name}"
    if call.values in OBJECTS or not has_values(dtype, operator, call.values):
        return f"there are no {call.values} values of this dtype and operator"
    if has_gradient(call):
        if dtype.kind != "float" or dtype.itemsize < 2 or operator in BITWISE:
            return "it is not differentiable"
        if dtype.part and operator == "product":
            return "the gradient of a complex product is not specified"
        if call.values != "exact" and (call.values != "zeros" or operator in ("min", "max")):
            return "the gradient is not defined at such values"
    return None


def _invalid_layout(call: Call, form: Form, size: int) -> str | None:
    shape = shape_of(call, size)
    if form.needs_rows and not shape:
        return "this form takes no scalar"
    if form.dim and (len(shape) != 2 or not prod(shape)):
        return "this form needs blocks of two dimensions"
    if form.aliased and (is_strided(call.layout) or call.side != "both"):
        return "a buffer that is part of another must be contiguous"
    if call.side != "both" and (works_in_place(call) or call.api in RETURNING_APIS):
        return "the caller has only one side of buffers"
    if call.on != "all" and size == 1:
        return "there is only one rank"
    if call.layout == "expanded" and call.side != "inputs" and call.api not in RETURNING_APIS:
        return "only inputs that are never written can be expanded"
    for name in (call.layout, call.upstream):
        if name == CONJUGATE and not DTYPES[call.dtype].part:
            return "only a complex tensor has a conjugate"
        if name == NEGATED and (
            DTYPES[call.dtype].kind != "float" or DTYPES[call.dtype].part or DTYPES[call.dtype].itemsize < 2
        ):
            return "only a real floating-point tensor is negated lazily"
        if name in LAYOUTS and LAYOUTS[name].permutes and sum(length > 1 for length in shape) < 2:
            return f"a {name} tensor of this size is contiguous"
    return None


def _invalid_handling(call: Call, form: Form) -> str | None:
    if call.views != "separate":
        if call.api != "plain" or form.aliased or is_strided(call.layout):
            return "only the contiguous tensors of a plain call are views of one buffer"
        if call.views == "own" and not form.listed:
            return "this form has no list in which a rank has an entry"
    context = CONTEXTS[call.context]
    if call.context != "default" and (form.aliased or call.views == "own"):
        return "a tensor that is part of another has no context of its own"
    if context.call != context.wait and call.mode != "async":
        return "only an async call has a wait of its own"
    if context.tensors in ("leaf", "nonleaf", "saved") and DTYPES[call.dtype].kind != "float":
        return "only floats can require grad"
    if context.tensors == "temporary" and works_in_place(call):
        return "an input that is also the output cannot be dropped"
    if context.tensors == "saved" and call.api != "plain":
        return "this API overwrites nothing"
    if call.use != "waited" and (call.mode == "async" or call.collective.point_to_point):
        return "the result is used by a call that would otherwise block"
    return "a pickle has no gradient" if call.use in ("pickled", "spoiled") and has_gradient(call) else None


def determinism_clause(call: Call, earlier: Call) -> str:
    """What a call breaks if it has the input values of an earlier one, and another result."""
    return "values.repeatable" if call.size == earlier.size else "values.size_invariant"
