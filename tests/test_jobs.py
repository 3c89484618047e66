"""The daily work of a backend's author, a library's maintainer and an operator, from the command line."""

import html
import re
import shutil
import subprocess

import pytest

import reports
from conftest import FIXTURES

PASSES = "allreduce/sum-float32/cpu/w2"
STUB = """\
[[failure]]
reason = "The barrier is a stub that hangs."
where = { op = "barrier" }
run = false
"""


def test_a_backend_with_only_allreduce_and_broadcast_reaches_a_green_run(collconf):
    shutil.copy(FIXTURES / "half_backend.py", collconf.directory)
    (collconf.directory / "half.toml").write_text(
        'fault_model = "none"\npromises = []\n[[supports]]\nop = ["allreduce", "broadcast"]\n'
    )
    (collconf.directory / "known.toml").write_text(STUB)
    half = ["--backend=c10d:half", "--preload=half_backend", "--expect=known.toml"]

    undeclared = collconf.run(*half, cases=[PASSES, "allgather/float32/cpu/w2"])
    assert undeclared.code == 1 and undeclared.cases["allgather/float32/cpu/w2"]["verdict"] == "error"

    # Gradients would find torch's own faults, and the store that it sends through takes no more than 8 MiB.
    smoke = [*half, "--profile=smoke", "--world-sizes=2", "--exclude=*autograd*,*mib*"]
    green = collconf.run(*smoke, "--capabilities=half.toml", "--write-capabilities=measured.toml", workers=2)
    assert green.code == 0, green.output
    assert green.cases["allgather/float32/cpu/w2"]["verdict"] == "unsupported"
    assert green.lines[0]["backends"][0]["library"]["path"].endswith("half_backend.py")
    barrier = green.cases["barrier/plain/cpu/w2"]
    assert barrier["verdict"] == "skipped" and "stub that hangs" in barrier["message"]

    double = ["allreduce/sum-float64/cpu/w2", "allreduce/max-float32/cpu/w2"]
    assert collconf.run(*half, "--capabilities=measured.toml", cases=double).code == 0
    lost = collconf.run(*half, "--capabilities=measured.toml", cases=double, env={"HALF_LOST": "1"})
    assert lost.code == 1 and [lost.cases[case]["verdict"] for case in double] == ["error", "unsupported"]


def test_history_reproduces_a_bug_that_needs_earlier_calls(collconf, quirk):
    backend, gather = f"--backend={quirk('Weary')}", "gather/float32/cpu/w2"
    run = collconf.run(backend, cases=["broadcast/float32/cpu/w2", "broadcast/int64/cpu/w2", gather])
    assert run.cases[gather]["verdict"] == "fail"
    assert collconf("replay", gather, backend).code == 0
    again = collconf("replay", gather, backend, "--history", "conformance-report")
    assert again.code == 1 and "first the 2 cases" in again.output and "never written" in again.output


def test_repeat_catches_a_bug_that_shows_one_time_in_twenty(collconf, quirk):
    run = collconf.run(
        f"--backend={quirk('Flaky')}", "--repeat=120", cases=["allreduce/sum-float32-n40/cpu/w2"]
    )
    failed = [record for record in run.records if record["verdict"] == "fail"]
    assert (
        run.code == 1
        and 1 <= len(failed) <= 20
        and len({record.get("seed", 0) for record in run.records}) == 120
    )
    assert re.search(rf"{len(failed)} of 120.*rank 1", run.output, re.DOTALL), run.output


def test_two_labelled_runs_appear_side_by_side_with_what_they_loaded(collconf):
    ring = collconf.run(
        "--label=Ring", cases=[PASSES], report="a", env={"GLOO_ALGO": "a ring", "PRIVATE": "hunter2"}
    )
    collconf.run(
        "--label=Tree", cases=[PASSES, "allreduce/sum-bool/cpu/w2"], report="b", env={"GLOO_ALGO": "tree"}
    )
    (loaded,) = ring.lines[-1]["loaded"]
    assert loaded["ranks"] == [0, 1] and loaded["library"]["settings"] == {"GLOO_ALGO": "a ring"}
    assert loaded["library"]["path"].endswith("torch/__init__.py") and "hunter2" not in str(ring.lines)
    assert "GLOO_ALGO=tree collconf replay" in (collconf.directory / "b" / "results.jsonl").read_text()
    assert collconf("report", "a", "b", "-o", "both").code == 0
    assert re.search(r"Ring.*\|.*Tree", (collconf.directory / "both" / "summary.md").read_text())
    assert set(reports.load(collconf.directory / "a", collconf.directory / "b")["label"]) == {"Ring", "Tree"}
    assert (
        "same build" not in collconf("diff", "a", "b").output
        and "same build" in collconf("diff", "a", "a").output
    )


def test_require_makes_an_advisory_fail_the_run(collconf):
    case = "allreduce/max-float32-nan/cpu/w2"
    assert collconf.run(cases=[case]).code == 0
    run = collconf.run("--require=values.nan_minmax", cases=[case])
    assert run.code == 1 and run.cases[case]["verdict"] == "pass" and "values.nan_minmax" in run.output


@pytest.mark.parametrize(
    ("version", "code", "covered"),
    [("1.2", 1, True), ("1.3", 0, False), ("1.0", 0, False), ("1.2.dev7", 0, True)],
)
def test_a_fixed_bug_is_only_a_note_on_another_release_or_a_development_build(
    collconf, quirk, version, code, covered
):
    run = collconf.run(
        f"--backend={quirk('Versioned')}", "--profile=smoke", "--world-sizes=1", env={"VERSIONED": version}
    )
    assert run.code == code and "Fixed by now" in run.output, run.output
    first = run.output.partition("= conformance =")[2].splitlines()[1]
    warning = f"The known failures do not cover versioned {version}, only &gt;=1.1, &lt;=1.2."
    assert first.startswith("note: " + html.unescape(warning)) != covered
    assert (warning in (collconf.directory / "conformance-report/index.html").read_text()) != covered


def test_a_debugged_rank_waits_and_has_breakpoints_and_no_deadline(collconf, quirk):
    arguments = [f"--backend={quirk('Moody')}", "--debug-rank=1", "--timeout-scale=0.0001"]
    process = collconf.start("replay", "allreduce/sum-float32-n113/cpu/w2", *arguments, stdin=subprocess.PIPE)
    run = collconf.finish(process, b"\np ('size', size)\ncontinue\n")
    assert run.code == 0 and "('size', 113)" in run.output and "gdb -p" in run.output, run.output
    assert re.search(r"rank 0 is process \d+", run.output)


def test_ranks_start_under_a_wrapper(collconf):
    wrapper = "sh -c 'echo wrapped; \"$@\"; exit $?' sh"
    run = collconf.run("--rank-wrapper", wrapper, cases=["fault/allreduce-kill-first-leaf/cpu/w2"])
    assert run.code == 0 and [rank["output"][:8] for rank in run.records[0]["ranks"]] == ["wrapped\n"] * 2
