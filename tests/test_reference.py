"""The reference, against plain Python arithmetic, torch's autograd, and the right values of real faults."""

import functools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from conformance.data.elements import decode, differ, encode
from conformance.data.reference import Reference, adjoint, reduce_rows
from conformance.data.streams import Streams, cycle, input_streams, upstream_streams
from conformance.data.tolerance import grade
from conformance.execute.prefetch import Prefetch
from conformance.generate.calls import plan_of, why_invalid
from conformance.generate.keys import case_key
from conformance.rank.references import References
from conformance.spec.axes import Call
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import REDUCED, Buffer, Piece, Plan
from conformance.spec.dtypes import BITWISE, DTYPES, OPERATORS, VALUES, can_reduce, has_values
from conformance.suite import catalog

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PLAIN = {
    "sum": sum,
    "product": math.prod,
    "min": min,
    "max": max,
    "avg": lambda xs: Fraction(sum(xs), len(xs)),
    "premul": lambda xs: sum(x / 4 for x in xs),
    **{
        name: functools.partial(functools.reduce, getattr(operator, op))
        for name, op in zip(BITWISE, ("and_", "or_", "xor"), strict=True)
    },
}
ranks, seeds = st.integers(1, 9), st.integers(0, 2**32)


def streams_of(dtype, op, values, size, seed, count=40):
    return input_streams(
        Call("allreduce", operator=op, dtype=dtype, values=values, size=f"n{count}"), size, (seed,)
    )


def names(*kinds):
    return st.sampled_from([name for name, dtype in DTYPES.items() if dtype.kind in kinds and not dtype.part])


@given(names("int", "uint"), st.sampled_from(OPERATORS[:-1]), st.sampled_from(VALUES[:4]), ranks, seeds)
def test_integers_equal_python_arithmetic(name, op, values, size, seed):
    dtype, streams = DTYPES[name], streams_of(name, op, values, size, seed)
    true = [math.trunc(PLAIN[op](column)) for column in decode(streams.bits, dtype).T.tolist()]
    got = decode(Reference(streams).reduced, dtype).tolist()
    if values == "random":
        assert all((a - b) % 2 ** (8 * dtype.itemsize) == 0 for a, b in zip(got, true, strict=True))
    else:
        assert got == true


@given(names("float"), st.sampled_from(("sum", "product", "min", "max", "premul")), ranks, seeds)
def test_exact_floats_equal_fractions(name, op, size, seed):
    dtype, streams = DTYPES[name], streams_of(name, op, "exact", size, seed)
    true = [PLAIN[op]([Fraction(x) for x in column]) for column in decode(streams.bits, dtype).T.tolist()]
    assert [Fraction(x) for x in decode(Reference(streams).reduced, dtype).tolist()] == true


@given(st.sampled_from(("sum", "product", "min", "max", *BITWISE)), ranks, seeds)
def test_on_bools_sum_is_or_and_product_is_and(op, size, seed):
    streams = streams_of("bool", op, "exact", size, seed)
    fold = {"sum": any, "product": all}.get(op, PLAIN[op])
    assert Reference(streams).reduced.tolist() == [fold(column) for column in streams.bits.T.tolist()]


@given(
    st.sampled_from(("complex32", "complex64", "complex128")),
    st.sampled_from(("sum", "product")),
    ranks,
    seeds,
)
def test_complex_numbers_equal_python_arithmetic(name, op, size, seed):
    dtype, streams = DTYPES[name], streams_of(name, op, "exact", size, seed)
    columns = decode(streams.bits, dtype).view(np.complex128).T.tolist()
    assert decode(Reference(streams).reduced, dtype).view(np.complex128).tolist() == [
        PLAIN[op](c) for c in columns
    ]


def rounded_at_every_step(streams, order, divide_first):
    """What a correct library may do: any order, in the dtype's own arithmetic."""
    dtype, op = streams.dtype, streams.operator

    def rounded(numbers):
        return decode(encode(numbers, dtype), dtype)

    rows = [decode(streams.bits[rank], dtype) for rank in order]
    scale = {"avg": rounded(np.full(dtype.parts, 1 / len(rows)))[0], "premul": 0.25}.get(op, 1)
    if divide_first:
        rows, scale = [rounded(row * scale) for row in rows], 1
    fold = {"product": np.multiply, "min": np.minimum, "max": np.maximum}.get(op, np.add)
    return encode(functools.reduce(lambda a, b: rounded(fold(a, b)), rows) * scale, dtype)


@settings(max_examples=1500)
@given(
    names("float"),
    st.sampled_from([o for o in OPERATORS if o not in BITWISE]),
    st.sampled_from(VALUES),
    st.data(),
)
def test_no_order_of_correct_arithmetic_raises_an_alarm(name, op, values, data):
    assume(can_reduce(DTYPES[name], op) and has_values(DTYPES[name], op, values))
    size = data.draw(st.sampled_from((1, 2, 3, 4, 5, 8, 16)))
    streams = streams_of(name, op, values, size, data.draw(seeds), count=200)
    actual = rounded_at_every_step(streams, data.draw(st.permutations(range(size))), data.draw(st.booleans()))
    expected = Reference(streams).reduced
    columns = np.flatnonzero(differ(expected, actual))
    assume(DTYPES[name].itemsize > 1 or op != "avg" or size <= 4)
    assert not len(columns) or not grade(streams, columns, expected[columns], actual[columns])[0].any()


