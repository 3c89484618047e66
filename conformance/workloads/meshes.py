"""Device meshes, and whether each dimension's group has the right members."""

from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from conformance.workloads.site import Place


def _layout(name: str, size: int) -> torch.Tensor:
    ranks = torch.arange(size)
    if name in ("cube", "face"):
        return ranks.view(2, -1, 2)
    if name in ("line", "from_group", "reversed", "rotated"):
        return {"reversed": ranks.flip(0), "rotated": ranks.roll(1)}.get(name, ranks)
    return (
        ranks.view(-1, 2).T
        if name == "transposed"
        else (ranks.roll(1) if name == "shuffled" else ranks).view(2, -1)
    )


def _through(layout: torch.Tensor, rank: int, dims: tuple[int, ...]) -> torch.Tensor:
    """The part of a layout that has this rank and spans these dimensions."""
    at = (layout == rank).nonzero()[0].tolist()
    return layout[tuple(slice(None) if dim in dims else index for dim, index in enumerate(at))]


@cache
def make_mesh(name: str, rank: int, size: int, device_type: str) -> tuple[Any, torch.Tensor]:
    """A mesh, and the ranks that it must hold. It is made once, since DTensor's caches keep a mesh for good."""
    layout = _layout(name, size)
    # Meshes with the same ranks and names are equal to DTensor, and one case would then depend on another.
    names = tuple(f"{name}{dim}" for dim in range(layout.dim()))
    if name == "from_group":
        return DeviceMesh.from_group(dist.new_group(), device_type), layout
    if name == "from_groups":
        lines = (layout.T.tolist(), layout.tolist())
        groups = [dist.new_subgroups_by_enumeration(each)[0] for each in lines]
        return DeviceMesh.from_group(groups, device_type, layout, mesh_dim_names=names), layout
    if name == "flattened":
        return make_mesh("merged", rank, size, device_type)[0]["flat"], layout.flatten()
    if dims := {"row": (1,), "column": (0,), "face": (0, 2)}.get(name):
        parent = make_mesh("cube" if name == "face" else "grid", rank, size, device_type)[0]
        return parent[tuple(parent.mesh_dim_names[dim] for dim in dims)], _through(layout, rank, dims)
    made = DeviceMesh(device_type, layout.contiguous(), mesh_dim_names=names)
    if name == "merged":
        made._flatten("flat")
    return made, layout


def mesh(place: Place, step: Any) -> None:
    made, layout = make_mesh(step.mesh, place.rank, place.size, place.device.type)
    place.expect("mesh", made.mesh, layout)
    place.expect("coordinate", torch.tensor(made.get_coordinate()), (layout == place.rank).nonzero()[0])
    values = place.integers("values", place.size, 5, most=1000)
    for dim in range(layout.dim()):
        members, group = _through(layout, place.rank, (dim,)), made.get_group(dim)
        total = values[place.rank].to(place.device, copy=True)
        dist.all_reduce(total, group=group)
        place.expect(f"sum along dimension {dim}", total, values[members].sum(0))
        gathered = [torch.zeros(1, dtype=torch.int64, device=place.device) for _ in members]
        dist.all_gather(gathered, torch.tensor([place.rank], device=place.device), group=group)
        place.expect(f"members of dimension {dim}", torch.cat(gathered).sort().values, members.sort().values)
