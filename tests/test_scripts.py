"""Each of Gloo's known failures is the library's: a script without the harness shows it."""

import subprocess
import sys

import pytest

from conformance.errors import UsageError
from conformance.replay.script import write_script
from conformance.suite import catalog
from conftest import FIXTURES

FAILING = [
    "allreduce/sum-float32-n3-column/cpu/w2",
    "broadcast/float32-transposed-on_last/cpu/w2",
    "scatter/float32-transposed-inputs/cpu/w2",
    "alltoall/single-float32-column-outputs/cpu/w2",
    "reduce_scatter/sum-float32-column-outputs/cpu/w2",
    "allreduce/sum-bool/cpu/w2",
    "reduce_scatter/single-sum-float32-async/cpu/w2",
    "reduce_scatter/stacked-sum-float32-scalar/cpu/w2",
    "sendrecv/anysource-float32-empty/cpu/w2",
    "allreduce/autograd-max-float32/cpu/w2",
    "reduce_scatter/autograd-avg-float32/cpu/w2",
    "allgather/autograd-float32-upstream_transposed/cpu/w2",
    "gather/autograd-float32-upstream_expanded/cpu/w2",
    "reduce/autograd-sum-float32-transposed/cpu/w2",
    "broadcast/autograd_functional-float32/cpu/w2",
    "broadcast/autograd-float32-group_tail/cpu/w3",
    "alltoall/autograd-float32-group_tail/cpu/w3",
    "reduce/sum-complex64-conjugate/cpu/w2",
    "allgather/stacked-float32/cpu/w2",
    "reduce_scatter/stacked-sum-float32/cpu/w2",
    "allgather/ragged-float32/cpu/w2",
    "allreduce/autograd_functional-avg-float32/cpu/w2",
    "reduce_scatter/single_coalesced-autograd_functional-sum-float32/cpu/w2",
]
PASSING = [
    "allreduce/avg-bfloat16-64kib-random/cpu/w3",
    "allgather/inplace-complex64-group_tail/cpu/w3",
    "alltoall/uneven-autograd-float64-upstream_transposed/cpu/w3",
    "allgather/float32-expanded-inputs-async/cpu/w2",
    "interleaved/sendrecv-async/cpu/w3",
]


@pytest.fixture(scope="module")
def gloo(runner_of):
    return runner_of("gloo")


def run_script(gloo, case_id, directory):
    case, path = catalog.build(case_id), directory / "script.py"
    record = gloo.run(case, 0).record
    write_script(path, case, record, gloo.executor.target, gloo.executor.options)
    assert "conformance" not in path.read_text() and "backends" not in path.read_text()
    return record, subprocess.run([sys.executable, "-I", path], capture_output=True, text=True, timeout=300)


def test_every_known_failure_has_a_case_here(gloo):
    excusing = {index for case_id in FAILING for index in gloo.run(catalog.build(case_id), 0).excusing}
    late = gloo.executor.known.matching(catalog.build("fault/broadcast-late-formation-leaf/cpu/w3"))
    assert excusing | set(late) == set(range(len(gloo.executor.known.entries)))


def test_the_one_known_fault_case_has_a_script_of_its_own():
    command = [sys.executable, "-I", FIXTURES / "late_connect.py"]
    script = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert script.returncode == 1 and "with a timeout of 1 s" in script.stderr


@pytest.mark.parametrize("case_id", FAILING + PASSING)
def test_the_script_fails_exactly_when_the_case_does(gloo, tmp_path, case_id):
    record, script = run_script(gloo, case_id, tmp_path)
    shown = {
        "pass": "right on every rank",
        "fail": "  actual   ",
        "crash": "signal SIGSEGV",
        "error": record.message.splitlines()[0].rpartition(": ")[2][:20],
    }
    assert shown[record.verdict] in script.stdout + script.stderr, script.stderr
    assert (script.returncode == 0) == (record.verdict == "pass")
    assert record.verdict == "pass" or case_id in FAILING


def test_a_case_that_no_script_can_show_says_so(gloo, tmp_path):
    with pytest.raises(UsageError, match="--script covers"):
        run_script(gloo, "allgather/object-text/cpu/w2", tmp_path)
