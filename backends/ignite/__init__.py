"""ignite.distributed."""

from backends.ignite.adapter import IgniteGloo, IgniteHorovod

__all__ = ["IgniteGloo", "IgniteHorovod"]
