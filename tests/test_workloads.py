"""Each kind of workload catches a mutant and names its call, and torch's own faults are not the backend's."""

import pytest

from conformance.spec.workloads import WORKLOADS
from conformance.suite import catalog
from conftest import FIXTURES

#: For each case: the bug that it catches, and the call that it must name. Healing's is in libraries/test_torchft.py.
KILLS = {
    "mesh/line/cpu/w2": ("late", "allreduce with SUM"),
    "train/ddp-buckets/cpu/w2": ("late", "allreduce with SUM"),
    "train/tensor_parallel-plain/cpu/w2": ("late", "allreduce with SUM"),
    "train/compiled-step/cpu/w2": ("late", "allreduce with SUM"),
    "train/hsdp-plain/cpu/w4": ("late", "allreduce with"),
    "dtensor/line-p-s0-uneven/cpu/w2": ("adds_to_output", "reduce_scatter with SUM"),
    "train/fsdp2-plain/cpu/w2": ("adds_to_output", "reduce_scatter with AVG"),
    "train/sequence_parallel-plain/cpu/w2": ("adds_to_output", "reduce_scatter with SUM"),
    "train/pipeline-gpipe/cpu/w2": ("backwards", "sendrecv"),
    "train/expert_parallel-uneven/cpu/w2": ("backwards", "alltoall"),
}


@pytest.fixture(scope="module")
def mutant(runner_of, tmp_path_factory):
    """One forkserver for all bugs, since importing torch's layers takes most of the time."""
    chosen = tmp_path_factory.mktemp("mutant") / "bug"
    runner = runner_of(f"{FIXTURES / 'workload_mutants.py'}:Mutant", sweep=(f"BUG_FILE={chosen}",))

    def run(bug, case_id):
        chosen.write_text(bug)
        runner.executor.ranks.end()
        return runner.run(catalog.build(case_id), 0).record

    return run


def test_every_kind_of_workload_has_a_mutant():
    assert {catalog.build(case_id).workloads[0].kind for case_id in KILLS} == WORKLOADS.keys() - {"healing"}


@pytest.mark.parametrize("case_id", KILLS)
def test_a_workload_catches_its_mutant_and_names_the_call(mutant, case_id):
    bug, call = KILLS[case_id]
    record = mutant(bug, case_id)
    assert (record.verdict, record.clause) == ("fail", "workloads.values"), record.message
    named = next(line for line in record.message.splitlines() if line.startswith("the first of its calls"))
    assert call in named and "float32" in named and "on ranks [" in named
    assert mutant(bug, record.message.rpartition("nearest plain case: ")[2]).verdict == "fail"


def test_a_refusal_says_what_is_missing(mutant):
    record = mutant("no_avg", "train/fsdp2-plain/cpu/w2")
    assert record.verdict == "unsupported"
    assert record.message.startswith(
        "FSDP2 needs single-tensor reduce_scatter with AVG, which this backend refuses"
    )


def test_a_fault_that_the_reference_shows_too_is_torchs_but_hides_no_other(mutant):
    case_id = "dtensor/reversed-r-s0-even/cpu/w2"
    assert mutant("none", case_id).broken == ["torch.workloads"]
    assert mutant("adds_to_output", "dtensor/reversed-p-s0-even/cpu/w2").broken == ["workloads.values"]


def test_other_adapters_say_why_they_cannot(runner_of):
    record = (
        runner_of(f"{FIXTURES / 'allocating.py'}:Allocating").run(catalog.build("mesh/line/cpu/w2"), 0).record
    )
    assert record.verdict == "unsupported" and "act as a torch process group" in record.message
