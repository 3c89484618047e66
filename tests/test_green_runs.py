"""No slip in what a user types or keeps turns a failing run into a green one."""

import json
import signal
import sys

import pytest

from conformance.forkserver.memory import memory
from conftest import FIXTURES, until

PASSES, NAN = "allreduce/sum-float32/cpu/w2", "allreduce/max-float32-nan/cpu/w2"
COLUMN = "allreduce/sum-float32-column/cpu/w2"
#: 4 GiB of address space, and 30 s of CPU time.
CAPPED = ["prlimit", f"--as={4 * 2**30}", "--cpu=30"]


def test_written_known_failures_are_pinned_and_cover_required_advisories(collconf):
    (collconf.directory / "none.toml").touch()
    require = "--require=values.nan_minmax"
    assert (
        collconf.run("--expect=none.toml", require, "--write-expect=mine.toml", cases=[COLUMN, NAN]).code == 1
    )
    again = collconf.run("--expect=mine.toml", require, cases=[COLUMN, NAN])
    assert (
        again.code == 0 and again.cases[NAN]["required"] and "Not yet confirmed" in again.cases[NAN]["reason"]
    )
    assert (
        collconf.run(
            "--expect=mine.toml", f"--backend={FIXTURES / 'flaws.py'}:OtherFaults", cases=[COLUMN]
        ).code
        == 1
    )


def test_written_capabilities_keep_an_error_an_error(collconf, quirk):
    backend, error = f"--backend={quirk('Moody')}", "allreduce/sum-float64-n104/cpu/w2"
    first = collconf.run(backend, "--write-capabilities=measured.toml", cases=[PASSES, error])
    assert first.code == 1 and f"left for --write-expect: {error}" in first.output
    second = collconf.run(backend, "--capabilities=measured.toml", cases=[PASSES, error])
    assert second.code == 1 and second.cases[error]["verdict"] == "error"


def test_a_killed_run_leaves_no_green_page_of_the_run_before(collconf, quirk):
    earlier = collconf.run(cases=[PASSES])
    assert (earlier.directory / "badge.svg").exists()
    first, hangs = "allreduce/sum-float64/cpu/w2", "allreduce/sum-float32-n103/cpu/w3"
    process = collconf.start("run", "-n0", f"--backend={quirk('Moody')}", f"--case={first},{hangs}")
    until(lambda: first in (earlier.directory / "results.jsonl").read_text())
    process.send_signal(signal.SIGKILL)
    collconf.finish(process)
    assert [path.name for path in earlier.directory.iterdir() if path.is_file()] == ["results.jsonl"]


@pytest.mark.parametrize("workers", [0, 2])
def test_the_suite_runs_beside_a_users_own_tests(collconf, workers):
    (collconf.directory / "test_mine.py").write_text("def test_mine():\n    assert 1 + 1 == 2\n")
    (collconf.directory / "none.toml").touch()
    collconf.command = [sys.executable, "-m", "pytest", "-p", "conformance.plugin", "test_mine.py"]
    options = ["--backend", "gloo", f"--case={PASSES},{COLUMN}", "--expect=none.toml", f"-n{workers}"]
    run = collconf("--pyargs", "conformance.suite", *options)
    assert run.code == 1 and "1 failed, 2 passed" in run.output and set(run.cases) == {PASSES, COLUMN}
    forgotten = collconf(*options)
    assert forgotten.code == 4 and "--pyargs conformance.suite" in forgotten.output


def test_a_pattern_that_matches_nothing_is_refused_with_the_nearest_id(collconf):
    run = collconf.run("--profile=smoke", "--case=allreduce/*,alreduce/*")
    assert run.code == 4 and "--case alreduce/* matches no case; the nearest id is allreduce/" in run.output


def test_an_empty_shard_of_a_selection_writes_its_results(collconf):
    runs = [
        collconf.run(f"--shard={index}/2", cases=[PASSES], report=f"../{collconf.mark}/{index}")
        for index in (1, 2)
    ]
    assert [run.code for run in runs] == [0, 0] and sorted(len(run.records) for run in runs) == [0, 1]
    assert [run.lines[-1]["status"] for run in runs] == ["finished"] * 2
    assert collconf.run("--shard=1/2", "--profile=smoke", "--case=nothing*").code == 5


def test_an_adapters_reset_is_shown(collconf):
    run = collconf.run(f"--backend={FIXTURES / 'flaws.py'}:Resetting", cases=[PASSES])
    assert "resets the library before every case: It empties the cache." in run.output


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run", "--case=allreduce/sum-float32/cpu/w2000"], "a world of 2000 needs"),
        (["replay", "allreduce/sum-float32/cpu/w2000"], "a world of 2000 needs"),
        (["run", "--case=sequence/mixed-66000/cpu/w999999"], "at most 65536 ranks"),
        (["run", "--repeat=1000000000"], "--repeat"),
        (["replay", "nested.json"], "not a saved counterexample"),
        (["replay", "wide.json"], "more than 65536 ranks"),
        (["replay", "endless.json"], "larger than"),
    ],
)
def test_an_absurd_request_is_refused_quickly(collconf, arguments, says):
    if "w2000" in arguments[-1] and memory().available > 90 * 2**30:
        arguments, says = [*arguments[:-1], arguments[-1] + "0"], says.replace("2000", "20000")
    (collconf.directory / "nested.json").write_text('{"other": ' + "[" * 100_000 + "]" * 100_000 + "}")
    case = {
        "id": "x",
        "op": "x",
        "world_size": 10**12,
        "steps": [{"type": "call", "op": "allreduce"}],
        "axes": {"scenario": "search"},
    }
    (collconf.directory / "wide.json").write_text(
        json.dumps({"backend": "gloo", "seed": 0, "counterexample": case})
    )
    (collconf.directory / "endless.json").symlink_to("/dev/zero")
    run = collconf(*arguments, prefix=CAPPED)
    assert run.code == 4 and says in run.output and "Traceback" not in run.output, run.output


@pytest.mark.parametrize(
    ("cgroup", "directory", "files"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        (
            "4:memory:/job",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_memory_limit_counts(tmp_path, cgroup, directory, files):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"3:cpu:/other\n{cgroup}\n")
    group = tmp_path / "sys/fs/cgroup" / directory
    (group / "step").mkdir(parents=True)
    (group / "step" / files[0]).write_text("max\n")
    for name, text in ((files[0], "1000"), (files[1], "900"), ("memory.stat", f"anon 600\n{files[2]} 300")):
        (group / name).write_text(f"{text}\n")
    assert memory(tmp_path) == (1000, 400)


def test_a_machine_that_cannot_fork_is_not_the_backends_fault(collconf):
    # The forkserver imports this before it forks the ranks.
    (collconf.directory / "full.py").write_text(
        "import os\nfrom backends.native import Gloo\n\n"
        "def fork():\n    raise BlockingIOError(11, os.strerror(11))\n\n"
        "os.fork = fork\n\nclass Full(Gloo):\n    imports = ('full',)\n"
    )
    run = collconf.run(
        "--backend=full:Full",
        cases=[PASSES],
        env={"PYTHONPATH": f"{collconf.directory}:{':'.join(sys.path)}"},
    )
    assert run.code == 3 and "the machine cannot start a process" in run.output, run.output
