"""The harness's speed and memory, side by side with its floor and its peers.

python benchmarks/harness.py [interrupt] [smoke] [default] [memory] [scale]; the words add the longer measurements.
PyTorch's test classes need `pip install expecttest`.
"""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from conformance.execute.executor import Executor
from conformance.execute.startup import Backends
from conformance.options import Options
from conformance.suite import catalog

CASE = "allreduce/sum-float32-1kib/cpu/w4"
COLLCONF = str(Path(sys.executable).parent / "collconf")
ROUNDS = 5


def peer(*arguments: str) -> float:
    command = [sys.executable, str(Path(__file__).with_name("peers.py")), *arguments]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-1])


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def collconf(*arguments: str) -> float:
    return timed(lambda: subprocess.run([COLLCONF, *arguments], stdout=subprocess.DEVNULL, check=True))


def per_case(directory: str, case: str = CASE, count: int = 4000, *more: str) -> float:
    """What more cases add to a whole run: collection, running, recording and the report."""
    run = ["run", "-n0", f"--case={case}", f"--report-dir={directory}", *more]
    return (collconf(*run, f"--repeat={count + 1}") - collconf(*run)) / count


def replacing_ranks() -> float:
    with contextlib.closing(Backends(["gloo"], Options())) as backends:
        runner, case = Executor(backends.targets[0], Options()), catalog.build(CASE)
        runner.run(case, 0)
        return statistics.median(timed(lambda: (runner.ranks.end(), runner.run(case, 0))) for _ in range(15))


def stopping(directory: str, finished: int = 15_000) -> float:
    """From Ctrl-C until the report is written, with about as many results as a default profile has."""
    results = Path(directory) / "results.jsonl"
    results.unlink()
    command = [
        COLLCONF,
        "run",
        "--case=barrier/plain/cpu/w1",
        f"--repeat={2 * finished}",
        f"--report-dir={directory}",
    ]
    run = subprocess.Popen(
        ["env", "--default-signal=INT", *command], stdout=subprocess.DEVNULL, start_new_session=True
    )
    while run.poll() is None and not (results.exists() and results.read_bytes().count(b"\n") > finished):
        time.sleep(0.5)
    os.killpg(run.pid, signal.SIGINT)
    return timed(run.wait)


def watched(directory: str, *arguments: str) -> str:
    """A whole run, with the peak of the proportional memory of all its processes."""
    start, peak = time.perf_counter(), 0
    run = psutil.Popen([COLLCONF, "run", f"--report-dir={directory}", *arguments], stdout=subprocess.DEVNULL)
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(p.memory_full_info().pss for p in (run, *run.children(recursive=True))))
        with contextlib.suppress(psutil.TimeoutExpired):
            run.wait(3)
    seconds = time.perf_counter() - start
    end = json.loads((Path(directory) / "results.jsonl").read_text().splitlines()[-1])
    return f"{sum(end['counts'].values())} cases, {seconds:.0f} s, {peak / 2**30:.2f} GiB, exit {end['exit_code']}"


def main(directory: str, extras: list[str]) -> None:
    # In turns, so that a busy moment does not fall on one contender alone.
    rounds = [
        {
            "bare loop, SCHED_BATCH (the floor)": peer("floor", "2000", "batch"),
            "this suite": per_case(directory),
            "MultiProcContinuousTest": peer("continuous", "300"),
            "MultiProcContinuousTest, SCHED_BATCH": peer("continuous", "300", "batch"),
        }
        for _ in range(ROUNDS)
    ]
    deadlines = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
    deadlines["MultiProcessTestCase"] = peer("fresh", "1")
    for name, seconds in deadlines.items():
        print(f"{name:40}{seconds * 1000:9.2f} ms{seconds / next(iter(deadlines.values())):9.2f} x the floor")
    cold = statistics.median(
        collconf("run", f"--case={CASE}", f"--report-dir={directory}") for _ in range(ROUNDS)
    )
    print(f"one case from a cold start: {cold:.2f} s")
    print(f"replacing 4 ranks, and their first case: {replacing_ranks():.2f} s")
    print(f"collconf --help: {statistics.median(collconf('--help') for _ in range(9)):.2f} s", flush=True)
    if "interrupt" in extras:
        print(f"stopping after Ctrl-C: {stopping(directory):.1f} s", flush=True)
    for profile in (name for name in ("smoke", "default") if name in extras):
        print(f"{profile}: {watched(directory, f'--profile={profile}')}", flush=True)
    for repeat in (2000, 20_000) if "memory" in extras else ():
        print(f"one case repeated: {watched(directory, '-n0', f'--case={CASE}', f'--repeat={repeat}')}")
    for world in (8, 16, 32) if "scale" in extras else ():
        seconds = per_case(directory, f"allreduce/sum-float32-1mib/cpu/w{world}", 40, "--timeout-scale=4")
        print(f"1 MiB allreduce on {world} ranks: {seconds * 1000:.0f} ms a case")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, sys.argv[1:])
