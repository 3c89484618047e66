"""The adapter guide's example works, and the guide shows it as it is."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
ADAPTER = ROOT / "examples" / "tinycomm_adapter.py"


def test_the_guide_shows_the_whole_example():
    assert f"```python\n{ADAPTER.read_text()}```" in (ROOT / "docs" / "adapters.md").read_text()


def test_the_example_passes_what_it_declares_and_the_rest_is_unsupported(collconf):
    run = collconf.run("--backend", f"{ADAPTER}:Tiny", "--profile", "smoke", "--world-sizes", "2")

    assert run.code == 0, run.output
    passed = {record["op"] for record in run.records if record["verdict"] == "pass"}
    assert passed >= {"allreduce", "allgather", "broadcast", "sendrecv"}
    # One that the library refuses, and one that the adapter has no method for.
    assert run.cases["allreduce/sum-int32/cpu/w2"]["verdict"] == "unsupported"
    assert run.cases["barrier/plain/cpu/w2"]["verdict"] == "unsupported"
