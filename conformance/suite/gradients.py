"""Backward is the adjoint of forward, in each differentiable API; and data-parallel training."""

from collections.abc import Iterator
from dataclasses import replace

from conformance.generate.covering import Factor
from conformance.generate.programs import on_group
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.apis import APIS
from conformance.spec.case import Case, Step, Train
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.layouts import COVERED_LAYOUTS
from conformance.suite.values import ROOT

_AXES = (
    Factor("operator", ("sum",), masking=("avg", "product", "min", "max", "premul")),
    Factor("dtype", ("float32", "float64"), masking=("float16", "bfloat16", "complex64")),
    Factor("size", ("n30", "s3x5", "n1000"), masking=("n1", "scalar", "empty")),
    # Autograd hands on expanded gradients from a sum, transposed ones from a matmul, and slices from a cat.
    Factor("upstream", ("contiguous", "offset"), masking=COVERED_LAYOUTS[2:]),
    Factor("layout", ("contiguous",), masking=("transposed", "column")),
    Factor("values", ("exact",), ("zeros",)),
    Factor("group", ("world",), ("tail", "unsorted"), ("alone",)),
    ROOT,
)


def _training(world: int, op: str, dtype: str, shape: str) -> list[Step] | None:
    placed = on_group(shape, world)
    return placed and [*placed[0], Train(placed[1], dtype)]


TRAINING = Scenario(
    "training",
    {"op": ("data_parallel",), "dtype": ("float32", "float64"), "group": ("world", "tail")},
    _training,
    "A few steps of data-parallel training, compared with one process.",
)
SCENARIOS = (TRAINING,)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        yield from TRAINING.cases(tier, tier.near(2, 3), dtype=["float32"])
    else:
        yield from TRAINING.cases(tier, tier.near(1, 3, 4) if tier.level == DEFAULT else tier.worlds)
    if tier.level <= DEFAULT:
        tier = replace(tier, worlds=tuple(tier.near(1, 2, 3, 4)))
    for op in COLLECTIVES:
        for api in (name for name in APIS if APIS[name].gradient):
            if not (form := form_factor(op, api)):
                continue
            calls = CallSpace(op, tier, [form, *_AXES], api=api)
            if tier.level == SMOKE:
                yield from calls.cases(calls.plain("form"), calls.plain("operator"), calls.spread("upstream"))
                yield from calls.cases(calls.spread("group"), calls.plain("operator", "values"))
            elif tier.level == DEFAULT:
                yield from calls.cases(calls.plain(), calls.plain("group", "root"))
                yield from calls.cases(
                    *(calls.spread("form", name) for name in ("upstream", "size", "world"))
                )
                yield from calls.cases(calls.spread("operator", "group"), calls.spread("operator", "world"))
            else:
                yield from calls.cases(calls.pairwise())
