"""Python objects arrive equal to those sent, and of the same types."""

from collections.abc import Iterator

from conformance.generate.covering import Axis
from conformance.generate.topic import DEFAULT, SMOKE, Calls, Family, Scope, form_axis
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.dtypes import OBJECTS
from conformance.suite.values import ROOT

FAMILIES: tuple[Family, ...] = ()

_AXES = (
    Axis("values", OBJECTS),
    Axis("operator", ("sum", "max", "product")),
    Axis("group", ("world",), ("tail", "unsorted")),
    ROOT,
)


def cases(scope: Scope) -> Iterator[Case]:
    for op in filter(lambda op: form_axis(op, "object"), COLLECTIVES):
        calls = Calls(op, scope, _AXES, api="object")
        if scope.tier == SMOKE:
            yield from calls.cases(calls.spread("values"))
        elif scope.tier == DEFAULT:
            yield from calls.cases(
                calls.plain(), calls.spread("values", "world"), calls.spread("group", "root")
            )
        else:
            yield from calls.cases(calls.pairwise())
