import random

import pytest
from msgspec.structs import replace
from synthetic_results import STRIDED, case, failed, faulty_suite, passing_suite

from reports.analysis.findings import findings
from reports.states import outcome, state_of

PASSING = list(passing_suite())


def where(test, **how):
    return [failed(record, **how) if test(record) else record for record in PASSING]


def test_hundreds_of_failures_become_the_faults_behind_them():
    records = faulty_suite()
    found = findings(records)
    assert [(each.title, each.traits.partition(", any")[0]) for each in found] == [
        (
            "silent wrong answer in allreduce, broadcast and scatter",
            "only non-contiguous buffers (channelslast, column, stepped, transposed)",
        ),
        ("silent wrong answer in allreduce, reduce_scatter and reduce", "only dtype uint8 with operator min"),
        ("silent wrong answer in allreduce", "only api autograd with operator max"),
        ("silent wrong answer in broadcast", "only api autograd_functional"),
        ("crash in alltoall", "only size large"),
        ("hang in gather", "only fault stop"),
        ("advisory in allreduce, reduce_scatter and reduce", "only dtype float16 with operator max"),
    ]
    assert found[0].traits.endswith("any dtype, operator or world size")
    grouped = sorted(record.case for each in found[:-1] for record in each.cases)
    assert grouped == sorted(record.case for record in records if record.unexpected)


def test_the_side_is_named_when_only_one_is_affected():
    records = [
        (failed if side == "input" and r.axes["layout"] in STRIDED else replace)(
            replace(r, case=f"{r.case}/{side}", axes=r.axes | {"side": side})
        )
        for r in PASSING
        if r.op == "allgather" and r.topic == "values"
        for side in ("input", "output")
    ]
    (finding,) = findings(records)
    assert finding.traits.startswith(
        "only non-contiguous inputs (channelslast, column, stepped, transposed), any"
    )


def test_a_fault_from_some_world_size_up_says_so():
    suite = [record for record in passing_suite(world_sizes=(2, 3, 4, 8)) if record.op == "broadcast"]
    (finding,) = findings([failed(record) if record.world_size >= 4 else record for record in suite])
    assert finding.traits.startswith("only world size 4 and up")
    assert finding.smallest.world_size == 4
    assert finding.smallest.case == "broadcast/bool/cpu/w4"


@pytest.mark.parametrize("seed", range(3))
def test_random_failures_are_one_finding_with_no_invented_cause(seed):
    chance = random.Random(seed).random
    (finding,) = findings(where(lambda record: record.topic == "values" and chance() < 0.05))
    assert "only" not in finding.traits
    assert finding.spared > 10 * len(finding.cases)


def test_one_failure_is_not_blamed_on_its_dtype():
    (finding,) = findings(where(lambda record: record.case == "allreduce/sum-float32/cpu/w2"))
    assert finding.traits == ""


def test_unexpected_failures_stay_apart_from_known_ones_and_come_first():
    records = where(lambda record: record.axes.get("layout") == "column", known=True, reason="strides")
    records[0] = failed(records[0], None, "error")
    assert [(each.state, each.symptom.reason) for each in findings(records)] == [
        ("unexpected", ""),
        ("known", "strides"),
    ]


def test_a_case_with_two_known_faults_belongs_to_both():
    reasons = ["Strides are ignored.", "Strides are ignored. Bools overflow."]
    records = [failed(record, known=True, reason=why) for record, why in zip(PASSING, reasons, strict=False)]
    found = {finding.symptom.reason: len(finding.cases) for finding in findings(records)}
    assert found == {"Strides are ignored.": 2, "Bools overflow.": 1}


def test_a_known_fault_is_not_blamed_for_the_clause_of_another():
    both = failed(PASSING[0], "buffers.order", known=True, reason="Strides are ignored. It never completes.")
    both.broken = ["buffers.order", "async.completed"]
    alone = failed(PASSING[1], "async.completed", known=True, reason="It never completes.")
    assert {each.symptom.reason: (each.clauses, len(each.cases)) for each in findings([both, alone])} == {
        "Strides are ignored.": (["buffers.order"], 1),
        "It never completes.": (["async.completed"], 2),
    }


def test_two_signals_are_two_faults():
    first, second = (failed(record, None, "crash") for record in PASSING[:2])
    second.ranks[0].exit = "SIGABRT"
    assert len(findings([first, second])) == 2


def test_errors_are_told_apart_by_their_words_and_not_their_numbers():
    complaints = ["bad size 3 at 0x7f", "bad size 40 at 0x11", "Invalid scalar type"]
    records = [failed(record, None, "error") for record in PASSING[:3]]
    for record, complaint in zip(records, complaints, strict=True):
        record.ranks[0].detail = f"RuntimeError: {complaint}"
    assert [len(finding.cases) for finding in findings(records)] == [2, 1]


def test_a_search_that_hits_a_fault_joins_its_finding():
    records = where(lambda record: record.op == "scatter" and record.axes.get("layout") in STRIDED)
    axes = {"op": "scatter", "layout": "free"}
    found = failed(case("search/programs/cpu/w2", op="programs", axes=axes, counterexample={}))
    (finding,) = findings([*records, found])
    assert (finding.ops, finding.cases[-1]) == ("scatter", found)


def test_a_few_strays_do_not_hide_what_most_known_failures_share():
    def affected(record):
        stray = record.case == "gather/float32/cpu/w2"
        return stray or (record.op == "scatter" and record.axes.get("layout") == "column")

    (finding,) = findings(where(affected, known=True, reason="strides"))
    assert finding.scope.startswith("19 cases: mostly non-contiguous buffers (column)")


def test_a_required_advisory_is_unexpected():
    (finding,) = findings([case(advisories=["values.nan"], required=True)])
    assert (finding.state, finding.clauses) == ("unexpected", ["values.nan"])


def test_a_required_advisory_can_be_a_known_failure():
    record = case(advisories=["values.nan"], required=True, known=True, reason="NaN is dropped.")
    (finding,) = findings([record])
    assert (record.unexpected, state_of(record), finding.state) == (False, "known", "known")
    assert finding.symptom.reason == "NaN is dropped."
    assert outcome(record) == "known failure (required advisory values.nan)"


def test_records_with_only_the_public_fields_are_grouped_by_their_ids():
    records = where(lambda record: record.axes.get("dtype") == "bfloat16")
    (finding,) = findings([replace(record, axes={}, topic="", checked=[]) for record in records])
    assert finding.traits.startswith("only dtype bfloat16")
