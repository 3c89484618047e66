"""The suite's device code, run unchanged on the simulated accelerator. None of this is a result on a GPU."""

import contextlib
import fcntl
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future

import pytest
from trials import HASTE, HERE, Trials

from conformance.execute.warm_ranks import LARGE
from conformance.generate.programs import stretch
from conformance.generate.signatures import largest_buffer
from conformance.options import Options
from conformance.pool.placement import lock_directory
from conformance.spec.axes import Call
from conformance.spec.case import Case
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.suite import catalog
from conftest import until

SIM = f"{HERE / 'sim.py'}:Sim"
ON_TWO = [
    "allreduce/sum-float32/sim/w2",
    "allreduce/sum-float32-column/sim/w2",
    "allgather/autograd-float32/sim/w2",
    "training/data_parallel-float32-world/sim/w2",
    *(f"handle/allreduce-{how}/sim/w2" for how in ("twice", "poll", "future", "callback", "timeout")),
    *(f"device/{op}-{trial}-async/sim/w2" for op in ("allgather", "sendrecv") for trial in DEVICE_TRIALS),
    *(f"device/allreduce-{trial}-blocking/sim/w2" for trial in ("producer", "consumer")),
    *(f"graph/allgather-{mix}-n30-blocking/sim/w2" for mix in ("alone", "eager", "graphs")),
    "graph/sendrecv-eager-n30-async/sim/w2",
]
KILL = "fault/allreduce-kill-between-leaf/sim/w3"
REFUSED = {"operator": "band", "dtype": "int32"}


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture(scope="module")
def trials():
    with contextlib.closing(Trials()) as started:
        yield started


def records(trials, name, *cases, scale=1):
    return list(trials.records(name, [catalog.build(c) if isinstance(c, str) else c for c in cases], scale))


def outcome(record):
    return record.verdict, *record.broken, *record.advisories


def in_background(function, *arguments):
    """Unlike an executor's thread, this one does not hold up the end of a test that has found a deadlock."""
    future = Future()
    threading.Thread(target=lambda: future.set_result(function(*arguments)), daemon=True).start()
    return future


def test_the_simulator_runs_late_reuses_blocks_and_replays():
    script = """
import torch
from simulated.tensors import register
register()
sim, side = torch.sim, torch.sim.Stream()
tensor = torch.zeros(4).to("sim")
with sim.stream(side):
    tensor.add_(1)
assert not side.query() and tensor.cpu().tolist() == [0] * 4
sim.current_stream().wait_stream(side)
assert tensor.cpu().tolist() == [1] * 4 and side.query()
address = torch.empty(4, device="sim").data_ptr()
assert torch.empty(4, device="sim").data_ptr() == address != tensor.data_ptr()
with sim.graph(graph := sim.SIMGraph()):
    tensor.mul_(2)
graph.replay(), graph.replay()
print(tensor.cpu().tolist())
"""
    finished = subprocess.run([sys.executable, "-c", script], cwd=HERE, capture_output=True, text=True)
    assert finished.stdout == "[4.0, 4.0, 4.0, 4.0]\n", finished.stderr


def test_a_correct_library_passes_on_one_set_of_ranks(collconf):
    run = collconf.run("--backend", SIM, "--devices", "sim", cases=ON_TWO)
    assert run.code == 0, run.output
    assert {(record["verdict"], *record["advisories"]) for record in run.records} == {("pass",)}
    checked = {clause for record in run.records for clause in record["checked"]}
    assert {
        f"devices.{name}" for name in ("producer", "consumer", "lifetime", "placement", "graphs")
    } <= checked
    assert len({record["pool"] for record in run.records}) == 1


def test_ranks_share_one_card_only_when_asked(collconf, trials):
    cases = ["allreduce/sum-float32/sim/w3", "graph/allreduce-eager-n30-blocking/sim/w2"]
    run = collconf.run("--backend", SIM, "--devices=sim", "--device-ids=0", "--share-devices", cases=cases)
    assert [record["verdict"] for record in run.records] == ["pass", "pass"], run.output
    with contextlib.closing(trials.executor("Sim", trials.target("Sim", cards=1), Options())) as executor:
        assert executor.run(catalog.build(cases[0]), 0).judgement.verdict == "skipped"


