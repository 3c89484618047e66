"""One call on the world: every collective, form, operator, dtype, size, layout, kind of values and root."""

from collections.abc import Iterator
from dataclasses import replace

from conformance.generate.covering import Axis
from conformance.generate.topic import DEFAULT, SMOKE, Calls, Family, Scope, form_axis
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.dtypes import DTYPES, OPERATORS, VALUES
from conformance.spec.layouts import LAYOUTS
from conformance.spec.sizes import around, size_of_bytes

FAMILIES: tuple[Family, ...] = ()

OPERATOR = Axis("operator", OPERATORS[:4], masking=OPERATORS[4:])
_WIDESPREAD = ("float32", "float64", "float16", "int32", "int64")
_USUAL = ("bfloat16", "int8", "uint8")
DTYPE = Axis("dtype", _WIDESPREAD, _USUAL, tuple(name for name in DTYPES if name not in _WIDESPREAD + _USUAL))
SIZE = Axis(
    "size",
    common=("n30", "n7", "n64", "n1000", "s3x5"),
    costly=("n2", "n3", "64kib_more"),
    masking=("n1", "scalar", "empty", "s3x0"),
)
LAYOUT = Axis("layout", ("contiguous", "offset"), masking=tuple(LAYOUTS)[2:])
SIDE = Axis("side", ("both", "inputs", "outputs"))
ON = Axis("on", ("all", "first", "last"))
KIND = Axis("values", VALUES[:2], VALUES[2:])
ROOT = Axis("root", (0, 1, 2, 3))
MODE = Axis("mode", ("blocking", "async"))
ADDRESSING = Axis("addressing", ("global",), ("local", "implicit"))


def _powers(low: int, high: int) -> list[str]:
    return [size for exponent in range(low, high + 1) for size in around(2**exponent)]


def _sized(op: str, scope: Scope, sizes: list[str], *more: Axis) -> Calls:
    """Sizes against the axes on which a library's choice of algorithm may depend."""
    form = form_axis(op)
    assert form is not None
    axes = [Axis("size", tuple(sizes)), form, OPERATOR, Axis("dtype", _WIDESPREAD, _USUAL), ROOT, MODE, *more]
    return Calls(op, scope, axes)


def sized_cases(scope: Scope, byte_counts: tuple[int, ...]) -> Iterator[Case]:
    """What `--sizes` runs instead of a profile: each size in each form, at each world size."""
    for op in (name for name, collective in COLLECTIVES.items() if collective.has_data):
        sized = _sized(op, scope, [size_of_bytes(count) for count in byte_counts])
        yield from sized.cases(sized.plain("world", "size", "form"), sized.plain("size", "dtype"))


def cases(scope: Scope) -> Iterator[Case]:
    few_ranks = replace(scope, worlds=scope.world_axis.common)
    for op, collective in COLLECTIVES.items():
        form = form_axis(op)
        assert form is not None
        axes = [form, OPERATOR, DTYPE, SIZE, LAYOUT, SIDE, ON, KIND, ROOT, MODE, ADDRESSING]
        calls = Calls(op, scope, axes)
        every_root = Calls(op, scope, [Axis("root", tuple(range(min(max(scope.worlds), 64))))])
        yield from every_root.cases(every_root.plain("world", "root"))
        if scope.tier == SMOKE:
            yield from calls.cases(calls.plain(), calls.plain("world", "form"), calls.plain("form", "mode"))
            yield from calls.cases(*(calls.spread(name) for name in ("size", "dtype", "layout", "values")))
            yield from calls.cases(calls.spread("world", "operator"), calls.plain("layout", "on"))
            if collective.reduces:
                yield from calls.cases(calls.plain("world", "operator"), calls.plain("form", "operator"))
            if op == "allreduce":
                yield from calls.cases(calls.spread("operator", "dtype"), calls.plain("operator", "values"))
                yield from calls.cases(calls.plain("operator", "size"))
        elif scope.tier == DEFAULT:
            plain = Calls(op, few_ranks, axes)
            yield from plain.cases(*(plain.plain("world", axis.name) for axis in axes))
            yield from plain.cases(plain.plain("layout", "side", "on"), plain.plain("form", "layout", "side"))
            yield from calls.cases(calls.pairwise())
        else:
            yield from calls.cases(calls.pairwise(), calls.spread("form", "operator", "dtype"))
            yield from calls.cases(calls.spread("form", "layout", "side", "on", "size"))
        if collective.reduces and scope.tier != SMOKE:
            # A fault in arithmetic may need particular values, so these have many elements.
            arithmetic = Calls(op, few_ranks, [OPERATOR, DTYPE, KIND], size="n1000")
            thorough = op == "allreduce" or scope.tier != DEFAULT
            yield from arithmetic.cases(arithmetic.spread("operator", "dtype", "values" if thorough else ""))
        if collective.has_data:
            yield from _ladder(op, scope, few_ranks)


def _ladder(op: str, scope: Scope, few_ranks: Scope) -> Iterator[Case]:
    """Both sides of each power of two, more thinly the larger they get."""
    if scope.tier == SMOKE:
        ladder = _sized(op, few_ranks, [around(2**exponent)[2] for exponent in (8, 10, 12, 14, 18, 20, 23)])
        yield from ladder.cases(ladder.spread("size"))
        # Another form may add or split rows, and so miss the size at which an algorithm changes.
        exact = _sized(op, few_ranks, [size_of_bytes(2**exponent) for exponent in range(8, 21)])
        yield from exact.cases(exact.plain("size"))
    elif scope.tier == DEFAULT:
        medium = _sized(op, few_ranks, _powers(8, 18))
        yield from medium.cases(medium.spread("world", "size"), medium.plain("size"))
        large = _sized(op, few_ranks, _powers(19, 24)[:-1])
        yield from large.cases(large.spread("size"))
        each = _sized(op, scope, ["1mib_more"], LAYOUT, SIDE)
        yield from each.cases(*(each.spread(axis.name) for axis in each.axes if axis.name != "side"))
        forms = _sized(op, few_ranks, ["4mib_more"])
        yield from forms.cases(forms.spread("form"), forms.spread("world"))
    else:
        medium = _sized(op, scope, _powers(6, 22), LAYOUT, SIDE)
        yield from medium.cases(medium.pairwise())
        large = _sized(op, few_ranks, _powers(23, 28)[:-1])
        yield from large.cases(large.spread("size"))
