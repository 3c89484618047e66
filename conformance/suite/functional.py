"""The functional collectives, which return their results instead of filling a buffer."""

from collections.abc import Iterator

from conformance.generate.covering import Axis
from conformance.generate.topic import DEFAULT, SMOKE, Calls, Family, Scope, form_axis
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.suite.values import DTYPE, LAYOUT, MODE, ON, OPERATOR, ROOT, SIZE

FAMILIES: tuple[Family, ...] = ()

_GROUP = Axis("group", ("world",), ("tail", "unsorted"))


def cases(scope: Scope) -> Iterator[Case]:
    for op in COLLECTIVES:
        if not (form := form_axis(op, "functional")):
            continue
        axes = [form, OPERATOR, DTYPE, SIZE, LAYOUT, ON, ROOT, MODE, _GROUP]
        calls = Calls(op, scope, axes, api="functional")
        if scope.tier == SMOKE:
            yield from calls.cases(calls.plain("form"), calls.spread("layout"), calls.spread("group"))
            yield from calls.cases(calls.plain("size"))
        elif scope.tier == DEFAULT:
            yield from calls.cases(calls.plain(), calls.plain("group", "root"), calls.plain("layout", "on"))
            yield from calls.cases(
                *(calls.spread("form", name) for name in ("operator", "size", "layout", "world"))
            )
        else:
            yield from calls.cases(calls.pairwise())
