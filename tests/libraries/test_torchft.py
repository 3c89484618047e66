from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import psutil
import pytest
import torch

from conformance import Rendezvous, Request, load_adapter

VARIANTS = Path(__file__).with_name("torchft_variants.py")


def world(server, size, seconds=60):
    address = server.open_rendezvous(size, "127.0.0.1")
    timeout, cpu = timedelta(seconds=seconds), torch.device("cpu")
    return [Rendezvous(rank, size, address, timeout, cpu, process=rank) for rank in range(size)]


def together(function, *arguments):
    with ThreadPoolExecutor(len(arguments[0])) as ranks:
        return list(ranks.map(function, *arguments))


def count(group):
    ones = torch.ones(1)
    group.allreduce(Request((), [ones], [ones], "sum"))
    return ones.item()


def test_a_group_that_does_nothing_passes_only_on_one_rank(collconf):
    calls = ["allreduce/sum-float32", "allgather/float32", "broadcast/float32", "alltoall/single-float32"]
    alone = [f"{call}/cpu/w1" for call in calls]
    pairs = [f"{call}/cpu/w2" for call in (*calls, "sendrecv/float32")]
    run = collconf.run(f"--backend={VARIANTS}:Dummy", cases=alone + pairs)
    verdicts = {case: record["verdict"] for case, record in run.cases.items()}
    assert verdicts == dict.fromkeys(alone, "pass") | dict.fromkeys(pairs, "fail")
    assert run.code == 1


def test_the_suite_finds_that_every_rank_is_rank_zero(collconf):
    run = collconf.run("--backend=torchft-gloo", cases=["identity/world/cpu/w2"])
    (record,) = run.records
    assert (record["verdict"], record["clause"], run.code) == ("fail", "groups.identity", 0)
    assert "rank 1 is told that it is rank 0" in record["message"]


def test_the_suite_finds_that_a_baby_group_takes_a_late_reply_for_the_next(collconf):
    # Its shutdown may sit out a poll of 10 s, which the shortened timeout and its slack must leave room for.
    run = collconf.run(
        f"--backend={VARIANTS}:ImpatientBaby",
        "--timeout-scale=2",
        cases=["fault/allreduce-late-between-root/cpu/w2"],
    )
    (record,) = run.records
    assert (record["verdict"], record["clause"], run.code) == ("fail", "faults.no_wrong_data", 0)


def test_a_baby_group_leaves_no_child_or_thread_and_raises_after_shutdown():
    adapter = load_adapter("torchft-baby-gloo")
    group = adapter.connect(*world(adapter, 1))
    child, thread = psutil.Process(group.pg._p.pid), group.pg._future_thread
    assert count(adapter.reconfigure(*world(adapter, 1))) == 1
    assert not thread.is_alive()
    assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    adapter.disconnect()
    with pytest.raises(OSError, match="closed"):
        count(group)


def test_a_reported_error_stays_until_the_group_is_reconfigured():
    adapter = load_adapter("torchft-swallowing")
    group = adapter.connect(*world(adapter, 1))
    adapter.abort()
    count(group)
    assert "gave up" in str(group.error())
    assert adapter.reconfigure(*world(adapter, 1)).error() is None
    adapter.disconnect()


def test_a_step_that_lost_a_replica_does_not_commit_and_the_next_quorum_does():
    server, *adapters = (load_adapter("torchft-managed") for _ in range(4))
    replicas = together(lambda adapter, place: adapter.connect(place), adapters, world(server, 3, seconds=3))
    assert together(count, replicas) == [3, 3, 3]

    adapters.pop(0).disconnect()
    survivors = replicas[1:]
    together(count, survivors)
    assert all(replica.error() for replica in survivors)
    assert [replica.end_step() for replica in survivors] == [False, False]

    assert (
        together(lambda adapter, place: adapter.reconfigure(place), adapters, world(server, 2)) == survivors
    )
    assert together(count, survivors) == [2, 2]
    assert [replica.end_step() for replica in survivors] == [True, True]
    for adapter in adapters:
        adapter.disconnect()


def test_a_replica_is_healed_and_wrong_healing_is_caught(collconf):
    run = collconf.run(f"--backend=torchft-managed,{VARIANTS}:Forgetful", cases=["healing/leaf/cpu/w3"])
    right, wrong = run.records
    assert (right["verdict"], wrong["verdict"]) == ("pass", "fail")
    assert "rank 2 weights before step 4" in wrong["message"]


def test_the_work_of_an_nccl_group_never_says_that_it_is_complete():
    from torchft.process_group import _WorkAcceleratorTimeout

    # The wrapper needs no GPU for this, so it gets a Work of Gloo's.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        gloo = torch.distributed.ProcessGroupGloo(torch.distributed.HashStore(), 0, 1)
    (work := gloo.allreduce([torch.ones(1)])).wait()
    assert work.is_completed()
    assert not _WorkAcceleratorTimeout(None, work, timedelta(seconds=1)).is_completed()
