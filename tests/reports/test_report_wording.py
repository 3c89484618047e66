import pytest
from click.testing import CliRunner

from conformance.spec.faults import FAULTS
from conformance.spec.workloads import WORKLOADS
from reports.analysis.vocabulary import phrase, word
from reports.commands import diff, report


@pytest.mark.parametrize(
    ("axis", "values", "words"),
    [
        ("changing", ["operator"], "an operator that changes between calls"),
        ("changing", ["dtype", "operator"], "a dtype or operator that changes between calls"),
        ("changing", ["halves"], "a 16-bit float type that changes between calls"),
        ("count", ["1"], "1 call"),
        ("size", ["1b"], "a size of 1 byte"),
        ("sizes", ["n30", "64kib"], "calls of 30 elements or 64 KiB"),
        ("fault", ["reset"], "a connection that is reset"),
    ],
)
def test_a_condition_is_good_english(axis, values, words):
    assert phrase(axis, values) == words


def test_every_fault_and_workload_has_words():
    assert [name for name in FAULTS if word("fault", name) == name] == []
    assert [name for name in WORKLOADS if word("workload", name) == name] == ["healing"]


@pytest.mark.parametrize("command", [report, diff])
def test_help_has_an_example_on_one_line(command):
    lines = CliRunner().invoke(command, ["--help"]).output.splitlines()
    (example,) = [line for line in lines if "Example:" in line]
    assert example.startswith(f"  Example: collconf {command.name} ") and not lines[lines.index(example) + 1]
