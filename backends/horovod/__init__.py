"""Horovod."""

from backends.horovod.adapter import Horovod

__all__ = ["Horovod"]
