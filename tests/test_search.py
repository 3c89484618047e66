"""Searches: the same examples every time, and failures that shrink and replay."""

import json
import shlex
import subprocess
import sys

import pytest
from hypothesis import given

from conformance.generate import strategies
from conformance.generate.calls import why_invalid
from conformance.spec.axes import Call
from conformance.spec.case import Case, Wait

SEARCH = "search/allreduce-fixed/cpu/w2"


def test_examples_do_not_depend_on_which_modules_are_imported(tmp_path):
    (tmp_path / "constants.py").write_text(f"NUMBERS = {list(range(101, 60_000, 997))}\n")
    code = (
        "from conformance.execute.search import explore; from conformance.generate.strategies import single_calls\n"
        "explore(single_calls('gather', 3), 5, 150, print)"
    )
    plain, other = (
        subprocess.check_output([sys.executable, "-c", start + code], cwd=tmp_path)
        for start in ("", "import constants\n")
    )
    assert plain == other and len(set(plain.splitlines())) > 100
    assert not (tmp_path / ".hypothesis").exists()


@given(strategies.programs(4, subgroups=True))
def test_a_program_has_valid_calls_and_waits_once_for_each_handle(steps):
    case, flying = Case("", "programs", 4, steps), set()
    for step in steps:
        if isinstance(step, Call):
            assert why_invalid(step, len(case.ranks(step.group))) is None
            flying |= {step.handle} - {0}
        elif isinstance(step, Wait):
            flying.remove(step.handle)
    assert not flying


@pytest.mark.parametrize(("mode", "verdict"), [("wrong", "fail"), ("crash", "crash")])
def test_a_failure_shrinks_past_known_ones_and_its_counterexample_replays(collconf, quirk, mode, verdict):
    environment = {"CORNERED": mode}
    run = collconf.run(
        f"--backend={quirk('Cornered')}", "--timeout-scale=10", cases=[SEARCH], env=environment
    )
    record = run.cases[SEARCH]
    assert (run.code, record["verdict"], record["known"]) == (1, verdict, False)
    (call,) = record["counterexample"]["steps"]
    # Shrinking keeps the clause, and buffers.order takes a layout.
    needed = {"type", "op", "size", *(["layout"] if record["clause"] == "buffers.order" else [])}
    assert call.keys() == needed and call["size"] in ("s1x5", "s2x3", "s3x2", "s5x1"), call
    replay = shlex.split(record["replay"])[1:]
    assert (
        json.loads((collconf.directory / replay[1]).read_text())["counterexample"] == record["counterexample"]
    )
    again = collconf(*replay[:2], env=environment)
    assert again.code == 1 and f": {verdict} (" in again.output


def test_known_failures_neither_fail_a_search_nor_are_shrunk(collconf):
    record = collconf.run(cases=["search/broadcast-brief/cpu/w2"]).records[0]
    assert (
        record["verdict"] == "pass"
        and "counterexample" not in record
        and " 0 met known" not in record["note"]
    )


def test_schedules_of_faults_and_membership_changes_run(collconf):
    run = collconf.run(cases=["search/schedules-brief/cpu/w3"])
    assert run.code == 0 and "2 examples: 2 passed" in run.records[0]["note"], run.output
