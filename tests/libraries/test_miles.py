import os
from datetime import timedelta

import pytest
import torch

from backends.miles import checkout
from conformance import Rendezvous, load_adapter

needs_checkout = pytest.mark.skipif(
    checkout.VARIABLE not in os.environ, reason=f"{checkout.VARIABLE} is not set"
)


@pytest.mark.parametrize(
    ("given", "complaint"), [("", "does not name a checkout"), (".", "has no miles/utils/ft_utils/")]
)
def test_a_missing_checkout_is_a_usage_error(collconf, given, complaint):
    run = collconf.run("--backend=miles", cases=["barrier/*"], env={checkout.VARIABLE: given})
    assert (
        run.code == 4 and complaint in run.output and "clone https://github.com/radixark/miles" in run.output
    )


@needs_checkout
@pytest.mark.parametrize(("backend", "implementation"), [("gloo", "_Native"), ("torchft", "_Raw")])
def test_each_backend_reaches_its_own_implementation(backend, implementation):
    adapter = load_adapter(f"miles-{backend}")
    address = adapter.open_rendezvous(1, "127.0.0.1")
    try:
        group = adapter.connect(Rendezvous(0, 1, address, timedelta(seconds=60), torch.device("cpu")))
        assert type(group.util).__name__ == f"{implementation}PGUtil"
    finally:
        adapter.disconnect()


@needs_checkout
def test_two_levels_give_one_groups_results(collconf):
    verdicts = {
        "identity/world/cpu/w4": "pass",
        "allreduce/sum-float32-random/cpu/w4": "pass",
        "gather/object-text/cpu/w4": "pass",
        "gather/object-text-root1/cpu/w4": "unsupported",
    }
    run = collconf.run("--backend=miles", cases=verdicts)
    assert {case: record["verdict"] for case, record in run.cases.items()} == verdicts
