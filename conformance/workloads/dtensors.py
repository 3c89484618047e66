"""A DTensor is distributed, goes through some placements, and is gathered. Then the same, backward."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from conformance.workloads.meshes import make_mesh
from conformance.workloads.site import Place, piece


def _placements(words: str) -> list[Any]:
    return [
        Shard(int(word[1:])) if word[0] == "s" else Partial() if word == "p" else Replicate()
        for word in words.split(".")
    ]


def _local(place: Place, whole: torch.Tensor, words: str, layout: torch.Tensor) -> torch.Tensor:
    """This rank's part. The parts of a Partial are arbitrary numbers that add up to the whole."""
    coordinate = (layout == place.rank).nonzero()[0].tolist()
    for dim, (word, index, count) in enumerate(zip(words.split("."), coordinate, layout.shape, strict=True)):
        if word[0] == "s":
            whole = piece(whole, int(word[1:]), index, count)
        elif word == "p":
            terms = place.integers(("terms", dim), count, *whole.shape, most=1000)
            whole = terms[index] if index else whole - terms[1:].sum(0)
    return whole.contiguous()


def dtensor(place: Place, step: Any) -> None:
    mesh, layout = make_mesh(step.mesh, place.rank, place.size, place.device.type)
    whole, upstream = (place.integers(name, *step.shape, most=1000) for name in ("whole", "upstream"))
    first, *others = step.placements
    if "p" in first:
        local = _local(place, whole, first, layout).to(place.device)
        source = DTensor.from_local(local, mesh, _placements(first), shape=whole.shape, stride=whole.stride())
    else:
        # Only the first rank's data counts. Which one that is, in a mesh that is not sorted, torch does not say.
        knows = place.rank in (layout.flatten()[0], layout.min()) or layout.flatten()[0] != layout.min()
        source = distribute_tensor(
            (whole if knows else -upstream).to(place.device, copy=True), mesh, _placements(first)
        )
        place.expect(f"shard as {first}", source.to_local(), _local(place, whole, first, layout))
    leaf: Any = source.detach().requires_grad_()
    current = leaf
    for words in others:
        current = current.redistribute(placements=_placements(words))
        if "p" not in words:
            place.expect(f"shard as {words}", current.to_local(), _local(place, whole, words, layout))
    # Each rank's loss gives a term of the gradient, as in data-parallel training.
    partial = ".".join("p" * layout.dim())
    gathered = current.full_tensor(grad_placements=_placements(partial))
    place.expect("gathered tensor", gathered, whole)
    gathered.backward(_local(place, upstream, partial, layout).to(place.device))
    place.expect("gathered gradient", leaf.grad.full_tensor(), upstream)
