"""A soak beside a bare loop, and its memory over ten times the duration: python benchmarks/soak.py [SECONDS]"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD, SIZES, ROUNDS = 4, (2**10, 2**20), 7


def bare_rank(rank: int, directory: str) -> None:
    """Like a soak, it cycles through buffers, so that neither finds its data in a cache."""
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=WORLD)
    medians = []
    for size in SIZES:
        tensors, times = [torch.zeros(size // 4) for _ in range(16)], []
        for tensor in tensors * 25:
            start = time.monotonic()
            dist.all_reduce(tensor)
            times.append(time.monotonic() - start)
        total = torch.tensor(times)
        dist.all_reduce(total)
        medians.append(float(total.median()) / WORLD)
    if rank == 0:
        Path(directory, "bare.json").write_text(json.dumps(medians))


def bare() -> list[float]:
    with tempfile.TemporaryDirectory() as directory:
        mp.start_processes(bare_rank, (directory,), WORLD, start_method="fork")
        return list(json.loads(Path(directory, "bare.json").read_text()))


def soak(seconds: float, watch: bool = False) -> tuple[list[float], float, int]:
    """The median latencies, the peak of the proportional memory of all its processes, and the results' size.

    The memory is read only with `watch`, since that slows the ranks down.
    """
    with tempfile.TemporaryDirectory() as directory:
        options = [f"--duration={seconds}", f"--sizes={','.join(map(str, SIZES))}", f"--world-sizes={WORLD}"]
        command = [sys.executable, "-m", "conformance", "soak", "--collectives=allreduce", *options]
        run, peak = psutil.Popen([*command, f"--report-dir={directory}"], stdout=subprocess.DEVNULL), 0
        while watch and run.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = run.children(recursive=True)
                # Once the ranks have gone, the report is being written, which takes the same whatever came before.
                if len(family) > WORLD:
                    peak = max(peak, sum(each.memory_full_info().pss for each in (run, *family)))
            with contextlib.suppress(psutil.TimeoutExpired):
                run.wait(2)
        run.wait()
        text = Path(directory, "results.jsonl").read_text()
    return [each["median"] for each in json.loads(text.splitlines()[-2])["series"]], peak / 2**20, len(text)


if __name__ == "__main__":
    short = float(sys.argv[1]) if sys.argv[1:] else 8
    rounds = [(bare(), soak(short)) for _ in range(ROUNDS)]
    for index, size in enumerate(SIZES):
        floor = statistics.median(theirs[index] for theirs, _ in rounds)
        ours = statistics.median(ours[0][index] for _, ours in rounds)
        print(
            f"{size:>8} bytes: bare {floor * 1000:.2f} ms, soak {ours * 1000:.2f} ms, {ours / floor:.2f} times",
            flush=True,
        )
    for seconds in (short, 10 * short):
        _, memory, length = soak(seconds, watch=True)
        print(f"{seconds:g} s: {memory:.0f} MiB of memory, {length:,} bytes of results")
