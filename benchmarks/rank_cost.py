"""What one rank spends on making and checking a case's data, by world size. No collective runs.

python benchmarks/rank_cost.py
"""

import time

import numpy as np
import torch

from conformance.rank.checked_call import CheckedCall
from conformance.rank.invoke import RankCall
from conformance.spec.axes import Call

WORLDS = (4, 32, 1024)


def milliseconds(call: Call, world: int) -> float:
    best = float("inf")
    for seed in range(5):
        start = time.process_time()
        checked = CheckedCall(RankCall(call, tuple(range(world)), 0, 0, (seed,), torch.device("cpu")))
        for held in checked.allocations:
            if held.result:
                held.guarded.read()[:] = checked.reference.content(held.result)
        assert not checked.check(None)
        best = min(best, time.process_time() - start)
    return 1000 * best


if __name__ == "__main__":
    np.seterr(all="ignore")
    print(f"{'':34}" + "".join(f"{world:>6} ranks" for world in WORLDS))
    for op, form in (("allreduce", "plain"), ("allgather", "single"), ("alltoall", "single")):
        for size in ("n30", "16mib"):
            costs = (milliseconds(Call(op, form, size=size), world) for world in WORLDS)
            print(f"{f'{op} {size}':34}" + "".join(f"{cost:9.1f} ms" for cost in costs))
