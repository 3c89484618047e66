"""The harness survives its users, its adapters and its machine.

The `collconf` fixture fails any test that leaves a process behind.
"""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from conformance.plugin import worker_count
from conftest import until

PASSES, DIGS_IN = "allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-n112/cpu/w3"


def dug_in(collconf, quirk, workers):
    """A run with one result recorded, whose ranks ignore signals, have grandchildren, and include a stopped one."""
    arguments = [f"--backend={quirk('Moody')}", f"-n{workers}", f"--case={PASSES}", f"--case={DIGS_IN}"]
    # A job that a shell has put in the background inherits an ignored SIGINT.
    prefix = ["env", "--default-signal=INT"]
    process = collconf.start("run", "--timeout-scale=100", *arguments, prefix=prefix, start_new_session=True)
    results = collconf.directory / "conformance-report" / "results.jsonl"
    until(
        lambda: (
            len(list(collconf.directory.glob("dug-in-*"))) == 3
            and results.exists()
            and PASSES in results.read_text()
        )
    )
    assert len(litter(collconf)) >= 3
    return process


def litter(collconf):
    """The temporary files of the run, and those of its ranks."""
    return [*collconf.temporary.iterdir(), *filter(os.path.exists, collconf.directory.glob("litter-*"))]


@pytest.mark.parametrize(
    ("number", "send", "workers"),
    [(signal.SIGINT, os.killpg, 2), (signal.SIGTERM, os.kill, 2), (signal.SIGINT, os.killpg, 0)],
)
def test_an_interrupt_ends_the_run_with_a_report_of_what_finished(collconf, quirk, number, send, workers):
    process = dug_in(collconf, quirk, workers)
    send(process.pid, number)
    run = collconf.finish(process)
    assert run.code == 2, run.output
    assert list(run.cases) == [PASSES] and run.lines[-1]["status"] == "interrupted"
    assert (run.directory / "index.html").exists()
    assert not litter(collconf)


def test_sigkill_of_pytest_leaves_no_process_and_readable_results(collconf, quirk):
    process = dug_in(collconf, quirk, 2)
    process.kill()
    assert list(collconf.finish(process).cases) == [PASSES]
    assert collconf("report", "conformance-report", "-o", "again").code == 0
    until(lambda: not litter(collconf))


def test_sigkill_of_a_worker_ends_the_run_loudly(collconf, quirk):
    process = dug_in(collconf, quirk, 1)
    next(
        child
        for child in psutil.Process(process.pid).children()
        if "forkserver" not in " ".join(child.cmdline())
    ).kill()
    run = collconf.finish(process)
    assert run.code == 3 and "worker died" in run.output and list(run.cases) == [PASSES]


def test_a_second_run_does_not_share_a_report_directory(collconf, quirk):
    process = dug_in(collconf, quirk, 0)
    second, elsewhere = collconf.run(cases=[PASSES]), collconf.run(cases=[PASSES], report="other")
    process.terminate()
    assert second.code == 4 and "another run" in second.output and elsewhere.code == 0
    assert collconf.finish(process).records[0]["backend"] == quirk("Moody")


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("import time; time.sleep(600)", "no answer in"),
        ("import os; os.abort()", "SIGABRT"),
        ("raise SystemExit(0)", "exit status 0"),
    ],
)
def test_an_adapter_that_hangs_or_dies_at_import_cannot_start(collconf, source, says):
    (collconf.directory / "mine.py").write_text(source)
    run = collconf.run("--backend=mine:Mine", "--timeout-scale=0.01")
    assert run.code == 4 and says in run.output


@pytest.mark.parametrize(
    ("name", "says"), [("HangsAtConnect", "no answer in connect"), ("CrashesAtConnect", "SIGABRT")]
)
def test_an_adapter_that_hangs_or_dies_at_connect_cannot_start(collconf, quirk, name, says):
    run = collconf.run(f"--backend={quirk(name)}", "--timeout-scale=0.01")
    assert run.code == 4 and says in run.output


@pytest.mark.parametrize(("name", "verdict"), [("HangsAtClose", "hang"), ("CrashesAtClose", "crash")])
def test_an_adapter_that_hangs_or_dies_at_close_costs_one_case(collconf, quirk, name, verdict):
    closes = "fault/barrier-kill-first-leaf/cpu/w2"
    run = collconf.run(f"--backend={quirk(name)}", "--timeout-scale=0.3", cases=[PASSES, closes])
    assert {case: record["verdict"] for case, record in run.cases.items()} == {
        PASSES: "pass",
        closes: verdict,
    }


def test_a_backend_that_always_hangs_is_given_up_on(collconf, quirk):
    run = collconf.run(
        f"--backend={quirk('Stuck')}", "--profile=smoke", "--timeout-scale=0.02", "--case=all*"
    )
    verdicts = [record["verdict"] for record in run.records]
    assert (
        run.code == 1 and verdicts.count("hang") == 2 and verdicts.count("skipped") == len(verdicts) - 2 > 100
    )
    assert "gave up on" in run.output


def test_a_full_disk_ends_the_run_with_a_message(collconf):
    (collconf.directory / "full").mkdir()
    (collconf.directory / "full" / "results.jsonl").symlink_to("/dev/full")
    run = collconf.run(cases=[PASSES], report="full")
    assert run.code == 3 and "No space left on device" in run.output and "Traceback" not in run.output


@pytest.mark.parametrize(("limit", "code"), [("256:256", 0), ("32:4096", 0), ("32:32", 4)])
def test_a_low_descriptor_limit_is_raised_or_named(collconf, limit, code):
    run = collconf.run(cases=["alltoall/float32/cpu/w8"], prefix=["prlimit", f"--nofile={limit}"])
    assert run.code == code and ("ulimit -n" in run.output) == bool(code), run.output


def test_a_path_with_spaces_and_other_letters(collconf, quirk):
    place = collconf.directory / "mein Prüfstand 測試"
    place.mkdir()
    shutil.copy(quirk("").rstrip(":"), place / "my adapter.py")
    run = collconf.run(
        f"--backend={place}/my adapter.py:Moody",
        cases=["allreduce/sum-float32-n101/cpu/w2"],
        report=place / "r é",
    )
    assert run.code == 1 and (place / "r é" / "index.html").exists()
    replay = run.records[0]["replay"].replace("collconf", collconf.command[0], 1)
    assert "expected" in subprocess.run(replay, shell=True, capture_output=True, text=True).stdout


def test_text_from_a_backend_stays_text_in_the_terminal(collconf, quirk):
    run = collconf.run(
        f"--backend={quirk('Moody')}",
        "-s",
        "--tb=short",
        cases=[f"allreduce/sum-float32-n{n}/cpu/w1" for n in (104,)],
    )
    assert run.code == 1 and "will not" in run.output and "\x1b[31m<b>" not in run.output
    assert "[rank 0] hello from 0" in run.output


def test_auto_workers_fit_the_cores_and_the_memory():
    gib = 2**30
    assert (worker_count(1, 8 * gib, 8), worker_count(2, 8 * gib, 8), worker_count(64, 512 * gib, 8)) == (
        1,
        3,
        16,
    )
    assert worker_count(64, 4 * gib, 8) == 4 and worker_count(64, 8 * gib, 128) == 1
