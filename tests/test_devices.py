"""Strides, leasing and skipping, none of which needs a GPU."""

import queue
import tempfile
import threading

import pytest
from msgspec.structs import replace

from conformance import Capabilities
from conformance.execute.eligibility import not_possible
from conformance.options import Options
from conformance.pool.node import Node
from conformance.pool.placement import Lease, Slot, slots_of
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.suite import catalog


def node(name, *cards):
    return Node(name, "", "", devices={"cuda": list(cards)}, memory=2**40)


@pytest.fixture(autouse=True)
def own_locks(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.fixture(scope="module")
def gloo(runner_of):
    return runner_of("gloo")


def lease(nodes, count):
    return Lease(nodes, slots_of(nodes, "cuda"), count)


def test_neighbouring_ranks_are_on_different_machines():
    nodes = [node("a", 0, 1), node("b", 2, 3, 4)]
    assert slots_of(nodes, "cuda") == [
        (0, "cuda:0"),
        (1, "cuda:2"),
        (0, "cuda:1"),
        (1, "cuda:3"),
        (1, "cuda:4"),
    ]
    assert slots_of(nodes, "cpu") == [Slot(0, "cpu"), Slot(1, "cpu")]


def test_two_jobs_never_hold_one_device_and_a_third_waits_its_turn():
    nodes = [node("a", 0, 1, 2, 3)]
    first, second, granted = lease(nodes, 2), lease(nodes, 1), queue.Queue()
    assert not set(first.slots) & set(second.slots)
    threading.Thread(target=lambda: granted.put(lease(nodes, 3)), daemon=True).start()
    held = set(first.slots)
    first.release()
    third = granted.get(timeout=60)
    assert held < set(third.slots) and not set(third.slots) & set(second.slots)
    second.release()
    third.release()


def test_a_card_is_one_card_under_any_number(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    first = lease([node("a", 0)], 1)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6")
    second = lease([node("a", 0, 1)], 1)
    assert second.slots == [(0, "cuda:1")]
    first.release()
    second.release()


@pytest.mark.parametrize(
    ("exclusive", "world", "skipped"), [(True, 2, False), (True, 3, True), (False, 3, False)]
)
def test_a_case_that_needs_more_devices_than_there_are_is_skipped(gloo, exclusive, world, skipped):
    description = replace(
        gloo.executor.target.description, capabilities=Capabilities(exclusive_devices=exclusive)
    )
    target = replace(gloo.executor.target, description=description, nodes=[node("a", 0, 1)])
    reason = not_possible(catalog.build(f"allreduce/sum-float32/cuda/w{world}"), target)
    assert reason == ("it needs 3 cuda devices, and there are 2" if skipped else "")


def test_device_trials_are_in_the_profile_of_an_accelerator_only():
    def trials(device):
        return {
            case.axes.get("trial") for case in catalog.select(Options("smoke"), [device], Capabilities())
        } - {None}

    assert trials("xpu") == set(DEVICE_TRIALS) and not trials("cpu")


@pytest.mark.parametrize("trial", DEVICE_TRIALS)
def test_a_trial_raises_no_alarm_where_all_work_is_synchronous(gloo, trial):
    record = gloo.run(catalog.build(f"device/allgather-{trial}-async/cpu/w2"), 0).record
    assert record.verdict == "pass" and DEVICE_TRIALS[trial] in record.checked
