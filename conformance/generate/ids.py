"""Cases of a single call, and their ids.

An id is `COLLECTIVE/WORDS/DEVICE/wSIZE`. The words spell the operator, the dtype, and every other axis that
is not at its default, always in the same order; the case is built from the id alone.
"""

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from typing import Any

from msgspec.structs import replace

from conformance.errors import UsageError
from conformance.generate.calls import form_of, why_invalid
from conformance.generate.programs import own_world
from conformance.spec.axes import AXES, CALL_AXES, WORLD, Call
from conformance.spec.case import Case, MakeGroup
from conformance.spec.groups import GROUP_SHAPES

#: The fields of `Call`, with the name of a shape as `group`; and `world`, the world size.
Point = Mapping[str, Any]


#: The axes that ids spell, by their keys in a point.
_SPELLED = {"group" if name == "subgroup" else name: a for name, a in AXES.items() if a.prefix is not None}


def _spell(call: Call, point: Point, device: str) -> str:
    words = []
    for key, axis in _SPELLED.items():
        value = point.get(key, axis.default)
        if value != axis.default or (axis.always and axis.applies(call)):
            words.append(key if value is True else f"{axis.prefix}{value}")
    return f"{call.op}/{'-'.join(words) or 'plain'}/{device}/w{point['world']}"


def _read(words: str) -> dict[str, Any]:
    point: dict[str, Any] = {}
    for word in words.split("-"):
        for key, axis in _SPELLED.items():
            if word.startswith(prefix := axis.prefix or "") and axis.takes(value := word[len(prefix) :]):
                point[key] = type(axis.default)(value)
                break
        else:
            raise UsageError(f"{word!r} is not the value of any axis")
    return point


def _parts(op: str, point: Point) -> tuple[tuple[MakeGroup, ...], Call]:
    fields = dict(point)
    world, shape = fields.pop("world"), GROUP_SHAPES.get(fields.get("group", "world"))
    groups = shape.groups(world) if shape else ()
    fields["group"] = groups[-1].group if groups else WORLD
    return groups, Call(op, **fields)


def why_no_case(op: str, point: Point) -> str | None:
    """Why there is no such case, or None."""
    shape = GROUP_SHAPES.get(point.get("group", "world"))
    if not shape and point.get("group", "world") != "world":
        return f"the shapes of groups are {', '.join(GROUP_SHAPES)}"
    if shape and point["world"] < shape.min_world:
        return f"this group needs a world of {shape.min_world}"
    groups, call = _parts(op, point)
    size = len(groups[-1].ranks) if groups else point["world"]
    if call.outsiders and (size == point["world"] or groups[-1].members_only or call.api != "plain"):
        return "no non-member has this call to make"
    if call.addressing == "implicit" and groups:
        return "only the world can be left implicit"
    return why_invalid(call, size)


def case_at(op: str, point: Point, device: str) -> Case:
    groups, call = _parts(op, point)
    axes = {"group": point["group"]} if groups else {}
    # A form that may hang gets a world of its own with a short timeout.
    start = (own_world(point["world"]),) if form_of(call).advisory else ()
    return Case(_spell(call, point, device), op, point["world"], (*start, *groups, call), device, axes)


def case_of(call: Call, world: int, device: str) -> Case:
    """The case of one call on the world, under its own id."""
    point = {axis.name: getattr(call, axis.name) for axis in CALL_AXES if axis.prefix is not None}
    return case_at(call.op, point | {"world": world}, device)


def call_words(call: Call) -> str:
    """A call as an id would spell it, such as `allreduce/sum-float32-4mib`."""
    return case_of(replace(call, group=WORLD), 1, "").id.rsplit("/", 2)[0]


def build(op: str, words: str, device: str, world: int) -> Case:
    point = {**_read(words), "world": world}
    if reason := why_no_case(op, point):
        raise UsageError(reason)
    return case_at(op, point, device)


class Globs:
    """Patterns for case ids, in which `*` crosses `/`.

    Patterns without wildcards are looked up, so that thousands of them cost nothing.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        patterns = list(patterns)
        self.exact = {pattern for pattern in patterns if not re.search(r"[*?\[]", pattern)}
        self.wild = [pattern for pattern in patterns if pattern not in self.exact]
        self._regex = re.compile("|".join(map(translate, self.wild)) or "(?!)")

    def __contains__(self, case_id: str) -> bool:
        return case_id in self.exact or self._regex.match(case_id) is not None
