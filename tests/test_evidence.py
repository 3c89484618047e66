"""What was seen to be wrong fails the run, wherever it was seen; and the right party is blamed."""

from itertools import zip_longest

import pytest
from msgspec.structs import replace

from conformance.errors import HarnessError
from conformance.execute.retry import should_retry
from conformance.judge.judgement import Problem
from conformance.judge.verdict import starvation
from conformance.pool.cpu_use import cpu_use
from conformance.protocol.messages import Scheduling
from conformance.suite import catalog
from conftest import FIXTURES

PLAIN, REFUSED = "allreduce/sum-float32/cpu/w2", "allreduce/avg-int32/cpu/w2"


def spec(name):
    return f"{FIXTURES / 'flaws.py'}:{name}"


def sized(size, dtype="float32"):
    return f"allreduce/sum-{dtype}-n{size}/cpu/w2"


@pytest.fixture(scope="module")
def start(runner_of, tmp_path_factory):
    def start(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(tmp_path_factory.mktemp("ranks"))
            return runner_of(spec(name))

    return start


@pytest.fixture(scope="module")
def flawed(start):
    return start("Flawed")


def records(runner, *case_ids, timeout_scale=1.0):
    """Of a run of these cases on new ranks, second records included."""
    ranks = runner.executor.ranks
    ranks.end()
    ranks.options = replace(ranks.options, timeout_scale=timeout_scale)
    queue = [(catalog.build(case_id), 0) for case_id in case_ids]
    finished = [runner.run(*each, following) for each, following in zip_longest(queue, queue[1:])]
    return [record for each in finished for record in (*each.late, each.record)]


@pytest.mark.parametrize(("size", "verdict"), [(211, "fail"), (212, "crash")])
def test_a_retry_that_passes_excuses_nothing(flawed, size, verdict):
    refused, once = records(flawed, REFUSED, sized(size, "float64"))
    assert (refused.verdict, once.verdict, once.unexpected) == ("unsupported", verdict, True)
    assert "did not repeat on fresh ranks" in once.note and REFUSED in once.note


@pytest.mark.parametrize(("size", "verdict"), [(201, "fail"), (202, "crash")])
def test_what_the_health_check_sees_fails_the_case_before_it(flawed, size, verdict):
    (record,) = records(flawed, sized(size, "int16"))
    assert (record.verdict, record.unexpected) == (verdict, True) and "health check" in record.message


def test_what_a_trial_call_sees_fails_the_program(start):
    first, second = records(start("WrongOnce"), "subgroup/tail/cpu/w3", "subgroup/head/cpu/w3")
    assert first.unexpected and "in a trial of gather/float32/cpu/w3" in first.message
    assert second.verdict == "pass"


def test_a_search_keeps_its_examples_advisories(flawed):
    (record,) = records(flawed, "search/reduce-brief/cpu/w3")
    assert record.verdict == "pass" and "buffers.reduce_input" in record.advisories
    assert "in the example reduce/" in record.message


def test_a_hang_is_forgiven_if_the_machine_starved_the_ranks(flawed):
    (record,) = records(flawed, sized(204), timeout_scale=0.2)
    assert (record.verdict, record.advisories) == ("pass", ["liveness.first_try"])
    assert "for a core" in record.message


def test_a_rank_that_spins_once_has_hung(flawed):
    *_, record = records(flawed, PLAIN, sized(205), timeout_scale=0.1)
    assert record.verdict == "hang" and "did not repeat" in record.note


@pytest.mark.parametrize(
    ("runnable", "ran", "waited", "turns", "sleeps", "starved"),
    [
        pytest.param(False, 0.1, 9, 30, 4, True, id="starved"),
        pytest.param(True, 0, 0, 0, 0, True, id="still waiting for its first turn"),
        pytest.param(False, 0, 0, 0, 0, False, id="asleep"),
        pytest.param(True, 0, 0, 1, 1, False, id="fell asleep"),
        pytest.param(True, 6, 4, 100, 0, False, id="spinning"),
        pytest.param(True, 1, 6, 3000, 3000, False, id="polling"),
    ],
)
def test_only_long_waits_for_a_core_are_starvation(runnable, ran, waited, turns, sleeps, starved):
    before = Scheduling(5, 5, 5, 5, runnable)
    after = Scheduling(5 + int(ran * 1e9), 5 + int(waited * 1e9), 5 + turns, 5 + sleeps)
    assert bool(starvation(cpu_use([{7: before}], [{7: after}], 10))) == starved


def test_a_retry_needs_something_to_learn():
    wrong, hang = Problem("fail", "values.moved", 0, 0, ""), Problem("hang", "liveness.returns", 0, 0, "")
    assert should_retry([wrong], [PLAIN]) and should_retry([hang._replace(starved="evidence")], [])
    assert not (should_retry([], [PLAIN]) or should_retry([wrong], []) or should_retry([hang], []))


@pytest.mark.parametrize("following", [(), (PLAIN,) * 3, ("barrier/plain/cpu/w3",)])
def test_a_write_after_a_single_call_fails_that_case(flawed, following):
    found = records(flawed, sized(213), *following, timeout_scale=20)
    assert [(r.case, r.clause) for r in found if r.unexpected] == [(sized(213), "buffers.released")]


def test_a_crash_after_the_last_case_is_seen(flawed):
    (record,) = records(flawed, sized(214), timeout_scale=20)
    assert record.verdict == "crash" and "SIGABRT" in record.message


def test_an_abort_that_never_returns_is_a_hang(flawed):
    (record,) = records(flawed, "fault/allreduce-abort-inflight-root/cpu/w3", timeout_scale=0.3)
    assert (record.verdict, record.clause) == ("hang", "faults.abort")


@pytest.fixture(scope="module")
def other_faults(start):
    return start("OtherFaults")


@pytest.mark.parametrize(
    "case_id",
    [
        "allreduce/sum-float32-column/cpu/w2",
        "broadcast/float32-column/cpu/w2",
        "allreduce/sum-bool/cpu/w2",
        "scatter/float32-n6000-transposed-inputs/cpu/w2",
        "reduce_scatter/stacked-sum-float32-scalar/cpu/w2",
        "sendrecv/anysource-float32-empty/cpu/w2",
    ],
)
def test_a_known_failure_excuses_its_own_fault_and_no_other(flawed, other_faults, case_id):
    (gloo,), (other,) = records(flawed, case_id), records(other_faults, case_id)
    assert gloo.known and other.unexpected and other.verdict == gloo.verdict


def test_a_declared_call_needs_its_method(start):
    misspelt, missing = records(
        start("Misspelt"), "allgather/float32/cpu/w2", "reduce_scatter/single-sum-float32/cpu/w2"
    )
    assert {(each.verdict, each.clause) for each in (misspelt, missing)} == {("error", "adapter.methods")}
    assert (
        "no allgather; is all_gather meant" in misspelt.message
        and "no reduce_scatter_single" in missing.message
    )


def test_an_accident_is_no_clean_refusal(flawed):
    accident, clean = records(flawed, sized(203, "int16"), sized(200, "int16"))
    assert (accident.verdict, accident.advisories, clean.advisories) == ("unsupported", ["refusal.clean"], [])


@pytest.mark.parametrize("size", ["", "n1000-"])
def test_a_call_that_worked_and_now_raises_is_an_error(flawed, size):
    worked, broke = records(
        flawed, "allgather/float64-column/cpu/w2", f"allgather/float64-{size}column/cpu/w2"
    )
    assert (worked.verdict, broke.verdict) == ("pass", "error") and "worked earlier" in broke.message


def test_a_clause_is_credited_only_where_it_could_have_failed(flawed):
    ids = ["float32-async/cpu/w2", "float32-n210-async/cpu/w2", "float32/cpu/w1", "float32-empty/cpu/w2"]
    polled, unpolled, alone, empty = records(flawed, *(f"allreduce/sum-{words}" for words in ids))
    assert set(polled.checked) - set(unpolled.checked) == {"async.completed", "liveness.connects"}
    assert "values.identical" in polled.checked and "values.identical" not in alone.checked
    assert "values.reduced" in alone.checked and "values.reduced" not in empty.checked
    assert records(flawed, "scan/sum-float32/cpu/w2")[0].checked == [
        "liveness.connects",
        "liveness.first_try",
    ]


@pytest.mark.parametrize("size", [206, 208])
def test_running_out_of_descriptors_is_the_machines_fault(flawed, size):
    with pytest.raises(HarnessError, match=r"the machine ran out.*Too many open files"):
        records(flawed, sized(size))


def test_asking_for_more_memory_than_any_machine_has_is_the_librarys(flawed):
    assert records(flawed, sized(207))[0].verdict == "error"


def test_flush_to_zero_in_the_library_leaves_the_reference_alone(flawed):
    # A reference that flushed too would have no denormal inputs in the second case, and see nothing.
    flushing = "allreduce/sum-float32-n215-denormals/cpu/w2"
    found = records(flawed, flushing, flushing, "allreduce/sum-float32-denormals/cpu/w2")
    assert [record.advisories for record in found] == [["values.denormals"], ["values.denormals"], []]


def test_a_failure_to_connect_is_reported_as_that_and_leaves_a_partial_run(collconf):
    run = collconf.run(
        f"--backend={spec('Flawed')}",
        "--profile=smoke",
        "--world-sizes=5",
        "--case=gather/int*,gather/float*",
    )
    failed = [record for record in run.records if record["verdict"] != "skipped"]
    assert (
        run.code == 1 and [(r["op"], r["clause"]) for r in failed] == [("connect", "liveness.connects")] * 3
    )
    left_out = [record["message"] for record in run.records if record["verdict"] == "skipped"]
    assert run.lines[-1]["left_out"] == len(left_out) > 0
    assert all(failed[-1]["case"] in message and "five is too many" in message for message in left_out)


def test_every_corruption_of_a_run_is_in_its_results(collconf):
    cases = [
        REFUSED,
        *(sized(size) for size in range(40, 60)),
        *(sized(size, "int16") for size in range(40, 60)),
    ]
    run = collconf.run(f"--backend={spec('Sometimes')}", cases=cases)
    corruptions = len((collconf.directory / "calls").read_text()) // 7
    assert (
        run.code == 1 and sum(len(record.get("mismatches", [])) for record in run.records) == corruptions > 4
    )
