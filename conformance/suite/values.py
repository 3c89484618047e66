"""One call on the world: every collective, form, operator, dtype, size, layout, kind of values and root."""

from collections.abc import Iterator
from dataclasses import replace

from conformance.generate.covering import Factor
from conformance.generate.topic import DEFAULT, SMOKE, CallSpace, Scenario, Tier, form_factor
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.dtypes import DTYPES, OPERATORS, VALUES
from conformance.spec.layouts import LAYOUTS
from conformance.spec.sizes import around, size_of_bytes

SCENARIOS: tuple[Scenario, ...] = ()

OPERATOR = Factor("operator", OPERATORS[:4], masking=OPERATORS[4:])
_WIDESPREAD = ("float32", "float64", "float16", "int32", "int64")
_USUAL = ("bfloat16", "int8", "uint8")
DTYPE = Factor(
    "dtype", _WIDESPREAD, _USUAL, tuple(name for name in DTYPES if name not in _WIDESPREAD + _USUAL)
)
SIZE = Factor(
    "size",
    common=("n30", "n7", "n64", "n1000", "s3x5"),
    costly=("n2", "n3", "64kib_more"),
    masking=("n1", "scalar", "empty", "s3x0"),
)
LAYOUT = Factor("layout", ("contiguous", "offset"), masking=tuple(LAYOUTS)[2:])
SIDE = Factor("side", ("both", "inputs", "outputs"))
ON = Factor("on", ("all", "first", "last"))
KIND = Factor("values", VALUES[:2], VALUES[2:])
ROOT = Factor("root", (0, 1, 2, 3))
MODE = Factor("mode", ("blocking", "async"))
ADDRESSING = Factor("addressing", ("global",), ("local", "implicit"))


def _powers(low: int, high: int) -> list[str]:
    return [size for exponent in range(low, high + 1) for size in around(2**exponent)]


def _sized(op: str, tier: Tier, sizes: list[str], *more: Factor) -> CallSpace:
    """Sizes against the axes on which a library's choice of algorithm may depend."""
    form = form_factor(op)
    assert form is not None
    axes = [
        Factor("size", tuple(sizes)),
        form,
        OPERATOR,
        Factor("dtype", _WIDESPREAD, _USUAL),
        ROOT,
        MODE,
        *more,
    ]
    return CallSpace(op, tier, axes)


def sized_cases(tier: Tier, byte_counts: tuple[int, ...]) -> Iterator[Case]:
    """What `--sizes` runs instead of a profile: each size in each form, at each world size."""
    for op in (name for name, collective in COLLECTIVES.items() if collective.has_data):
        sized = _sized(op, tier, [size_of_bytes(count) for count in byte_counts])
        yield from sized.cases(sized.plain("world", "size", "form"), sized.plain("size", "dtype"))


def cases(tier: Tier) -> Iterator[Case]:
    few_ranks = replace(tier, worlds=tier.world_factor.common)
    for op, collective in COLLECTIVES.items():
        form = form_factor(op)
        assert form is not None
        axes = [form, OPERATOR, DTYPE, SIZE, LAYOUT, SIDE, ON, KIND, ROOT, MODE, ADDRESSING]
        calls = CallSpace(op, tier, axes)
        every_root = CallSpace(op, tier, [Factor("root", tuple(range(min(max(tier.worlds), 64))))])
        yield from every_root.cases(every_root.plain("world", "root"))
        if tier.level == SMOKE:
            yield from calls.cases(calls.plain(), calls.plain("world", "form"), calls.plain("form", "mode"))
            yield from calls.cases(*(calls.spread(name) for name in ("size", "dtype", "layout", "values")))
            yield from calls.cases(calls.spread("world", "operator"), calls.plain("layout", "on"))
            if collective.reduces:
                yield from calls.cases(calls.plain("world", "operator"), calls.plain("form", "operator"))
            if op == "allreduce":
                yield from calls.cases(calls.spread("operator", "dtype"), calls.plain("operator", "values"))
                yield from calls.cases(calls.plain("operator", "size"))
        elif tier.level == DEFAULT:
            plain = CallSpace(op, few_ranks, axes)
            yield from plain.cases(*(plain.plain("world", axis.name) for axis in axes))
            yield from plain.cases(plain.plain("layout", "side", "on"), plain.plain("form", "layout", "side"))
            yield from calls.cases(calls.pairwise())
        else:
            yield from calls.cases(calls.pairwise(), calls.spread("form", "operator", "dtype"))
            yield from calls.cases(calls.spread("form", "layout", "side", "on", "size"))
        if collective.reduces and tier.level != SMOKE:
            # A fault in arithmetic may need particular values, so these have many elements.
            arithmetic = CallSpace(op, few_ranks, [OPERATOR, DTYPE, KIND], size="n1000")
            thorough = op == "allreduce" or tier.level != DEFAULT
            yield from arithmetic.cases(arithmetic.spread("operator", "dtype", "values" if thorough else ""))
        if collective.has_data:
            yield from _ladder(op, tier, few_ranks)


def _ladder(op: str, tier: Tier, few_ranks: Tier) -> Iterator[Case]:
    """Both sides of each power of two, more thinly the larger they get."""
    if tier.level == SMOKE:
        ladder = _sized(op, few_ranks, [around(2**exponent)[2] for exponent in (8, 10, 12, 14, 18, 20, 23)])
        yield from ladder.cases(ladder.spread("size"))
        # Another form may add or split rows, and so miss the size at which an algorithm changes.
        exact = _sized(op, few_ranks, [size_of_bytes(2**exponent) for exponent in range(8, 21)])
        yield from exact.cases(exact.plain("size"))
    elif tier.level == DEFAULT:
        medium = _sized(op, few_ranks, _powers(8, 18))
        yield from medium.cases(medium.spread("world", "size"), medium.plain("size"))
        large = _sized(op, few_ranks, _powers(19, 24)[:-1])
        yield from large.cases(large.spread("size"))
        each = _sized(op, tier, ["1mib_more"], LAYOUT, SIDE)
        yield from each.cases(*(each.spread(axis.name) for axis in each.axes if axis.name != "side"))
        forms = _sized(op, few_ranks, ["4mib_more"])
        yield from forms.cases(forms.spread("form"), forms.spread("world"))
    else:
        medium = _sized(op, tier, _powers(6, 22), LAYOUT, SIDE)
        yield from medium.cases(medium.pairwise())
        large = _sized(op, few_ranks, _powers(23, 28)[:-1])
        yield from large.cases(large.spread("size"))
