"""torchcomms."""

from backends.torchcomms.adapter import TorchComms

__all__ = ["TorchComms"]
