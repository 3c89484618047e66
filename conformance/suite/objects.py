"""Python objects arrive equal to those sent, and of the same types."""

from collections.abc import Iterator

from conformance.generate.covering import Factor
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.dtypes import OBJECTS
from conformance.suite.values import ROOT

SCENARIOS: tuple[Scenario, ...] = ()

_AXES = (
    Factor("values", OBJECTS),
    Factor("operator", ("sum", "max", "product")),
    Factor("group", ("world",), ("tail", "unsorted")),
    ROOT,
)


def cases(tier: Tier) -> Iterator[Case]:
    for op in filter(lambda op: form_factor(op, "object"), COLLECTIVES):
        calls = CallSpace(op, tier, _AXES, api="object")
        if tier.level == SMOKE:
            yield from calls.cases(calls.spread("values"))
        elif tier.level == DEFAULT:
            yield from calls.cases(
                calls.plain(), calls.spread("values", "world"), calls.spread("group", "root")
            )
        else:
            yield from calls.cases(calls.pairwise())
