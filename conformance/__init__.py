"""A conformance suite for collective communication libraries.

These names are the whole public surface: what adapters and scenarios are written with, and `run_case`.
"""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from conformance.adapter.arrays import export_tensor, import_array
from conformance.adapter.capabilities import ANY, Capabilities, Refusal, Support
from conformance.adapter.interface import (
    Adapter,
    Group,
    GroupRequest,
    Handle,
    Launcher,
    Rendezvous,
    Request,
    Transfer,
)
from conformance.adapter.registry import load_adapter
from conformance.errors import require_linux
from conformance.generate.user_programs import scenario
from conformance.options import Options
from reports.records import Library

if TYPE_CHECKING:
    from conformance.api import CaseResult

__all__ = [
    "ANY",
    "Adapter",
    "Capabilities",
    "Group",
    "GroupRequest",
    "Handle",
    "Launcher",
    "Library",
    "Refusal",
    "Rendezvous",
    "Request",
    "Support",
    "Transfer",
    "export_tensor",
    "import_array",
    "load_adapter",
    "run_case",
    "scenario",
]


def run_case(
    case_id: str, backend: str = "gloo", *, seed: int = 0, scenarios: Sequence[str | Path] = ()
) -> CaseResult:
    """Run one case on ranks of its own. The result has its `verdict` and its `explanation`."""
    require_linux()
    # Every rank imports this package, and needs none of that.
    from conformance.api import WarmBackends

    with contextlib.closing(WarmBackends(Options())) as backends:
        return backends.run(case_id, backend, seed, scenarios)
