"""Imports miles' utilities from a checkout. Its PyPI release lacks them."""

import hashlib
import importlib
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from conformance import Library

VARIABLE = "COLLCONF_MILES"
_MODULE = "miles.utils.ft_utils.process_group_utils"
_FILE = _MODULE.replace(".", "/") + ".py"


@cache
def utilities() -> Any:
    if not (given := os.environ.get(VARIABLE)):
        raise ImportError(f"{VARIABLE} does not name a checkout of miles")
    root = Path(given).expanduser().resolve()
    if not (root / _FILE).is_file():
        raise ImportError(f"{VARIABLE} is {given}, which has no {_FILE}")
    # First, so that it hides an installed miles; and only for now, so that its `tests` or `tools` hide nothing.
    sys.path.insert(0, str(root))
    try:
        module = importlib.import_module(_MODULE)
    finally:
        sys.path.remove(str(root))
    if Path(str(module.__file__)) != root / _FILE:
        raise ImportError(f"{VARIABLE} is {given}, but miles was already imported from {module.__file__}")
    return module


def library() -> Library:
    """miles does not raise its version number, so the file's digest says which code ran."""
    path = Path(utilities().__file__)
    return Library("miles", f"0+{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}", str(path))
