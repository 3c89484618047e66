"""Adapters for libraries that are not shaped like torch, mistakes in adapters, and sweeps."""

import array
import subprocess
import sys

import numpy as np
import pytest
import torch

from conformance import export_tensor, import_array
from conformance.replay.script import write_script
from conformance.suite import catalog
from conftest import FIXTURES

SUM, RING, BOOLS = "allreduce/sum-float32/cpu/w2", "sendrecv/ring-float32/cpu/w2", "allreduce/sum-bool/cpu/w2"
ANY_SOURCE, MESH, ALONE = (
    "sendrecv/anysource-float32/cpu/w3",
    "sendrecv/mesh-float32/cpu/w4",
    "allreduce/sum-float32/cpu/w1",
)


def spec(name):
    return f"{FIXTURES / 'allocating.py'}:{name}"


def verdicts(runner, *case_ids):
    return [runner.run(catalog.build(case_id), 0).record.verdict for case_id in case_ids]


@pytest.fixture(scope="module")
def allocating(runner_of):
    return runner_of(spec("Allocating"))


@pytest.fixture(scope="module")
def off_by_one(runner_of):
    runner = runner_of(spec("Allocating"), sweep=("OFF_BY=1",))
    return runner


def test_results_may_be_returned_from_every_call_and_are_checked(allocating, off_by_one):
    assert verdicts(allocating, SUM, RING, BOOLS, ANY_SOURCE) == ["pass"] * 4
    assert verdicts(off_by_one, SUM, RING, BOOLS, ANY_SOURCE) == ["fail"] * 4


def test_a_form_that_is_not_declared_is_no_wrong_answer(allocating):
    record = allocating.run(catalog.build("allgather/stacked-float32/cpu/w2"), 0).record
    assert record.verdict == "unsupported" and "does not declare the form stacked" in record.message


def test_refusals_by_peer_and_world_size_and_a_result_dtype_are_held_to(allocating, runner_of):
    assert verdicts(allocating, "sendrecv/mesh-float32/cpu/w3", MESH, ALONE) == [
        "pass",
        "unsupported",
        "unsupported",
    ]
    assert verdicts(runner_of(spec("Boastful")), MESH, ALONE, SUM, BOOLS) == [
        "error",
        "error",
        "fail",
        "fail",
    ]


@pytest.mark.parametrize("case_id", [BOOLS, RING])
def test_a_script_goes_through_an_adapter_that_has_no_source_text(allocating, off_by_one, tmp_path, case_id):
    for runner, wrong in ((allocating, False), (off_by_one, True)):
        case, executor = catalog.build(case_id), runner.executor
        notice = write_script(
            tmp_path / "s.py", case, runner.run(case, 0).record, executor.target, executor.options
        )
        assert "imports the adapter" in notice and notice in (tmp_path / "s.py").read_text()
        script = subprocess.run(
            [sys.executable, tmp_path / "s.py"], capture_output=True, text=True, timeout=300
        )
        assert (script.returncode, "  actual   " in script.stdout) == (wrong, wrong), script.stderr


def test_each_mistake_in_an_adapter_is_reported_once(collconf):
    kinds = "allreduce/sum-float32", "allgather/single-float32", "sendrecv/float32"
    run = collconf.run(
        "--backend", spec("Clumsy"), cases=[f"{kind}-n{n}/cpu/w2" for kind in kinds for n in (3, 4, 5)]
    )
    errors = [record for record in run.records if record["verdict"] != "skipped"]
    assert (
        run.code == 1
        and "3 failed" in run.output
        and {record["clause"] for record in errors} == {"adapter.methods"}
    )
    said = " ".join(record["message"] for record in errors)
    assert len(errors) == 3 and "allocating.py, line" in said
    assert all(
        hint in said for hint in ("did you mean input?", "returned a ndarray", "give it the arguments")
    )


def test_a_malformed_declaration_is_named_before_any_case(collconf):
    run = collconf.run("--backend", spec("Commaless"))
    assert run.code == 4 and "supports[0].op" in run.output and "needs a comma" in run.output


def test_a_sweep_gives_a_column_for_each_value_and_known_failures_for_each(collconf):
    arguments = "--backend", spec("Allocating"), "--sweep", " OFF_BY = 0, 1"
    run = collconf.run(*arguments, "--write-expect=known.toml", cases=[SUM])
    found = {record["backend"].rpartition(" ")[2]: record for record in run.records}
    assert {name: record["verdict"] for name, record in found.items()} == {
        "(OFF_BY=0)": "pass",
        "(OFF_BY=1)": "fail",
    }
    assert found["(OFF_BY=1)"]["replay"].startswith("OFF_BY=1 ")
    named = collconf.run(
        "--backend", spec("Allocating"), "--sweep=offsets", "--expect=known.toml", cases=[SUM]
    )
    assert named.code == 0 and [record["known"] for record in named.records] == [False, True]
    assert "it has offsets" in collconf.run("--backend", spec("Allocating"), "--sweep=offset").output


def test_foreign_arrays_keep_their_layout_both_ways():
    tensor = torch.arange(24, dtype=torch.int32).reshape(4, 6)[1:, ::2].T
    out = export_tensor(tensor)
    view = np.ndarray(
        out.shape, out.dtype, out.memory, 4 * out.offset, [4 * stride for stride in out.strides]
    )
    back = import_array(view)
    assert view.tolist() == tensor.tolist() and (back.stride(), back.data_ptr()) == (
        tensor.stride(),
        tensor.data_ptr(),
    )
    assert import_array(array.array("h", [0x3F80]), "bfloat16").tolist() == [1.0]


def test_a_program_says_what_it_left_out_and_needs_its_own_collective(runner_of):
    runner = runner_of(f"{FIXTURES.parent.parent / 'examples' / 'tinycomm_adapter.py'}:Tiny")
    has, lacks = (
        runner.run(catalog.build(f"pair/{op}-same-last/cpu/w2"), 0).record for op in ("broadcast", "alltoall")
    )
    assert has.verdict == "pass" and "ran without its refused calls of" in has.note
    assert lacks.verdict == "unsupported" and "alltoall" in lacks.message
