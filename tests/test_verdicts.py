"""Each verdict on real ranks; and that one case's trouble never changes the next one's verdict."""

from itertools import zip_longest

import pytest
from msgspec.structs import replace

from conformance.suite import catalog
from conftest import FIXTURES

PLAIN = "allreduce/sum-float32/cpu/w3"
HANGING = ("n103", "n108")


@pytest.fixture(scope="module")
def moody(runner_of, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("ranks"))
        return runner_of(f"{FIXTURES / 'quirks.py'}:Moody")


@pytest.fixture
def examine(moody):
    def examine(case_id):
        # Only a case that is meant to hang gets a short deadline, which a busy machine could miss.
        usual = moody.executor.ranks.options
        with pytest.MonkeyPatch.context() as patch:
            if any(word in case_id for word in HANGING):
                patch.setattr(moody.executor.ranks, "options", replace(usual, timeout_scale=0.1))
            return moody.run(catalog.build(case_id), 0).record

    return examine


@pytest.mark.parametrize(
    ("words", "verdict", "clause", "advisories", "says"),
    [
        ("float32-n101", "fail", "values.reduced", [], "rank 0 output[0] is 1e+30, expected"),
        ("float32-n102", "crash", "liveness.survives", [], "rank 2 died in allreduce: SIGSEGV"),
        ("float32-n103", "hang", "liveness.returns", [], "no answer in allreduce"),
        ("float32-n104", "error", "refusal.declared", [], "ranks 0, 1, 2 raised in allreduce: ValueError"),
        ("int16-n104", "unsupported", None, [], "will not"),
        ("float32-n105-column", "unsupported", None, [], "rank 2 raised"),
        ("int16-n106", "error", "refusal.declared", [], "Connection reset"),
        ("int16-n107", "fail", "values.reduced", [], "in the health check after it"),
        ("float32-n108", "hang", "liveness.returns", [], "no answer in allreduce"),
        ("float32-n109", "crash", "liveness.survives", [], "died in allreduce"),
        ("float32-1024gib", "skipped", None, [], "GiB of memory"),
    ],
)
def test_verdict(examine, words, verdict, clause, advisories, says):
    record = examine(f"allreduce/sum-{words}/cpu/w3")
    assert (record.verdict, record.clause) == (verdict, clause)
    assert [each for each in record.advisories if each != "refusal.untouched"] == advisories
    assert says in record.message
    after = examine(PLAIN)
    assert (after.verdict, after.advisories) == ("pass", [])
    if verdict == "hang":
        assert "in forever" in record.ranks[2].stack and "in all_reduce" in record.ranks[0].stack


def test_a_rank_that_allocates_without_end_is_ended(runner_of, quirk):
    # With the full deadline, since a machine may take seconds to hand out this much memory.
    runner = runner_of(quirk("Moody"), rank_memory=2**30)
    record = runner.run(catalog.build("allreduce/sum-float32-n111/cpu/w3"), 0).record
    assert (record.verdict, record.advisories) == ("crash", []) and "see --rank-memory" in record.message
    assert runner.run(catalog.build(PLAIN), 0).record.verdict == "pass"


def test_lazy_imports_are_made_before_the_call_that_needs_them(runner_of, quirk):
    runner = runner_of(quirk("Lazy"))
    plain, functional = catalog.build(PLAIN), catalog.build("allreduce/functional-sum-float32/cpu/w3")
    records = [runner.run(plain, 0, (functional, 0)).record, runner.run(functional, 0).record]
    assert [record.verdict for record in records] == ["pass", "pass"]


def test_ranks_stay_warm_through_passes_and_clean_refusals(examine):
    pools = {
        examine(case_id).pool
        for case_id in (PLAIN, "allreduce/sum-int16/cpu/w3", "gather/int8/cpu/w3", PLAIN)
    }
    assert len(pools) == 1


def test_ranks_that_refuse_at_different_points_are_not_blamed_for_the_next_call(examine):
    # The last rank refuses the layout when it is called, and the others the dtype when they wait.
    record = examine("alltoall/single-float8_e4m3fn-column-inputs-on_last-async/cpu/w3")
    assert (record.verdict, record.advisories) == ("unsupported", [])


