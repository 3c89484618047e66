"""The manual says what the product does."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from conformance.flags import FLAGS
from conformance.suite import catalog

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("name", ["specification", "forms"])
def test_a_generated_page_is_current(name):
    generated = subprocess.check_output([sys.executable, ROOT / "docs" / f"make_{name}.py"], text=True)
    assert (ROOT / "docs" / f"{name}.md").read_text() == generated


def test_every_option_is_documented():
    text = (ROOT / "docs" / "running.md").read_text()
    assert [flag for flag in FLAGS if f"`{flag}" not in text] == []


def test_the_example_scenario_loads(tmp_path):
    (tmp_path / "step.py").write_text(
        re.search(r"```python\n(# step.py.*?)```", (ROOT / "docs/own-tests.md").read_text(), re.S)[1]
    )
    catalog.load_scenarios([str(tmp_path / "step.py")])
    assert len(catalog.build("user/sharded_step/cpu/w2").calls) == 9
    catalog.load_scenarios([])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_replayed_ids_name_cases(page):
    text = page.read_text()
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for case_id in re.findall(r"collconf replay (?!user/)([a-z_]+/\S+/w\d+)", text):
        assert catalog.build(case_id).id == case_id
