"""UCC, through Open MPI's `coll/ucc` component and mpi4py."""

from backends.ucc.adapter import Ucc

__all__ = ["Ucc"]
