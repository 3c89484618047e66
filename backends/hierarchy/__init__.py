"""A two-level group, composed of any two adapters."""

from backends.hierarchy.adapter import Hierarchy

__all__ = ["Hierarchy"]
