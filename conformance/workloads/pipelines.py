"""Training steps of a pipeline with one stage on each rank."""

from typing import Any

import torch
from torch import nn

from conformance.workloads.model import STEPS, WIDTH, Baseline, batch
from conformance.workloads.site import Place


def _stage_model(place: Place, rank: int) -> nn.Module:
    """Its outputs are clamped, so that they stay small through any number of stages."""
    layer = nn.Linear(WIDTH, WIDTH, bias=False)
    layer.weight.data = place.integers(("stage", rank), WIDTH, WIDTH)
    return nn.Sequential(layer, nn.Hardtanh(-3, 3))


def pipeline(place: Place, step: Any) -> None:
    from torch.distributed import pipelining

    baseline = Baseline(place, nn.Sequential(*(_stage_model(place, rank) for rank in range(place.size))))
    module, parts = _stage_model(place, place.rank).to(place.device), place.size + 1
    stage = pipelining.PipelineStage(module, place.rank, place.size, place.device)
    kind = pipelining.ScheduleGPipe if step.variant == "gpipe" else pipelining.Schedule1F1B
    schedule = kind(
        stage, parts, loss_fn=lambda outputs, targets: (outputs * targets).sum(), scale_grads=False
    )
    for turn in range(STEPS):
        inputs, targets = batch(place, turn, 2 * parts)
        expected = baseline.add(inputs, targets)
        first: list[torch.Tensor] = [inputs.to(place.device)] if place.rank == 0 else []
        outputs = schedule.step(*first, target=targets.to(place.device))
        if place.rank == place.size - 1:
            place.expect(f"step {turn} output", outputs, expected)
        baseline.finish_step(enumerate(module.parameters(), place.rank))