def test_a_case_that_is_begun_early_keeps_its_own_verdict_and_output(moody):
    sizes = (30, 114, 30, 101, 30, 102, 30, 104, *(30, 114) * 100)
    queue = [(catalog.build(f"allreduce/sum-float32-n{n}/cpu/w3".replace("-n30", "")), 0) for n in sizes]
    records = [moody.run(*each, following).record for each, following in zip_longest(queue, queue[1:])]
    assert [r.verdict for r in records] == [
        {101: "fail", 102: "crash", 104: "error"}.get(n, "pass") for n in sizes
    ]
    assert [any("a word" in rank.output for rank in r.ranks) for r in records] == [n == 114 for n in sizes]


def test_a_wrong_guess_at_the_next_case_changes_nothing(moody):
    plain, wrong = catalog.build(PLAIN), catalog.build("allreduce/sum-float32-n101/cpu/w3")
    moody.run(plain, 0, following=(wrong, 0))
    assert moody.run(plain, 0, following=(plain, 0)).record.verdict == "pass"
    assert moody.run(wrong, 0).record.verdict == "fail"


def test_right_but_undeclared_is_a_pass_with_a_note(examine):
    record = examine("allgather/float32-column/cpu/w3")
    assert record.verdict == "pass" and "does not declare" in record.note


def test_output_is_kept_with_its_case_from_start_up_on_and_bounded(examine):
    assert [rank.output for rank in examine("barrier/plain/cpu/w2").ranks] == [
        "hello from 0\n",
        "hello from 1\n",
    ]
    flooded = examine("allreduce/sum-float32-n110/cpu/w2")
    output = flooded.ranks[0].output
    assert flooded.verdict == "pass" and len(output) < 20_000
    assert output.startswith("first") and output.endswith("last\n") and "\\xff" in output
    assert not examine("barrier/plain/cpu/w2").ranks


@pytest.mark.parametrize(
    ("case_id", "clause", "says"),
    [
        ("allreduce/sum-float32-column/cpu/w2", "buffers.bounds", "still its own input"),
        (
            "allreduce/sum-float32-transposed-on_last/cpu/w2",
            "buffers.order",
            "rank 1 was read in storage order",
        ),
        ("scatter/float32-transposed-inputs/cpu/w2", "buffers.order", "in storage order"),
        ("reduce_scatter/single-sum-float32-async/cpu/w2", "async.completed", "not complete after its wait"),
        ("allreduce/max-float32-nan/cpu/w2", "values.nan_minmax", "expected nan"),
        ("allreduce/autograd-max-float32/cpu/w2", "gradients.adjoint", "gradient["),
        (
            "broadcast/autograd_functional-float32/cpu/w2",
            "gradients.adjoint",
            "only this rank's own loss counted",
        ),
    ],
)
def test_the_default_profile_finds_and_explains_gloos_real_faults(
    examine, default_ids, case_id, clause, says
):
    record = examine(case_id)
    assert case_id in default_ids or case_id.replace("max", "min") in default_ids
    assert clause in (record.clause, *record.advisories) and says in record.message


@pytest.fixture(scope="module")
def default_ids():
    return {case.id for case in catalog.profile_cases(catalog.Options(), ["cpu"], catalog.Capabilities())}


def test_a_fault_case_records_its_timeline_and_times(examine):
    record = examine("recovery/recreate-stop-replaced/cpu/w3")
    assert record.verdict == "pass" and record.recovery_seconds > 0
    # Only the library's timeout, of at least a second, can reveal a stopped peer.
    assert record.detection_seconds > 0.9
    assert [(event.rank, event.what) for event in record.timeline if event.outcome == "fault"] == [
        (0, "stop")
    ]
    assert {event.rank for event in record.timeline if event.outcome == "raised"} == {1, 2}


def test_a_fault_that_does_not_land_is_skipped_and_never_a_pass(examine, monkeypatch):
    from conformance.disturb import inject, timing

    attempts = []

    def miss(*_):
        attempts.append(1)
        raise inject.Missed("too slow")

    monkeypatch.setattr(timing, "_await_transfer", miss)
    record = examine("fault/broadcast-kill-transfer-leaf/cpu/w2")
    assert (record.verdict, record.message) == (
        "skipped",
        "the fault did not land: too slow",
    ) and len(attempts) > 1
