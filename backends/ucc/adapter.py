"""UCC, as the collective component of an Open MPI that was built with it."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from backends.declaring import BITWISE_OPERATORS, COMMON_OPERATORS, contiguous
from backends.mpi.adapter import BYTES, INTEGERS, Mpi, libmpi, vendor
from backends.mpi.calls import Collectives, mpi
from backends.ucc.calls import ComponentLog, UccGroup, why_not_ucc
from conformance import Group, Library, Refusal, Rendezvous

#: UCC's transport for CPUs has no scatter.
_MOVING = ("allgather", "alltoall", "broadcast", "gather")
_EVERY_OP = (*_MOVING, "allreduce", "reduce", "reduce_scatter", "barrier")
#: Open MPI returns from most empty calls before any component sees them.
_SHAPES = ("ordinary", "scalar")


class Ucc(Mpi):
    install = "pip install mpi4py; micromamba create -p DIR -c conda-forge openmpi ucc; export MPI4PY_LIBMPI=DIR/lib"
    known_failures = (Path(__file__).with_name("ucc.toml"), Path(__file__).parents[1] / "mpi" / "mpi.toml")
    settings = ("UCC_*", "OMPI_UCC_*", "OMPI_MCA_*", "UCX_*", "MPI4PY_*")
    capabilities = replace(
        Mpi.capabilities,
        supports=(
            contiguous(("float32", "float64"), COMMON_OPERATORS, _EVERY_OP, _SHAPES),
            contiguous(INTEGERS, (*COMMON_OPERATORS, *BITWISE_OPERATORS), _EVERY_OP, _SHAPES),
            contiguous(("complex64", "complex128"), ("sum", "product"), _EVERY_OP, _SHAPES),
            contiguous(("float16", *BYTES), (), _MOVING, _SHAPES),
        ),
        # Open MPI never gives a communicator of one rank to UCC.
        refuses=(*Mpi.capabilities.refuses, Refusal(world_size=(1,))),
        promises=("async", "concurrent_groups", "every_form"),
    )

    def describe(self) -> Library:
        super().describe()
        # A symbol is also looked for in the libraries that this one needs.
        version = getattr(ctypes.CDLL(str(libmpi())), "ucc_get_version_string", None) if libmpi() else None
        if vendor() != "openmpi" or version is None:
            raise ImportError(f"mpi4py loaded {vendor()} from {libmpi()}, which is not an Open MPI with UCC")
        version.restype = ctypes.c_char_p
        return Library("ucc", version().decode(), str(libmpi()))

    def sweeps(self) -> dict[str, dict[str, dict[str, str]]]:
        """Open MPI's own algorithms are not UCC's."""
        return {}

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "OMPI_MCA_coll_ucc_enable": "1",
            "OMPI_MCA_coll_ucc_priority": "100",
            "UCC_TLS": "ucp",
            "UCX_TLS": "self,sm",
        }

    def group(self, comm: Any) -> Collectives:
        return UccGroup(comm, self._log)

    def connect(self, rendezvous: Rendezvous) -> Group:
        if not mpi().Is_initialized():
            self._log = ComponentLog()
        world = super().connect(rendezvous)
        start = self._log.end()
        self._world.comm.Barrier()
        if rendezvous.world_size > 1 and (why := why_not_ucc(self._log.since(start))):
            raise RuntimeError(
                f"UCC's component is not in use. In a trial barrier: {why}. "
                f"Check OMPI_MCA_coll, OMPI_MCA_coll_ucc_* and UCC_TLS.\n{self._log.since(0)[-1000:]}"
            )
        return world
