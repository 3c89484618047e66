"""The workloads: programs of torch's own layers, such as DTensor and FSDP2, that run on a backend."""

from typing import NamedTuple

_DTENSOR = ("torch.distributed.tensor", "torch._dynamo")


class WorkloadKind(NamedTuple):
    #: As messages name it.
    title: str
    #: Of `conformance.workloads`. It has a function with the kind's name.
    module: str
    variants: tuple[str, ...] = ("plain",)
    #: The world's size must be a multiple of the first, and at least the second.
    multiple: int = 1
    min_world: int = 1
    #: What it imports on first use.
    imports: tuple[str, ...] = _DTENSOR
    #: What the adapter must promise.
    promises: tuple[str, ...] = ("torch_group", "torch_ranks")


_FSDP = (*_DTENSOR, "torch.distributed.fsdp")
_PARALLEL = (*_DTENSOR, "torch.distributed.tensor.parallel")
_COMPILER = (*_DTENSOR, "torch._dynamo.backends.debugging", "torch._functorch.aot_autograd")
WORKLOADS = {
    "mesh": WorkloadKind("DeviceMesh", "meshes"),
    "dtensor": WorkloadKind("DTensor", "dtensors"),
    "ddp": WorkloadKind("DDP", "training", ("plain", "buckets", "views", "no_sync", "compressed")),
    "fsdp2": WorkloadKind("FSDP2", "training", ("plain", "mixed", "accumulated", "uneven"), imports=_FSDP),
    "hsdp": WorkloadKind("HSDP", "training", ("plain", "accumulated"), 2, 4, _FSDP),
    "tensor_parallel": WorkloadKind("tensor parallelism", "training", imports=_PARALLEL),
    "sequence_parallel": WorkloadKind("sequence parallelism", "training", imports=_PARALLEL),
    "pipeline": WorkloadKind(
        "a pipeline", "pipelines", ("gpipe", "1f1b"), 1, 2, (*_FSDP, "torch.distributed.pipelining")
    ),
    "expert_parallel": WorkloadKind(
        "expert parallelism", "experts", ("uneven", "starved"), promises=("torch_group",)
    ),
    "compiled": WorkloadKind(
        "torch.compile",
        "compiled",
        ("collectives", "step", "collectives_inductor", "step_inductor"),
        imports=_COMPILER,
        promises=("torch_group",),
    ),
    "healing": WorkloadKind("healing", "healing", min_world=2, imports=(), promises=("heals",)),
}


class MeshKind(NamedTuple):
    #: Of the mesh that the workload gets.
    dims: int
    #: The world's size must be a multiple of this.
    multiple: int = 1


#: `conformance.workloads.meshes` builds them.
MESHES = {
    "line": MeshKind(1),
    "reversed": MeshKind(1),
    "rotated": MeshKind(1),
    "grid": MeshKind(2, 2),
    "transposed": MeshKind(2, 2),
    "shuffled": MeshKind(2, 2),
    "cube": MeshKind(3, 4),
    "row": MeshKind(1, 2),
    "column": MeshKind(1, 2),
    "face": MeshKind(2, 4),
    "flattened": MeshKind(1, 2),
    # The grid that `flattened` comes from. DTensor merges two calls into one where it finds such a mesh.
    "merged": MeshKind(2, 2),
    "from_group": MeshKind(1),
    "from_groups": MeshKind(2, 2),
}
