"""What the first release named, exported and wrote still works.

The files here were written by 6e1c8be. In results.jsonl, only paths and the kernel's name were shortened.
"""

import importlib
import json

import pytest
from digests import HERE, SAMPLE, by_first_word, inputs_digest, released_ids, steps_digest

import conformance
import reports
from conformance.suite import catalog
from conftest import FIXTURES

DIGESTS = json.loads((HERE / "digests.json").read_text())
COLUMN, BOOLS = "allreduce/sum-float32-column/cpu/w2", "allreduce/sum-bool/cpu/w2"


@pytest.fixture(scope="module")
def cases():
    return [catalog.build(case_id) for case_id in released_ids()]


def test_every_released_id_has_the_same_steps_and_suite_file(cases):
    assert by_first_word({case.id: steps_digest(case) for case in cases}) == DIGESTS["steps"]
    # A pytest node id starts with the case's suite file.
    assert by_first_word({case.id: catalog.topic_of(case) for case in cases}) == DIGESTS["topics"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_released_ids_have_the_same_inputs(cases):
    assert by_first_word({case.id: inputs_digest(case) for case in cases[::SAMPLE]}) == DIGESTS["inputs"]


def test_released_results_open_whole(collconf):
    lines = [json.loads(line) for line in (HERE / "results.jsonl").read_text().splitlines()]
    written = [(line["case"], line["verdict"], line["message"]) for line in lines if line["type"] == "case"]
    frame = reports.load(HERE / "results.jsonl")
    assert list(zip(frame["case"], frame["verdict"], frame["message"], strict=True)) == written
    report = collconf("report", HERE / "results.jsonl")
    assert report.code == 0 and "Warning" not in report.output


def test_released_known_failures_excuse_what_they_did(collconf):
    run = collconf.run(f"--expect={HERE / 'known.toml'}", cases=[COLUMN, BOOLS, COLUMN.replace("w2", "w3")])
    assert [record["known"] for record in run.records] == [True, True, False]


def test_released_capabilities_declare_what_they_did(collconf):
    cases = ["allreduce/sum-float32-n104/cpu/w2", "allreduce/sum-float64-n104/cpu/w2"]
    backend = f"--backend={FIXTURES / 'quirks.py'}:Moody"
    run = collconf.run(backend, f"--capabilities={HERE / 'capabilities.toml'}", cases=cases)
    assert [run.cases[case]["verdict"] for case in cases] == ["error", "unsupported"]


def test_a_released_counterexample_replays(collconf):
    run = collconf("replay", HERE / "counterexample.json")
    assert run.code == 1 and ": fail (buffers." in run.output, run.output


def test_released_names_import():
    adapter = "ANY Adapter Capabilities Group GroupRequest Handle Launcher Library Refusal Rendezvous Request"
    assert {*adapter.split(), "Support", "Transfer", "load_adapter"} <= set(conformance.__all__)
    for module, names in {
        "conformance.cli": "main",
        "conformance.plugin": "pytest_addoption",
        "reports": "ResultsError load",
        "reports.records": "CaseRecord RunRecord EndRecord",
        "backends.native": "C10d Gloo Nccl NativeGroup",
        "backends.native_script": "script",
        "backends.horovod_build": "main",
    }.items():
        assert set(names.split()) <= set(dir(importlib.import_module(module))), module
    assert conformance.Support(
        ("gather",), ("plain",), ("plain",), ("int8",), ("max",)
    ) == conformance.Support(op=("gather",), dtype=("int8",), operator=("max",))
