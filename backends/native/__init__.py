"""torch.distributed's own backends."""

from backends.native.adapter import KNOWN, C10d, Gloo, Nccl
from backends.native.calls import NativeGroup

__all__ = ["KNOWN", "C10d", "Gloo", "NativeGroup", "Nccl"]
