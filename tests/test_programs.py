"""Programs on live buffers: what the library is given, what the reference follows, and how a failure shrinks."""

from pathlib import Path

import pytest

from conformance.generate.buffers import why_no_program
from conformance.spec.axes import Call
from conformance.spec.case import Allocate, Case, Check, Stretch

MUTANTS = Path(__file__).parent / "proof" / "mutants.py"


def test_a_long_failing_program_shrinks_and_names_the_step_that_it_needs(collconf):
    backend = ("--backend", f"{MUTANTS}:RemembersPreviousLength")
    run = collconf.run(*backend, cases=["reuse/broadcast-resized-n30-blocking/cpu/w2"])
    (record,) = run.records
    assert run.code == 1
    assert "step 3 fails only with the earlier step 2 (broadcast/float32-n8-root1)" in run.output
    calls = [step for step in record["counterexample"]["steps"] if step["type"] == "call"]
    assert [call.get("size", "n30") for call in calls] == ["n8", "n30"]
    (saved,) = (run.directory / "counterexamples").iterdir()
    assert collconf("replay", saved, *backend).code == 1
    assert collconf("replay", saved, "--backend", "gloo").code == 0


@pytest.mark.parametrize(
    ("how", "same_tensor", "same_address"),
    [("same", True, True), ("address", False, True), ("new_in", False, False)],
)
def test_the_library_sees_the_tensor_and_the_address_that_a_case_means(
    collconf, quirk, how, same_tensor, same_address
):
    run = collconf.run(
        "--backend", quirk("NotesAddresses"), cases=[f"reuse/allreduce-{how}-n30-blocking/cpu/w2"]
    )
    assert run.code == 0, run.output
    seen = [line.split() for line in (collconf.directory / "addresses0").read_text().splitlines()][-6:]
    tensors, addresses, contents = map(set, zip(*seen, strict=True))
    assert (len(tensors) == 1, len(addresses) == 1, len(contents)) == (same_tensor, same_address, 6)


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ([Call("allreduce", inputs="a")], "has not been allocated"),
        ([Stretch(), Call("allreduce")], "never checked"),
        ([Allocate("a"), Stretch(), *[Call("allreduce", inputs="a")] * 2, Check()], "cannot be refilled"),
        ([Allocate("a"), Stretch(), Call("allreduce", inputs="a", chained=True), Check()], "leaves a result"),
        ([Call("allreduce", like=3)], "no earlier call"),
    ],
)
def test_a_program_that_misuses_a_buffer_is_turned_down(steps, complaint):
    assert complaint in why_no_program(Case("x/x/cpu/w2", "x", 2, tuple(steps)))[1]