@given(
    st.sampled_from(("float32", "float64", "float16", "bfloat16")),
    st.sampled_from(("sum", "avg", "product")),
    st.sampled_from(VALUES[:2]),
    st.integers(2, 8),
    seeds,
)
def test_a_missing_contribution_is_beyond_the_rounding_bound(name, op, values, size, seed):
    streams = streams_of(name, op, values, size, seed)
    actual, expected = reduce_rows(streams.bits[1:], DTYPES[name], op), Reference(streams).reduced
    assert grade(streams, np.arange(streams.period), expected, actual)[0].any()


@pytest.mark.parametrize(
    ("name", "narrower"), [("float64", "float32"), ("float32", "float16"), ("float16", "bfloat16")]
)
@pytest.mark.parametrize("op", ["sum", "product", "max"])
def test_inputs_use_both_signs_and_the_whole_precision(name, narrower, op):
    numbers = decode(streams_of(name, op, "exact", 4, 0, 1000).bits, DTYPES[name])
    assert (numbers > 0).any() and (numbers < 0).any() and abs(numbers).max() > DTYPES[name].largest / 2**24
    assert (decode(encode(numbers, DTYPES[narrower]), DTYPES[narrower]) != numbers).mean() > 0.15
    assert len({row.tobytes() for row in numbers}) == 4


def results(op, form, size, root=0, count=3):
    call = Call(op, form, dtype="int64", size=f"n{count}", root=root)
    reference = Reference(input_streams(call, size, (1,)))
    plans = [plan_of(call, rank, size) for rank in range(size)]
    return [
        [
            [decode(reference.content(b), DTYPES["int64"]).tolist() for b in getattr(plan, side)]
            for plan in plans
        ]
        for side in ("inputs", "outputs")
    ]


def added(lists):
    return [sum(column) for column in zip(*lists, strict=True)]


def flat(lists):
    return [x for each in lists for x in each]


@given(ranks, st.integers(1, 5), st.data())
def test_each_collective_routes_as_mpi_defines_it(size, count, data):
    root, everyone = data.draw(st.integers(0, size - 1)), range(size)
    rules = {
        ("allreduce", "plain"): lambda x, r: [added(x[q][0] for q in everyone)],
        ("allreduce", "coalesced"): lambda x, r: [added(x[q][k] for q in everyone) for k in range(3)],
        ("reduce", "plain"): lambda x, r: [added(x[q][0] for q in everyone)] if r == root else [],
        ("broadcast", "plain"): lambda x, r: x[root],
        ("gather", "plain"): lambda x, r: flat(x) if r == root else [],
        ("scatter", "plain"): lambda x, r: [x[root][r]],
        ("allgather", "single"): lambda x, r: [flat(flat(x))],
        ("allgather", "single_coalesced"): lambda x, r: [flat(x[q][k] for q in everyone) for k in range(3)],
        ("reduce_scatter", "single"): lambda x, r: [
            added(x[q][0] for q in everyone)[r * count : (r + 1) * count]
        ],
        ("alltoall", "single"): lambda x, r: [flat(x[q][0][r * count : (r + 1) * count] for q in everyone)],
        ("sendrecv", "ring"): lambda x, r: x[(r - 1) % size],
    }
    rules |= {
        ("allgather", form): lambda x, r: flat(x) for form in ("plain", "ragged", "zerosplit", "coalesced")
    }
    rules |= {("alltoall", form): lambda x, r: [x[q][r] for q in everyone] for form in ("plain", "ragged")}
    for form in ("plain", "ragged", "zerosplit"):
        rules["reduce_scatter", form] = lambda x, r: [added(x[q][r] for q in everyone)]
    for (op, form), rule in rules.items():
        inputs, outputs = results(op, form, size, root if COLLECTIVES[op].rooted else 0, count)
        assert outputs == [rule(inputs, rank) for rank in everyone], (op, form)


@given(st.sampled_from(("uneven", "zerosplit")), ranks)
def test_splits_say_where_each_row_goes(form, size):
    inputs, outputs = results("alltoall", form, size)
    splits = [plan_of(Call("alltoall", form, size="n3"), rank, size).input_splits for rank in range(size)]
    for rank in range(size):
        assert outputs[rank] == [
            flat(inputs[q][0][sum(splits[q][:rank]) :][: splits[q][rank]] for q in range(size))
        ]


