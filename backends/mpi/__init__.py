"""MPI, through mpi4py."""

from backends.mpi.adapter import Mpi

__all__ = ["Mpi"]
