"""Placement, leasing, skipping and the NCCL adapters, none of which needs a GPU."""

import os
import queue
import tempfile
import threading
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
from msgspec.structs import replace

from backends.native import nccl
from conformance import Capabilities, Rendezvous, load_adapter
from conformance.execute.eligibility import not_possible
from conformance.known.failure_files import shipped_entries
from conformance.known.failures import KnownFailures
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


@pytest.mark.parametrize("lazy", [False, True])
def test_nccl_connects_eagerly_and_under_a_timeout_unless_asked_to_be_lazy(monkeypatch, lazy):
    given, device = {}, torch.device("cuda", 1)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(nccl, "implementation", lambda: "legacy")
    monkeypatch.setattr(Rendezvous, "store", lambda self: None)
    monkeypatch.setattr(
        torch.distributed, "init_process_group", lambda name, **options: given.update(options)
    )
    load_adapter("nccl").connect(Rendezvous(0, 2, "", timedelta(seconds=10), device, lazy=lazy))
    bound = given.get("device_id"), os.environ.get("TORCH_NCCL_NONBLOCKING_TIMEOUT")
    assert bound == ((None, None) if lazy else (device, "10"))


def test_nccl2_is_not_credited_with_connecting_lazily(monkeypatch):
    monkeypatch.setattr(nccl, "implementation", lambda: "nccl2")
    with pytest.raises(NotImplementedError, match="always makes its communicator"):
        load_adapter("nccl").connect(
            Rendezvous(0, 2, "", timedelta(seconds=10), torch.device("cuda"), lazy=True)
        )


def test_the_nccl_group_of_torchft_is_asked_for_the_error_that_it_hides():
    adapter, errors = load_adapter("torchft-nccl"), [RuntimeError("aborted"), None]
    group = adapter.group_type(SimpleNamespace(errored=errors.pop))
    assert adapter.capabilities.fault_model == "swallows"
    assert group.error() is None and adapter.is_disconnection(group.error())


@pytest.mark.parametrize("spec", ["nccl", "torchft-nccl"])
def test_an_aborted_communicator_is_no_refusal(spec):
    lost = load_adapter(spec).is_disconnection
    assert lost(RuntimeError("NCCL communicator was aborted on rank 1. "))
    assert lost(RuntimeError("NCCL error: remote process exited or there was a network error"))
    assert not lost(RuntimeError("Cannot use ReduceOp.BAND with NCCL"))


@pytest.mark.parametrize(
    ("case", "left_out_by"),
    [
        ("sendrecv/pending-float32-async/cuda/w2", ["nccl", "torchft-nccl"]),
        ("related/allreduce-members/cuda/w3", ["nccl"]),
        ("identity/members/cuda/w3", ["nccl"]),
        ("sendrecv/ring-float32-async/cuda/w2", []),
    ],
)
def test_nccl_is_not_asked_for_what_must_deadlock_on_it(case, left_out_by):
    def leaves_out(spec):
        entries = shipped_entries(load_adapter(spec).known_failures, spec, {"torch": "2.13.0"})
        return KnownFailures(entries).not_run(catalog.build(case))

    assert list(filter(leaves_out, ["nccl", "torchft-nccl"])) == left_out_by
