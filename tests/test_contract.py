"""The command line, the exit codes and the results file."""

import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PASSES, FAILS = "allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-column/cpu/w2"
REFUSED = "allreduce/sum-int16/cpu/w2"
FIELDS = {
    "backend",
    "case",
    "op",
    "device",
    "world_size",
    "verdict",
    "known",
    "clause",
    "advisories",
    "message",
    "seconds",
}


def test_a_run_leaves_results_a_page_and_a_matrix_and_nothing_else(collconf):
    run = collconf.run(
        "--junitxml=junit.xml",
        cases=[PASSES, FAILS, REFUSED],
        env={"RANK": "5", "MASTER_ADDR": "nowhere.invalid", "WORLD_SIZE": "9"},
    )
    assert run.code == 0, run.output
    assert (run.lines[0]["type"], run.lines[0]["schema"], run.lines[-1]["type"]) == ("run", 1, "end")
    assert all(record.keys() >= FIELDS for record in run.records)
    verdicts = {case: (record["verdict"], record["known"]) for case, record in run.cases.items()}
    assert verdicts == {PASSES: ("pass", False), FAILS: ("fail", True), REFUSED: ("unsupported", False)}
    assert "2 ranks" in run.output and str(run.directory / "index.html") in run.output
    assert (run.directory / "index.html").is_file()
    assert {path.name for path in collconf.directory.iterdir()} == {"tmp", "conformance-report", "junit.xml"}
    assert not list(collconf.temporary.iterdir())
    properties = ET.parse(collconf.directory / "junit.xml").findall(
        ".//testcase/properties/property[@name='verdict']"
    )
    assert sorted(each.get("value") for each in properties) == ["fail", "pass", "unsupported"]


def test_workers_change_no_verdict_and_no_evidence(collconf):
    selection = [
        "--profile=smoke",
        "--world-sizes=3",
        "--seed=7",
        "--case=scatter/float32*",
        "--case=search/allreduce*",
    ]
    alone, shared = (collconf.run(*selection, workers=n, report=f"n{n}") for n in (0, 2))

    def essence(run):
        return {
            case: (r["verdict"], r["clause"], r["message"], r.get("note")) for case, r in run.cases.items()
        }

    assert (alone.code, shared.code) == (0, 0) and essence(alone) == essence(shared)
    assert {"pass", "fail"} <= {record["verdict"] for record in alone.records}


def test_pytest_in_the_checkout_runs_the_suite_on_gloo(collconf):
    report = collconf.directory / "report"
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "--case",
        PASSES,
        f"--report-dir={report}",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (
        done.returncode == 0
        and "1 passed" in done.stdout
        and '"backend":"gloo"' in (report / "results.jsonl").read_text()
    )


def test_installing_the_package_changes_no_other_pytest_run(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--help"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "--junit-xml" in done.stdout and "--world-sizes" not in done.stdout


def test_an_unexpected_failure_is_exit_1_and_its_written_file_makes_it_known(collconf):
    (collconf.directory / "none.toml").touch()
    cases = [FAILS, PASSES, "scatter/float32-column/cpu/w2"]
    stopped = collconf.run("--expect=none.toml", "-x", cases=cases)
    assert (
        stopped.code == 1
        and stopped.lines[-1]["status"] == "stopped"
        and (stopped.directory / "index.html").exists()
    )
    first = collconf.run("--expect=none.toml", "--write-expect=mine.toml", cases=cases)
    assert first.code == 1 and "replay: collconf replay " in first.output and "Traceback" not in first.output
    again = collconf.run("--expect=none.toml", "--lf", "-k", "allreduce", cases=cases)
    assert list(again.cases) == [FAILS]
    assert collconf.run("--expect=mine.toml", cases=cases).code == 0


@pytest.mark.parametrize(
    ("entry", "arguments", "code"),
    [
        ('cases = ["barrier/plain/cpu/w1"]', [], 1),
        ('cases = ["barrier/plain/cpu/w1"]', ["--case=barrier/*"], 0),
        ('cases = ["barrier/plain/cpu/w1"]\nvarying = true\n', [], 0),
    ],
)
def test_an_entry_whose_cases_all_passed_is_stale(collconf, entry, arguments, code):
    text = f'[[failure]]\nreason = "Was broken."\nverdicts = ["fail"]\nclauses = ["barrier.waits"]\n{entry}'
    (collconf.directory / "known.toml").write_text(text)
    run = collconf.run("--profile=smoke", "--world-sizes=1", "--expect=known.toml", *arguments, *NO_FAILURES)
    assert run.code == code, run.output
    assert ("known.toml, line 1" in run.output) == bool(code)


#: With this file, Gloo's own faults are not what decides the exit code.
NO_FAILURES = [f"--expect={ROOT / 'tests' / 'fixtures' / 'only_barrier.toml'}"]


def test_nothing_ran_is_exit_5(collconf):
    assert collconf.run("--profile=smoke", "--case=nothing*", "--case=no/such/case").code == 5
    assert collconf.run(cases=["allreduce/sum-float32-1024gib/cpu/w2"]).code == 5


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["--backend=glo"], "Did you mean gloo?"),
        (["--backend=Uninstalled"], "pip install no-such-library"),
        (["--backend=c10d:nope"], "--preload"),
        (["--backend=broken.py:Mine"], "broken.py, line 2"),
        (["--backend=missing.py:Mine"], "no file missing.py"),
        (["--preload=no_such_module"], "--preload no_such_module does not import"),
        (["--world-sizes=0"], "'0' is not a whole number of at least 1"),
        (["--world-sizes=abc"], "'abc' is not a whole number"),
        (["--world-sizes=100000"], "GiB are available"),
        (["--report-dir=broken.py/report"], "is not a directory"),
        (["--report-dir=/proc/report"], "cannot write the report"),
        (["--expect=broken.py"], "broken.py, line 1"),
        (["--case=allreduce/float32/cpu/w2"], "did you mean"),
        (["--devices=nosuchdevice", "--backend=c10d:gloo"], "has no nosuchdevice device"),
    ],
)
def test_bad_input_is_one_message_and_exit_4(collconf, quirk, arguments, says):
    (collconf.directory / "broken.py").write_text("import os\nos.nonsense\n")
    earlier = collconf.directory / "conformance-report" / "results.jsonl"
    earlier.parent.mkdir()
    earlier.write_text("earlier")
    run = collconf("run", *(each.replace("Uninstalled", quirk("Uninstalled")) for each in arguments))
    assert run.code == 4 and says in run.output, run.output
    assert "Traceback" not in run.output and len(run.output.strip().splitlines()) <= 2
    assert earlier.read_text() == "earlier" and list(earlier.parent.iterdir()) == [earlier]


def test_several_backends_give_one_results_file(collconf, quirk):
    run = collconf.run(f"--backend=Gloo, c10d:gloo,{quirk('Weary')}", cases=[PASSES])
    assert [record["backend"] for record in run.records] == ["gloo", "c10d:gloo", quirk("Weary")]


def test_backends_says_what_runs_and_how_to_get_the_rest(collconf):
    lines = {line.split()[0]: line for line in collconf("backends").output.splitlines() if line[0] != " "}
    assert (
        "torch 2." in lines["gloo"]
        and "c10d:NAME" in lines["c10d"]
        and "not available" in lines["torchcomms"]
    )


def test_help_imports_nothing_heavy():
    code = "import sys, conformance.cli; print({'torch', 'pandas', 'numpy', 'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_pytest_process_never_imports_torch():
    code = "import sys, conformance.plugin; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
