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
    assert [each.title for each in found] == [
        "silent wrong answer in allreduce, broadcast and scatter with non-contiguous tensors",
        "silent wrong answer in allreduce, reduce_scatter and reduce with dtype uint8 and operator MIN",
        "silent wrong gradient in allreduce with the differentiable API and operator MAX",
        "silent wrong gradient in broadcast with the differentiable functional API",
        "crash in alltoall with a size of large",
        "hang in the fault scenario (gather) with a rank that stops for good",
        "advisory values.nan in allreduce, reduce_scatter and reduce with dtype float16 and operator MAX",
    ]
    pattern = found[0].pattern
    assert pattern.when.endswith("(channels-last, a column of a matrix, sliced with a step, transposed)")
    assert found[3].pattern.contrast == ["the differentiable API"]
    assert pattern.spread == "all 9 dtypes, all 3 operators and both world sizes tried"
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
    assert finding.pattern.when.startswith("with non-contiguous inputs (channels-last, ")


def test_a_fault_at_some_world_sizes_names_only_those_that_were_tried():
    suite = [record for record in passing_suite(world_sizes=(2, 3, 4, 8)) if record.op == "broadcast"]
    (finding,) = findings([failed(record) if record.world_size >= 4 else record for record in suite])
    assert (finding.pattern.when, finding.pattern.contrast) == ("with 4 or 8 ranks", ["2 or 3 ranks"])
    assert finding.smallest.world_size == 4
    assert finding.smallest.case == "broadcast/bool/cpu/w4"


@pytest.mark.parametrize("seed", range(3))
def test_random_failures_are_one_finding_with_no_invented_cause(seed):
    chance = random.Random(seed).random
    (finding,) = findings(where(lambda record: record.topic == "values" and chance() < 0.05))
    assert finding.pattern.when == ""
    assert finding.pattern.spared > 10 * len(finding.cases)


def test_one_failure_is_not_blamed_on_its_dtype():
    (finding,) = findings(where(lambda record: record.case == "allreduce/sum-float32/cpu/w2"))
    assert finding.pattern.when == ""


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
    assert finding.scope.startswith("19 cases, mostly with non-contiguous tensors (a column")


def test_a_required_advisory_is_unexpected():
    (finding,) = findings([case(advisories=["values.nan"], required=True)])
    assert (finding.state, finding.clauses) == ("unexpected", ["values.nan"])


def test_a_required_advisory_can_be_a_known_failure():
    record = case(
        advisories=["values.nan"], required=True, required_known=True, known=True, reason="NaN is dropped."
    )
    (finding,) = findings([record])
    assert (record.unexpected, state_of(record), finding.state) == (False, "known", "known")
    assert finding.symptom.reason == "NaN is dropped."
    assert outcome(record) == "known failure (required advisory values.nan)"


def test_records_with_only_the_public_fields_are_grouped_by_their_ids():
    records = where(lambda record: record.axes.get("dtype") == "bfloat16")
    (finding,) = findings([replace(record, axes={}, topic="", checked=[]) for record in records])
    assert finding.pattern.when == "with dtype bfloat16"


def sample(count, verdict, world_size=2, **axes):
    name = f"allreduce/{'-'.join(axes.values())}-{verdict}{{}}/cpu/w{world_size}"
    return [case(name.format(n), verdict, topic="values", axes=axes) for n in range(count)]


def test_a_condition_is_stated_only_if_like_cases_without_it_passed():
    failing = sample(20, "fail", mode="blocking", size="n30")
    unlike = sample(40, "pass", mode="async", size="n7")
    assert findings(failing + unlike)[0].pattern.when == ""
    pattern = findings(failing + unlike + sample(5, "pass", mode="blocking", size="n7"))[0].pattern
    assert (pattern.when, pattern.contrast) == ("with a size of 30 elements", ["a size of 7 elements"])


def test_the_passes_of_a_lone_rank_bear_out_no_condition():
    failing = [record for size in (2, 3, 4) for record in sample(9, "fail", size, dtype="bool")]
    assert "dtype" not in findings(failing + sample(40, "pass", 1, dtype="int8"))[0].pattern.values


def test_a_value_that_shows_another_fault_is_not_offered_as_passing():
    records = [*sample(20, "fail", dtype="bool"), *sample(20, "pass", dtype="int8")]
    records += [*sample(20, "pass", dtype="int32"), *sample(1, "crash", dtype="int32")]
    assert findings(records)[0].pattern.contrast == ["dtype int8"]


def test_no_two_findings_share_a_title():
    crashes = [failed(record, None, "crash") for record in PASSING[:2]]
    crashes[1].ranks[0].exit = "SIGABRT"
    known = [failed(record, known=True, reason=f"Fault {n}.") for n, record in enumerate(PASSING[2:4])]
    both = [failed(case("gather/a/cpu/w2"), known=True, reason="Fault 0. Other.")]
    titles = [finding.title for finding in findings([*crashes, *known, *both, failed(PASSING[4])])]
    assert len(titles) == len(set(titles)) == 6
    assert "crash in allreduce (SIGABRT)" in titles
