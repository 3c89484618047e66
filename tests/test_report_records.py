"""What a run records for its report's sake."""

import pytest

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
