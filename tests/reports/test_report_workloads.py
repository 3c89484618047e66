"""Workloads, torch's own faults, and users' own scenarios."""

import pytest
from click.testing import CliRunner
from synthetic_results import case, failed, own_scenario, torchs_fault, workload, write

import reports
from reports.analysis.model import assess
from reports.commands import diff
from reports.reading.files import read_all
from reports.rendering.publish import publish
from reports.rendering.terminal import summary


def outputs(tmp_path, records):
    source = write(tmp_path / "results.jsonl", records)
    publish([source], tmp_path)
    files = ((tmp_path / name).read_text() for name in ("summary.md", "badge.svg"))
    return summary([source], width=200, colour=False), *files


def test_one_line_says_which_workloads_run(tmp_path):
    records = [
        workload("mesh"),
        workload("dtensor"),
        torchs_fault(),
        workload("ddp", "fail"),
        workload("fsdp2"),
        workload("fsdp2", "unsupported", "mixed"),
        workload("hsdp", "hang"),
    ]
    terminal, markdown, _ = outputs(tmp_path, records)
    line = (
        "Workloads: DDP gives wrong results; HSDP hangs; FSDP2 (1 of 2 cases) cannot run; "
        "DeviceMesh and DTensor (apart from torch's own faults) run."
    )
    assert f"  {line}" in terminal.splitlines()
    assert f"- {line}" in markdown.splitlines()


def test_a_fault_of_torchs_is_in_none_of_the_backends_counts(tmp_path):
    terminal, markdown, badge = outputs(tmp_path, [case(), workload("dtensor"), torchs_fault()])
    assert "◇ 1 torch's fault" in terminal and "◇1 ✓1" in terminal
    assert "No wrong answer was seen in the 2 cases" in terminal and "No failure of its own" in terminal
    assert not {"✗", "◆"} & set(terminal)
    assert "| gloo | 0 | 0 | 1 | 0 | 2 | 0 | 0 | 0 | no faults; 1 fault of torch's own." in markdown
    assert "1 failed in torch itself, 2 pass" in badge and "silent" not in badge and "#1a7f37" in badge
    assert list(reports.load(tmp_path).state) == ["pass", "pass", "torch"]


def test_an_unlisted_fault_of_torchs_is_news_and_still_not_the_backends(tmp_path):
    terminal, markdown, badge = outputs(tmp_path, [case(), torchs_fault(known=False)])
    news = "No failure of its own in the cases that ran. A fault of torch's own, not listed as known, fails the run"
    assert news in terminal and news in markdown
    assert "replay: collconf replay train/dtensor-uneven" in terminal and "✗" not in terminal
    assert "#c62828" in badge and "unexpected" not in badge


@pytest.mark.parametrize(("options", "code"), [((), 0), (("--strict",), 1)])
def test_a_new_fault_of_torchs_is_no_regression_of_the_backend(tmp_path, options, code):
    old = write(tmp_path / "old", [workload("dtensor", variant="uneven")])
    new = write(tmp_path / "new", [torchs_fault()], version="2.14.0")
    result = CliRunner().invoke(diff, [str(old), str(new), *options])
    assert result.exit_code == code
    assert "New faults of torch's own (1)" in result.output and "Regressions" not in result.output


def test_a_fault_of_torchs_does_not_hide_a_later_one_of_the_backend(tmp_path):
    old = write(tmp_path / "old", [torchs_fault(known=False)])
    new = write(tmp_path / "new", [workload("dtensor", "fail", "uneven")])
    result = CliRunner().invoke(diff, [str(old), str(new)])
    assert result.exit_code == 1 and "1 case regressed" in result.output


def test_a_fault_of_torchs_makes_no_case_of_the_backend_flaky(tmp_path):
    nights = [workload("dtensor", variant="uneven"), torchs_fault()] * 2
    paths = [
        write(tmp_path / str(day), [record], started=f"2026-03-0{day}T02:00:00Z")
        for day, record in enumerate(nights, 1)
    ]
    (assessment,) = assess(read_all(paths)).assessments
    assert (assessment.unsteady, assessment.regressed, assessment.has_news) == ([], 0, False)


def test_each_of_a_users_scenarios_has_a_row(tmp_path):
    terminal, markdown, _ = outputs(tmp_path, [own_scenario("step"), failed(own_scenario("resume"))])
    rows = [line.split() for line in terminal.splitlines()]
    assert ["user/step", "✓1"] in rows and ["user/resume", "✗1"] in rows
    assert "| user/step |  | ✓1 |" in markdown and "| user/resume |  | ✗1 |" in markdown
    assert "with your scenario resume" in terminal
