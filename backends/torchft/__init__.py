"""torchft's reconfigurable process groups."""

from backends.torchft.managed import Managed
from backends.torchft.process_groups import BabyGloo, BabyNccl, Gloo, Nccl, Swallowing, TorchFT

__all__ = ["BabyGloo", "BabyNccl", "Gloo", "Managed", "Nccl", "Swallowing", "TorchFT"]
