"""What this suite's speed is compared with: a 1 KiB allreduce on 4 ranks, bare and in PyTorch's test classes.

python benchmarks/peers.py floor|continuous|fresh COUNT [batch]; it prints the seconds for each one.
"""

import os
import statistics
import sys
import tempfile
import time
import unittest

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.testing._internal.common_distributed import MultiProcContinuousTest, MultiProcessTestCase

RANKS, ELEMENTS = 4, 256


def _checked_allreduce(test: unittest.TestCase) -> None:
    tensor = torch.full((ELEMENTS,), dist.get_rank() + 1.0)
    dist.all_reduce(tensor)
    test.assertEqual(tensor, torch.full((ELEMENTS,), RANKS * (RANKS + 1) / 2))


class Continuous(MultiProcContinuousTest):
    world_size = RANKS

    @classmethod
    def backend_str(cls) -> str:
        return "gloo"

    def test_allreduce(self) -> None:
        _checked_allreduce(self)


class Fresh(MultiProcessTestCase):
    world_size = RANKS

    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()

    def test_allreduce(self) -> None:
        dist.init_process_group("gloo", f"file://{self.file_name}", rank=self.rank, world_size=RANKS)
        _checked_allreduce(self)
        dist.destroy_process_group()


def _bare_loop(rank: int, directory: str, count: int) -> None:
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=RANKS)
    tensor = torch.zeros(ELEMENTS)
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        dist.all_reduce(tensor)
    if rank == 0:
        print((time.perf_counter() - start) / count, flush=True)
    dist.barrier()


class _Timed(unittest.TestResult):
    ends: list[float]

    def stopTest(self, test: unittest.TestCase) -> None:
        self.ends.append(time.perf_counter())


def main(what: str, count: int, batch: bool) -> None:
    os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    if batch:
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if what == "floor":
        with tempfile.TemporaryDirectory() as directory:
            mp.start_processes(_bare_loop, (directory, count), RANKS, start_method="fork")
        return
    result = _Timed()
    result.ends = []
    # The first test also starts the ranks, and is not counted.
    tests = [{"continuous": Continuous, "fresh": Fresh}[what]("test_allreduce") for _ in range(count + 1)]
    unittest.TestSuite(tests).run(result)
    if not result.wasSuccessful() or result.skipped:
        sys.exit(str(result.errors + result.failures + result.skipped))
    print(statistics.mean(b - a for a, b in zip(result.ends, result.ends[1:], strict=False)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), "batch" in sys.argv)
