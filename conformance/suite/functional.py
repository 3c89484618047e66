"""The functional collectives, which return their results instead of filling a buffer."""

from collections.abc import Iterator

from conformance.generate.covering import Factor
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.suite.values import DTYPE, LAYOUT, MODE, ON, OPERATOR, ROOT, SIZE

SCENARIOS: tuple[Scenario, ...] = ()

_GROUP = Factor("group", ("world",), ("tail", "unsorted"))


def cases(tier: Tier) -> Iterator[Case]:
    for op in COLLECTIVES:
        if not (form := form_factor(op, "functional")):
            continue
        axes = [form, OPERATOR, DTYPE, SIZE, LAYOUT, ON, ROOT, MODE, _GROUP]
        calls = CallSpace(op, tier, axes, api="functional")
        if tier.level == SMOKE:
            yield from calls.cases(calls.plain("form"), calls.spread("layout"), calls.spread("group"))
            yield from calls.cases(calls.plain("size"))
        elif tier.level == DEFAULT:
            yield from calls.cases(calls.plain(), calls.plain("group", "root"), calls.plain("layout", "on"))
            yield from calls.cases(
                *(calls.spread("form", name) for name in ("operator", "size", "layout", "world"))
            )
        else:
            yield from calls.cases(calls.pairwise())
