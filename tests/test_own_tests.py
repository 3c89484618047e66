"""The suite inside a user's own tests: beside them, from them, and with their own programs."""

import sys

import pytest

import conformance
from conformance.errors import UsageError
from conformance.suite import catalog

GOOD, BAD = "allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-s2x3/cpu/w2"
MINE = f"""
def test_passes(tmp_path):
    assert tmp_path.is_dir()

def test_fails():
    assert "mine" == "wrong"

def test_warm(run_case):
    assert run_case("{GOOD}").verdict == "pass"

def test_regression(run_case):
    result = run_case("{BAD}")
    assert result.verdict == "pass", result.explanation
"""
STEP = """\
import conformance

@conformance.scenario(world_sizes=(2, 3))
def sharded_step(program):
    with program.stretch():
        program.pause(0, 0.01)
        program.call("reduce_scatter", form="single", size=64, values="whole", inputs="grads", outputs="shard")
        program.call("allgather", form="single", size=64, inputs="shard", outputs="params", chained=True)
    pair = program.group([0, 1])
    program.wait(program.call("broadcast", group=pair, dtype="bfloat16", size="4KiB", mode="async"))

@conformance.scenario(world_sizes=2)
def strided(program):
    program.call("allreduce", layout="column")

@conformance.scenario(world_sizes=2)
def cornered(program):
    program.call("barrier")
    program.call("allreduce", size=(2, 3))
"""


@pytest.fixture
def pytest_run(collconf):
    (collconf.directory / "test_mine.py").write_text(MINE)
    collconf.command = [sys.executable, "-m", "pytest", "-p", "conformance.plugin", "test_mine.py"]
    return collconf


@pytest.mark.parametrize("workers", [(), ("-n2",)])
def test_their_tests_and_our_cases_run_together(pytest_run, quirk, workers):
    cases = ("--pyargs", "conformance.suite", "--case", f"{GOOD},{BAD}")
    run = pytest_run(*cases, "--backend", quirk("Cornered"), *workers)
    assert run.code == 1 and "3 failed, 3 passed" in run.output
    assert 'assert "mine" == "wrong"' in run.output and "FAILED test_mine.py::test_fails" in run.output
    assert f"AssertionError: {BAD} on " in run.output
    assert {case: record["verdict"] for case, record in run.cases.items()} == {GOOD: "pass", BAD: "fail"}
    assert (run.directory / "index.html").exists()


def test_their_failure_alone_sets_the_exit_code(pytest_run):
    cases = ("--pyargs", "conformance.suite", "--case", GOOD)
    assert pytest_run(*cases, "-k", "test_fails or allreduce").code == 1
    assert pytest_run(*cases, "-k", "test_passes").code == 0


def test_the_fixture_needs_no_suite(pytest_run):
    run = pytest_run("-k", "test_warm or test_regression", "--backend", "gloo")
    assert run.code == 0 and "2 passed" in run.output


def test_run_case_returns_the_verdict_and_the_explanation():
    result = conformance.run_case("allreduce/sum-float32-n3-column/cpu/w2", backend="gloo")
    assert (result.verdict, result.known, result.clause) == ("fail", True, "buffers.bounds")
    assert "wrote outside its output" in result.explanation
    with pytest.raises(UsageError, match="there is no case"):
        conformance.run_case("allreduce/nonsense/cpu/w2")


def test_own_scenarios_get_ids_known_failures_replay_and_scripts(collconf, quirk):
    (collconf.directory / "step.py").write_text(STEP)
    run = collconf.run("--scenarios=step.py", "--profile=smoke", cases=["user/*"])
    assert run.code == 0
    assert {case: (record["verdict"], record["known"]) for case, record in run.cases.items()} == {
        "user/sharded_step/cpu/w2": ("pass", False),
        "user/sharded_step/cpu/w3": ("pass", False),
        "user/cornered/cpu/w2": ("pass", False),
        "user/strided/cpu/w2": ("fail", True),
    }
    assert "--scenarios" in run.cases["user/strided/cpu/w2"]["replay"]
    replay = collconf(
        "replay",
        "user/cornered/cpu/w2",
        "--scenarios=step.py",
        "--backend",
        quirk("Cornered"),
        "--script=s.py",
    )
    assert replay.code == 1 and "step 1 fails without any other call" in replay.output
    assert "all_reduce" in (collconf.directory / "s.py").read_text()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('p.call("all_reduce")', "did you mean allreduce"),
        ('p.call("allreduce", dtpye="int32")', "did you mean dtype"),
        ('p.call("allreduce", size="big")', "there is no size 'big'"),
        ('p.call("broadcast", root=2)', "there is no root 2"),
        ('p.call("allreduce", mode="async")', "not waited for"),
        ('p.call("allreduce", inputs="a", chained=True)', "only in a stretch"),
        ("p.group([0, 5])", "not distinct ranks"),
        ("p.cal()", "AttributeError"),
        ("p.call(]", "does not match"),
        ('[p.call("barrier") for _ in iter(int, 1)]', "at most 100,000 steps"),
    ],
)
def test_a_mistake_in_a_scenario_names_its_line(tmp_path, line, said):
    path = tmp_path / "mine.py"
    path.write_text(
        f'from conformance import scenario\n@scenario\ndef mine(p):\n    {line}\n    p.call("barrier")\n'
    )
    with pytest.raises(UsageError, match=f"mine.py, line 4: .*{said}"):
        catalog.load_scenarios([str(path)])
    catalog.load_scenarios([])
