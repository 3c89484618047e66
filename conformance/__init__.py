"""A conformance suite for collective communication libraries.

These names are the whole public surface: what an adapter is written with.
"""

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
from reports.records import Library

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
    "load_adapter",
]
