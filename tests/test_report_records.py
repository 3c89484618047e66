"""What a run records for its report's sake."""

from conformance.suite import catalog

PASSES = "allreduce/sum-float32/cpu/w2"


def test_a_run_names_its_job_and_says_what_each_scenario_tries(collconf):
    header = collconf.run(cases=[PASSES], env={"COLLCONF_JOB": "monday"}).lines[0]
    assert header["job"] == "monday"
    assert [name for name in catalog.SCENARIOS if not header["scenarios"][name]] == []
