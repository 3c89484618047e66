"""A wrong result says what happened, whenever the data shows it."""

import numpy as np
import pytest

from conformance.data.elements import decode, encode
from conformance.data.reference import Reference, reduce_rows
from conformance.data.streams import input_streams
from conformance.generate.calls import plan_of
from conformance.rank.check_results import ResultChecker
from conformance.spec.axes import Call
from conformance.spec.dtypes import DTYPES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

F32, F64, BF16 = DTYPES["float32"], DTYPES["float64"], DTYPES["bfloat16"]
MEMBERS = (4, 5, 6)


def through(bits, dtype, narrow):
    return encode(decode(encode(decode(bits, dtype), narrow), narrow), dtype)


@pytest.mark.parametrize(
    ("call", "spoil", "clause", "says"),
    [
        (
            Call("allreduce"),
            lambda x, right: reduce_rows(x[[0, 2]], F32, "sum"),
            "values.reduced",
            "rank 5's contribution is missing",
        ),
        (
            Call("allreduce"),
            lambda x, right: reduce_rows(x[[0, 1, 2, 2]], F32, "sum"),
            "values.reduced",
            "rank 6's contribution is counted twice",
        ),
        (
            Call("allreduce"),
            lambda x, right: reduce_rows(x, F32, "max"),
            "values.reduced",
            "max was applied instead of sum",
        ),
        (
            Call("allreduce"),
            lambda x, right: through(right, F32, BF16),
            "values.reduced",
            "it went through bfloat16",
        ),
        (
            Call("allreduce", operator="avg"),
            lambda x, right: encode(decode(right, F32) / 3, F32),
            "values.reduced",
            "divided by the size twice",
        ),
        (
            Call("allreduce", operator="min", dtype="uint8"),
            lambda x, right: x.view(np.int8).min(0).view(np.uint8),
            "values.reduced",
            "computed as int8",
        ),
        (
            Call("broadcast", dtype="float64"),
            lambda x, right: through(right, F64, F32),
            "values.moved",
            "it went through float32",
        ),
        (Call("broadcast", root=1), lambda x, right: x[2], "groups.root", "this is rank 6's data"),
        (
            Call("allgather", "single"),
            lambda x, right: np.roll(right, 30),
            "values.moved",
            "blocks are swapped: this is rank 6's data",
        ),
        (
            Call("allgather", "single"),
            lambda x, right: np.r_[right[:-3], ~right[-3:]],
            "values.moved",
            "output[87] is",
        ),
        (Call("allgather", "single"), lambda x, right: ~right, "values.moved", "never written"),
        (
            Call("gather", layout="transposed"),
            lambda x, right: right.reshape(3, 10).T.reshape(-1),
            "buffers.order",
            "in storage order",
        ),
    ],
)
def test_explanation(call, spoil, clause, says):
    reference = Reference(input_streams(call, len(MEMBERS), (0,)))
    output = plan_of(call, 0, len(MEMBERS)).outputs[0]
    right, judge = reference.content(output), ResultChecker(call, MEMBERS, 0, reference, "")
    wrong = spoil(np.ascontiguousarray(reference.streams.bits[:, :30]), right)
    (finding,) = judge.result("output", output, wrong, ~right, in_place=False)
    assert finding.clause == clause and says in finding.text and finding.text.startswith("rank 4 output[")
    assert judge.result("output", output, right, ~right, in_place=False) == []


@pytest.mark.parametrize(
    ("layout", "clause"),
    [
        ("free.01.11.5", "values.reduced"),
        ("free.10.11.5", "buffers.order"),
        ("free.01.12.0", "buffers.order"),
    ],
)
def test_a_wrong_value_is_put_down_to_strides_only_if_there_are_any(layout, clause):
    call = Call("allreduce", size="s3x5", layout=layout)
    reference = Reference(input_streams(call, 3, (0,)))
    (output,) = plan_of(call, 0, 3).outputs
    wrong = reference.content(output) ^ np.uint32(1 << 30)
    findings = ResultChecker(call, MEMBERS, 0, reference, "").result("output", output, wrong, None, False)
    assert [finding.clause for finding in findings] == [clause]
