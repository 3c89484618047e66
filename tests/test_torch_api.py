"""docs/torch-api.md accounts for every public function of the installed torch, and each of their arguments."""

import inspect
import re
from pathlib import Path

import pytest
from torch.distributed import distributed_c10d

ROOT = Path(__file__).parent.parent
PAGE, NOT_COVERED = (ROOT / "docs" / "torch-api.md").read_text().split("## Not covered")
COVERED, REASONS = PAGE.split("| Why an argument")
PUBLIC = [
    name for name in distributed_c10d.__all__ if type(getattr(distributed_c10d, name)) is type(lambda: 0)
]


def names(text):
    return re.findall(r"`(\w+)`", text)


def rows(section):
    """For each function, the names in each other cell of its row."""
    table = (line.split("|")[1:-1] for line in section.splitlines() if line.startswith("| `"))
    return {function: list(map(names, cells)) for first, *cells in table for function in names(first)}


@pytest.mark.parametrize("function", [name for name in PUBLIC if name not in rows(NOT_COVERED)])
def test_a_function_is_listed_with_all_its_arguments(function):
    varied, left = rows(COVERED)[function]
    arguments = inspect.signature(getattr(distributed_c10d, function)).parameters
    assert {name for name in arguments if name[0] != "_"} <= {"group", "async_op", *varied, *left}
    assert set(left) <= rows(REASONS).keys()


def test_the_adapter_names_every_covered_function():
    source = "".join(path.read_text() for path in (ROOT / "backends" / "native").glob("[acf]*.py"))
    assert [name for name in rows(COVERED) if not re.search(rf'dist\.{name}\b|"{name}"', source)] == []
