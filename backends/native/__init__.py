"""torch.distributed's own backends."""

from backends.native.adapter import KNOWN, C10d, Gloo
from backends.native.calls import NativeGroup
from backends.native.nccl import Nccl

__all__ = ["KNOWN", "C10d", "Gloo", "NativeGroup", "Nccl"]