def test_a_refusal_does_not_restart_the_ranks(trials):
    plain = "allreduce/sum-float32/sim/w2"
    ran = records(
        trials, "Sim", plain, "allreduce/band-int32/sim/w2", "allreduce/bor-int64-async/sim/w2", plain
    )
    assert [record.verdict for record in ran] == ["pass", "unsupported", "unsupported", "pass"]
    assert len({record.pool for record in ran}) == 1


def test_a_refusal_is_not_blamed_for_our_own_queued_work(trials):
    producer = Case("producer", "allreduce", 2, (Call("allreduce", trial="producer", **REFUSED),), "sim")
    with contextlib.closing(trials.executor("Sim", trials.target("Sim"), Options())) as executor:
        judgement = executor.run(producer, 0).judgement
        assert (judgement.verdict, judgement.advisories) == ("unsupported", [])
        # The call before the refused one is still only queued.
        steps = stretch(Call("allgather"), Call("allreduce", **REFUSED))
        judgement = executor.ranks.attempt(
            Case("late", "allreduce", 2, tuple(steps), "sim"), 0, False
        ).judgement
        assert (judgement.verdict, judgement.problems) == ("unsupported", [])


def test_two_workers_with_one_card_do_not_deadlock_on_large_cases(trials, tmp_path):
    def someone_waits_for_a_card():
        with (lock_directory() / "turn").open("a") as turn:
            try:
                fcntl.flock(turn, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    target, large = trials.target("Sim", cards=1), catalog.build("allreduce/sum-float32-8mib/sim/w1")
    assert largest_buffer(large) >= LARGE
    warm, waiting = (trials.executor("Sim", target, Options(), str(tmp_path / "large")) for _ in range(2))
    with contextlib.closing(waiting):
        with contextlib.closing(warm):
            warm.run(catalog.build("allreduce/sum-float32/sim/w1"), 0)
            second = in_background(waiting.run, large, 0)
            until(someone_waits_for_a_card)
            assert in_background(warm.run, large, 0).result(60).judgement.verdict == "pass"
        assert second.result(60).judgement.verdict == "pass"


def test_calls_in_flight_really_overlap(trials):
    name, case = "AsyncCallsShareScratch", catalog.build("inflight/allreduce-10-same-forward/sim/w2")
    with contextlib.closing(trials.executor(name, trials.target(name), Options())) as executor:
        assert {problem.clause for problem in executor.run(case, 0).judgement.problems} == {
            "async.independent"
        }


def test_messages_arrive_though_their_handles_are_dropped(trials):
    (record,) = records(trials, "Sim", "mishandled/sendrecv-dropped/sim/w2")
    assert outcome(record) == ("pass",)


def test_a_stream_that_a_lost_peer_blocks_is_not_waited_for(trials):
    ran = records(trials, "Sim", KILL, "isolation/allreduce-kill-around/sim/w3")
    assert [outcome(record) for record in ran] == [("pass",), ("pass",)]


def test_a_handle_is_asked_whether_it_is_complete_once_its_stream_has_run(trials):
    (record,) = records(trials, "Sim", "allreduce/sum-float32-async/sim/w2")
    assert outcome(record) == ("pass",) and "async.completed" in record.checked


def test_connecting_must_time_out_if_it_is_eager_and_should_if_it_is_lazy(trials):
    cases = "fault/allreduce-kill-formation-root/sim/w2", "lazy_connect/allreduce-kill/sim/w2"
    assert [outcome(record) for record in records(trials, "Sim", *cases)] == [("pass",), ("pass",)]
    eager, lazy = records(trials, "LazyConnectHasNoTimeout", *cases, scale=4 * HASTE)
    assert outcome(eager) == ("pass",)
    assert (lazy.verdict, lazy.advisories) == ("pass", ["faults.lazy_connect"])


def test_a_hidden_error_is_asked_for_once_the_stream_has_run(trials):
    ran = records(trials, "Swallowing", KILL, "fault/allreduce-kill-inflight-rank0/sim/w3")
    assert [outcome(record) for record in ran] == [("pass",), ("pass",)]
