"""Functional collectives, and a training step, under `torch.compile`."""

from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

from conformance.workloads.model import STEPS, Baseline, batch, make_model
from conformance.workloads.site import Place


def _collectives(place: Place, backend: str) -> None:
    world: Any = dist.group.WORLD
    gather = getattr(funcol, "all_gather_single", None) or funcol.all_gather_tensor
    scatter = getattr(funcol, "reduce_scatter_single", None) or funcol.reduce_scatter_tensor

    @torch.compile(backend=backend, fullgraph=True)
    def chain(rows: torch.Tensor) -> tuple[torch.Tensor, ...]:
        shard = scatter(rows + 1, "sum", 0, world)
        routed = funcol.all_to_all_single(rows * 2, None, None, world)
        return funcol.all_reduce(rows, "max", world) + 1, gather(shard * 2, 0, world) + 1, routed + 1

    for turn in range(STEPS):
        rows = place.integers(turn, place.size, place.size, 3, most=1000)
        expected = rows.amax(0) + 1, (rows + 1).sum(0) * 2 + 1, rows[:, place.rank] * 2 + 1
        names = "allreduce", "reduce_scatter and allgather", "alltoall"
        for name, actual, wanted in zip(
            names, chain(rows[place.rank].to(place.device)), expected, strict=True
        ):
            place.expect(f"call {turn} result of {name}", actual, wanted)


def _training_step(place: Place, backend: str) -> None:
    """Forward, backward and the average of the gradients are one graph."""
    world: Any = dist.group.WORLD
    baseline, model = Baseline(place, make_model(place, 8)), make_model(place, 8).to(place.device)

    def loss(weights: list[torch.Tensor], inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        scale, first, bias, second = weights
        return ((torch.relu((inputs * scale) @ first.T + bias) @ second.T) * targets).sum()

    @torch.compile(backend=backend, fullgraph=True)
    def gradients(*arguments: Any) -> list[torch.Tensor]:
        summed = funcol.all_reduce_coalesced(torch.func.grad(loss)(*arguments), "sum", world)
        return [each / place.size for each in summed]

    for turn in range(STEPS):
        batches = [batch(place, (turn, rank)) for rank in range(place.size)]
        for each in batches:
            baseline.add(*each)
        weights, own = [each.detach() for each in model.parameters()], batches[place.rank]
        for parameter, gradient in zip(
            model.parameters(), gradients(weights, *(each.to(place.device) for each in own)), strict=True
        ):
            parameter.grad = gradient
        baseline.finish_step(enumerate(model.parameters()), place.size)


def compiled(place: Place, step: Any) -> None:
    what, _, inductor = step.variant.partition("_")
    # Otherwise a function that has been compiled too often in this process would quietly run uncompiled.
    torch.compiler.reset()
    (_collectives if what == "collectives" else _training_step)(place, inductor or "aot_eager")
