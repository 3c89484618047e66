"""torchcomms' known failures are the library's, and its adapter keeps them from spreading to other cases."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.suite import catalog

if importlib.util.find_spec("torchcomms") is None:
    pytest.skip("torchcomms is not installed", allow_module_level=True)


def test_a_script_without_the_harness_shows_each_fault():
    script = Path(__file__).with_name("torchcomms_faults.py")
    lines = subprocess.check_output([sys.executable, script], text=True, timeout=300).splitlines()
    assert lines and [line for line in lines if line.split()[1] != "SHOWN"] == []


def test_a_sub_group_does_not_hang_the_splits_of_later_cases(runner_of):
    runner = runner_of("torchcomms")
    for shape in ("tail", "head", "whole"):
        record = runner.run(catalog.build(f"allreduce/sum-float32-group_{shape}/cpu/w3"), 0).record
        assert (record.verdict, record.advisories, record.note) == ("pass", [], "")
