"""Each of Gloo's known failures is the library's: a script without the harness shows it."""

import re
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
    "coalesced/allreduce-block-operator-blocking/cpu/w2",
    "abandoned/allreduce/cpu/w2",
    "lazy/allreduce-pickled-functional/cpu/w2",
    "lazy/allreduce-viewed-autograd_functional/cpu/w2",
    "allgather/lastdim-functional-float32-s1x2/cpu/w2",
    "allgather/dim1-autograd_functional-float32-s1x2/cpu/w2",
    "hop/tail/cpu/w4",
    "allreduce/sum-float32-negated/cpu/w2",
    "coalesced/allgather-fused-halves-blocking/cpu/w2",
    "coalesced/allgather-functional-width-blocking/cpu/w2",
    "allgather/single-float32-in_leaf/cpu/w2",
    "reduce_scatter/single-functional-sum-float32-in_inference_call-async/cpu/w2",
    "pending/barrier-monitored-n1-whole/cpu/w2",
    "rejoin/same-split/cpu/w3",
    "dtensor/reversed-r-s0-even/cpu/w2",
    "dtensor/merged-s0.s0-r.r-deep/cpu/w4",
]
#: These pass, and their scripts show the advisory that they break.
ADVISED = {
    "allreduce/sum-float32-in_saved/cpu/w2": "buffers.version",
    "lazy/alltoall-spoiled-functional/cpu/w2": "buffers.snapshot",
    "mishandled/sendrecv-dropped/cpu/w2": "async.dropped",
    "determinism/allreduce-float32/cpu/w4": "values.size_invariant",
}
PASSING = [
    "allreduce/avg-bfloat16-64kib-random/cpu/w3",
    "allgather/inplace-complex64-group_tail/cpu/w3",
    "alltoall/uneven-autograd-float64-upstream_transposed/cpu/w3",
    "allgather/float32-expanded-inputs-async/cpu/w2",
    "interleaved/sendrecv-async/cpu/w3",
    "reuse/allgather-address-n30-blocking/cpu/w2",
    "chain/sharded-plain-7-blocking/cpu/w2",
    "chain/summed-functional-7-async/cpu/w2",
    "scatter/float32-views_own-root1/cpu/w3",
    "pending/allgather-plain-n30-world/cpu/w3",
    "train/fsdp2-mixed/cpu/w2",
]


@pytest.fixture(scope="module")
def gloo(runner_of):
    return runner_of("gloo")


def tries(case_id):
    """A few of these faults are races, which one run may win."""
    return range(8 if re.search("in_leaf|pickled|spoiled", case_id) else 1)


def run_case(gloo, case_id):
    for _ in tries(case_id):
        gloo.executor.ranks.replace()
        finished = gloo.run(catalog.build(case_id), 0)
        if finished.record.verdict != "pass" or finished.record.advisories:
            break
    return finished


def run_script(gloo, case_id, directory):
    record, path = run_case(gloo, case_id).record, directory / "script.py"
    write_script(path, catalog.build(case_id), record, gloo.executor.target, gloo.executor.options)
    assert "conformance" not in path.read_text() and "backends" not in path.read_text()
    for _ in tries(case_id):
        script = subprocess.run([sys.executable, "-I", path], capture_output=True, text=True, timeout=300)
        if script.returncode:
            break
    return record, script


def test_every_known_failure_has_a_case_here(gloo):
    excusing = {index for case_id in FAILING for index in run_case(gloo, case_id).excusing}
    late = gloo.executor.known.matching(catalog.build("fault/broadcast-late-formation-leaf/cpu/w3"))
    # A race, which the script of identity/split/cpu/w3 loses about every other time.
    race = [at for at, entry in enumerate(gloo.executor.known.entries) if "a split sometimes" in entry.reason]
    assert excusing | {*late, *race} == set(range(len(gloo.executor.known.entries)))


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
        "error": record.message.partition("\n")[0].rpartition(": ")[2][:20],
    }
    assert shown[record.verdict] in script.stdout + script.stderr, script.stderr
    assert (script.returncode == 0) == (record.verdict == "pass")
    assert record.verdict == "pass" or case_id in FAILING


@pytest.mark.parametrize(("case_id", "clause"), ADVISED.items())
def test_a_script_shows_an_advisory(gloo, tmp_path, case_id, clause):
    record, script = run_script(gloo, case_id, tmp_path)
    assert record.verdict == "pass" and clause in record.advisories
    # The receiver of a dropped message times out, and its peer may be the first to report that it has gone.
    lost = clause == "async.dropped" and re.search("Timed out|Connection (closed|reset)", script.stderr)
    assert script.returncode == 1 and ("  actual   " in script.stdout or lost), script.stderr


def test_a_case_that_no_script_can_show_says_so(gloo, tmp_path):
    with pytest.raises(UsageError, match="--script covers"):
        run_script(gloo, "allgather/object-text/cpu/w2", tmp_path)
