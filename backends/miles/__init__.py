"""miles' utilities for native and torchft process groups."""

from backends.miles.adapter import Miles, MilesGloo, MilesTorchFT

__all__ = ["Miles", "MilesGloo", "MilesTorchFT"]
