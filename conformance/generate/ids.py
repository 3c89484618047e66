"""Cases of a single call, and their ids.

An id is `COLLECTIVE/WORDS/DEVICE/wSIZE`. The words spell the operator, the dtype, and every other axis that
is not at its default, always in the same order; the case is built from the id alone.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

from conformance.errors import UsageError
from conformance.generate.calls import flaw
from conformance.spec.case import WORLD, Call, Case, Form, MakeGroup
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import RETURNING_APIS
from conformance.spec.dtypes import DTYPES, OBJECTS, OPERATORS, VALUES
from conformance.spec.groups import GROUP_SHAPES
from conformance.spec.layouts import is_layout
from conformance.spec.sizes import is_size

#: The fields of `Call`, with `group` as the name of a shape; and `world`, the world size.
Point = Mapping[str, Any]

_FORMS = {form for collective in COLLECTIVES.values() for form in collective.forms}

#: In the order of spelling: each axis, the prefix of its word, and the values that it takes.
_WORDS: tuple[tuple[str, str, Callable[[str], object]], ...] = (
    ("form", "", _FORMS.__contains__),
    ("api", "", (*RETURNING_APIS, "object").__contains__),
    ("operator", "", OPERATORS.__contains__),
    ("dtype", "", DTYPES.__contains__),
    ("size", "", is_size),
    ("layout", "", is_layout),
    ("side", "", ("inputs", "outputs").__contains__),
    ("on", "on_", ("first", "last").__contains__),
    ("upstream", "upstream_", is_layout),
    ("values", "", (*VALUES, *OBJECTS).__contains__),
    ("root", "root", re.compile(r"[0-9]+").fullmatch),
    ("mode", "", "async".__eq__),
    ("addressing", "", ("local", "implicit").__contains__),
    ("group", "group_", GROUP_SHAPES.__contains__),
    ("outsiders", "", "outsiders".__eq__),
)
DEFAULTS: dict[str, Any] = {axis: getattr(Call(""), axis) for axis, _, _ in _WORDS} | {"group": "world"}


def spell(op: str, point: Point, device: str) -> str:
    collective = COLLECTIVES[op]
    always = {"operator": collective.reduces, "dtype": collective.has_data and point.get("api") != "object"}
    words = []
    for axis, prefix, _ in _WORDS:
        value = point.get(axis, DEFAULTS[axis])
        if value != DEFAULTS[axis] or always.get(axis):
            words.append(axis if value is True else f"{prefix}{value}")
    return f"{op}/{'-'.join(words) or 'plain'}/{device}/w{point['world']}"


def _read(words: str) -> dict[str, Any]:
    point: dict[str, Any] = {}
    for word in words.split("-"):
        for axis, prefix, takes in _WORDS:
            value = word[len(prefix) :]
            if word.startswith(prefix) and takes(value):
                point[axis] = int(value) if axis == "root" else True if axis == "outsiders" else value
                break
        else:
            raise UsageError(f"{word!r} is not the value of any axis")
    return point


def _parts(op: str, point: Point) -> tuple[tuple[MakeGroup, ...], Call]:
    shape = GROUP_SHAPES.get(point.get("group", "world"))
    groups = shape.groups(point["world"]) if shape else ()
    fields = {axis: value for axis, value in point.items() if axis not in ("group", "world")}
    return groups, Call(op, group=groups[-1].group if groups else WORLD, **fields)


def point_flaw(op: str, point: Point) -> str | None:
    """Why there is no such case, or None."""
    shape = GROUP_SHAPES.get(point.get("group", "world"))
    if shape and point["world"] < shape.min_world:
        return f"this group needs a world of {shape.min_world}"
    groups, call = _parts(op, point)
    size = len(groups[-1].ranks) if groups else point["world"]
    if call.outsiders and (size == point["world"] or groups[-1].members_only or call.api != "plain"):
        return "no non-member has this call to make"
    if call.addressing == "implicit" and groups:
        return "only the world can be left implicit"
    return flaw(call, size)


def case_at(op: str, point: Point, device: str) -> Case:
    groups, call = _parts(op, point)
    axes = {"group": point["group"]} if groups else {}
    # A send to self may well hang, so it gets a world of its own with a short timeout.
    own_world = (Form(tuple(range(point["world"]))),) if call.form == "self" else ()
    return Case(spell(op, point, device), op, point["world"], (*own_world, *groups, call), device, axes)


def build(op: str, words: str, device: str, world: int) -> Case:
    point = {**_read(words), "world": world}
    if reason := point_flaw(op, point):
        raise UsageError(reason)
    return case_at(op, point, device)