@given(
    st.sampled_from([form for form in COLLECTIVES["sendrecv"].forms if form != "batched"]), st.integers(2, 9)
)
def test_no_pattern_of_messages_deadlocks_without_buffering(form, size):
    todo = [list(plan_of(Call("sendrecv", form), rank, size).messages) for rank in range(size)]

    def open_messages(rank):
        blocking = next((i for i, message in enumerate(todo[rank]) if not message.posted), len(todo[rank]))
        return todo[rank][: blocking + 1]

    while any(todo):
        matches = [
            (rank, send, receive)
            for rank in range(size)
            for send in open_messages(rank)
            if send.send
            for receive in open_messages(send.peer)
            if not receive.send and receive.peer in (rank, None) and receive.tag == send.tag
        ]
        assert matches, todo
        rank, send, receive = matches[0]
        todo[rank].remove(send)
        todo[send.peer].remove(receive)


DIFFERENTIABLE = [
    (op, name, form.apis[0])
    for op, c in COLLECTIVES.items()
    for name, form in c.forms.items()
    if "autograd" in form.apis
]


@given(
    st.sampled_from(DIFFERENTIABLE), st.sampled_from(OPERATORS[:5]), st.integers(1, 5), st.booleans(), seeds
)
def test_the_adjoint_equals_autograd_in_one_process(which, op, size, local, seed):
    collective = COLLECTIVES[which[0]]
    call = Call(
        *which[:2],
        "autograd",
        op if collective.reduces else "sum",
        "float64",
        "n4",
        root=(size - 1) * collective.rooted,
    )
    assert not why_invalid(call, size)
    inputs, upstream = input_streams(call, size, (seed,)), upstream_streams(call, size, (seed,))
    x = torch.tensor(decode(inputs.bits, inputs.dtype), requires_grad=True)
    reduced = {"sum": x.sum, "avg": x.mean, "product": x.prod, "min": x.amin, "max": x.amax}[call.operator](0)
    plans = [plan_of(call, rank, size) for rank in range(size)]
    losses = [0] if local else range(size)
    total = x.sum() * 0
    for rank in losses:
        parts = [
            (reduced if s == REDUCED else x[s])[a : a + n]
            for b in plans[rank].outputs
            for s, a, n in b.pieces
        ]
        y = torch.cat([x[0, :0], *parts])
        total = total + y @ torch.tensor(cycle(decode(upstream.bits[rank], inputs.dtype), 0, len(y)))
    total.backward()
    for buffer, (gradient, _) in zip(
        plans[0].inputs, adjoint(plans, 0, losses, inputs, upstream), strict=True
    ):
        wanted = torch.cat([x.grad[0, start : start + length] for _, start, length in buffer.pieces])
        np.testing.assert_allclose(gradient.astype(float), wanted.numpy(), rtol=1e-12, atol=1e-12)


def given_streams(rows, op="", name="float32"):
    return Streams(DTYPES[name], op, "exact", encode(np.array(rows, float), DTYPES[name]))


@pytest.mark.parametrize(
    ("rows", "op", "name", "right"),
    [
        ([[1, 2], [2, 4]], "sum", "float32", [3, 6]),
        ([[1, 2, 3, 4, 5, 6]] * 2, "sum", "float32", [2, 4, 6, 8, 10, 12]),
        ([[math.nan, 1], [1, math.nan]], "max", "float32", [math.nan, math.nan]),
        ([[7840], [20736]], "sum", "float16", [28576]),
        ([[200], [1]], "min", "uint8", [1]),
    ],
)
def test_the_right_values_of_real_faults(rows, op, name, right):
    np.testing.assert_array_equal(
        decode(Reference(given_streams(rows, op, name)).reduced, DTYPES[name]), right
    )


@pytest.mark.parametrize(
    ("source", "inputs", "op", "upstream", "right"),
    [
        (REDUCED, [[1, 5], [2, 4]], "max", [[1, 1], [1, 1]], [[0, 2], [2, 0]]),
        (0, [[7], [8]], "", [[1], [2]], [[3], [0]]),
    ],
)
def test_the_right_gradients_of_real_faults(source, inputs, op, upstream, right):
    def buffer(of):
        return (Buffer((len(inputs[0]),), (Piece(of, 0, len(inputs[0])),)),)

    plans = [Plan(buffer(rank), buffer(source)) for rank in range(2)]
    streams = given_streams(inputs, op), given_streams(upstream)
    assert [adjoint(plans, rank, range(2), *streams)[0][0].tolist() for rank in range(2)] == right


def test_a_reference_from_a_forecast_is_the_one_that_its_case_would_make():
    queue = [
        (catalog.build(f"allreduce/{op}-float32/cpu/w3"), seed) for op in ("sum", "max") for seed in (0, 1)
    ]
    calls = Prefetch(queue).calls(3)
    assert calls == [(case.steps[0], (*case_key(seed, case.id), 0)) for case, seed in queue[1:]]
    references = References()
    references.prepare(calls, 3)
    for call, key in calls:
        early, again = references.take(call, 3, key), references.take(call, 3, key)
        assert early is not again and "reduced" in vars(early)
        assert early.streams.bits.tobytes() == again.streams.bits.tobytes()
