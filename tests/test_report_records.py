"""What a run records for its report's sake."""

import shutil
import subprocess

import pytest

from conformance.record.replay_command import absolute_spec
from conformance.suite import catalog

PASSES = "allreduce/sum-float32/cpu/w2"


def test_a_run_names_its_job_and_says_what_each_scenario_tries(collconf):
    header = collconf.run(cases=[PASSES], env={"COLLCONF_JOB": "monday"}).lines[0]
    assert header["job"] == "monday"
    assert [name for name in catalog.SCENARIOS if not header["scenarios"][name]] == []


def test_a_fault_case_has_its_timeout_and_times_that_its_timeline_bears_out(collconf):
    names = "recovery/recreate-storeloss-permuted/cpu/w3", "cycles/recreate-kill/cpu/w2"
    unnoticed, cycles = map(collconf.run(cases=names).cases.get, names)
    assert unnoticed["timeout_seconds"] >= 1
    assert not {"detection_seconds", "recovery_seconds"} & set(unnoticed)
    fault = [event for event in cycles["timeline"] if event["outcome"] == "fault"][-1]
    noticed = next(e for e in cycles["timeline"] if e["outcome"] == "raised" and e["end"] >= fault["end"])
    assert cycles["detection_seconds"] == pytest.approx(noticed["end"] - fault["end"], abs=2e-4)
    assert cycles["recovery_seconds"] > 0


@pytest.mark.parametrize("backend", ["mine.py:Moody", "mine:Moody"])
def test_the_replay_command_works_from_another_directory(collconf, quirk, backend):
    shutil.copy(quirk("").rstrip(":"), collconf.directory / "mine.py")
    for name in ("early.py", "known.toml"):
        (collconf.directory / name).touch()
    options = f"--backend={backend}", "--preload=early.py", "--expect=known.toml"
    run = collconf.run(*options, cases=["allreduce/sum-float32-n101/cpu/w2"])
    command = run.records[0]["replay"].replace("collconf replay", f"{collconf.command[0]} replay")
    command += f" --history {run.directory}"
    again = subprocess.run(command, shell=True, cwd=collconf.temporary, capture_output=True, text=True)
    assert again.returncode == 1 and "expected" in again.stdout, again.stderr


def test_the_adapter_files_within_a_hierarchy_get_their_full_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert absolute_spec("hierarchy:gloo+mine.py:Mine") == f"hierarchy:gloo+{tmp_path}/mine.py:Mine"
