"""Backward is the adjoint of forward, in each differentiable API; and data-parallel training."""

from collections.abc import Iterator
from dataclasses import replace

from conformance.generate.covering import Axis
from conformance.generate.programs import on_group
from conformance.generate.topic import DEFAULT, SMOKE, Calls, Family, Scope, form_axis
from conformance.spec.case import Case, Step, Train
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.layouts import LAYOUTS
from conformance.suite.values import ROOT

_AXES = (
    Axis("operator", ("sum",), masking=("avg", "product", "min", "max", "premul")),
    Axis("dtype", ("float32", "float64"), masking=("float16", "bfloat16", "complex64")),
    Axis("size", ("n30", "s3x5", "n1000"), masking=("n1", "scalar", "empty")),
    # Autograd hands on expanded gradients from a sum, transposed ones from a matmul, and slices from a cat.
    Axis("upstream", ("contiguous", "offset"), masking=tuple(LAYOUTS)[2:]),
    Axis("layout", ("contiguous",), masking=("transposed", "column")),
    Axis("values", ("exact",), ("zeros",)),
    Axis("group", ("world",), ("tail", "unsorted"), ("alone",)),
    ROOT,
)


def _training(world: int, op: str, dtype: str, shape: str) -> list[Step] | None:
    placed = on_group(shape, world)
    return placed and [*placed[0], Train(placed[1], dtype)]


TRAINING = Family(
    "training",
    {"op": ("data_parallel",), "dtype": ("float32", "float64"), "group": ("world", "tail")},
    _training,
)
FAMILIES = (TRAINING,)


def cases(scope: Scope) -> Iterator[Case]:
    if scope.tier == SMOKE:
        yield from TRAINING.cases(scope, scope.near(2, 3), dtype=["float32"])
    else:
        yield from TRAINING.cases(scope, scope.near(1, 3, 4) if scope.tier == DEFAULT else scope.worlds)
    if scope.tier <= DEFAULT:
        scope = replace(scope, worlds=tuple(scope.near(1, 2, 3, 4)))
    for op in COLLECTIVES:
        for api in ("autograd", "autograd_functional", "autograd_local"):
            if not (form := form_axis(op, api)):
                continue
            calls = Calls(op, scope, [form, *_AXES], api=api)
            if scope.tier == SMOKE:
                yield from calls.cases(calls.plain("form"), calls.plain("operator"), calls.spread("upstream"))
                yield from calls.cases(calls.spread("group"), calls.plain("operator", "values"))
            elif scope.tier == DEFAULT:
                yield from calls.cases(calls.plain(), calls.plain("group", "root"))
                yield from calls.cases(
                    *(calls.spread("form", name) for name in ("upstream", "size", "world"))
                )
                yield from calls.cases(calls.spread("operator", "group"), calls.spread("operator", "world"))
            else:
                yield from calls.cases(calls.pairwise())
