"""Training steps with one expert on each rank, and a router that sends each a different number of tokens."""

from functools import partial
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn

from conformance.workloads.model import STEPS, WIDTH, Baseline, batch
from conformance.workloads.site import Place


def _expert(place: Place, rank: int) -> nn.Module:
    layer = nn.Linear(WIDTH, WIDTH, bias=False)
    layer.weight.data = place.integers(("expert", rank), WIDTH, WIDTH)
    return layer


def _counts(place: Place, turn: int, rank: int, starved: bool) -> list[int]:
    """How many of a rank's tokens go to each expert. A starved one gets none from anybody."""
    counts = (place.integers(("routes", turn, rank), place.size, most=2) + 2).long().tolist()
    counts[(turn + 1) % place.size] += 1 + rank
    return [
        0 if starved and place.size > 1 and expert == turn % place.size else n
        for expert, n in enumerate(counts)
    ]


def _routed(experts: nn.ModuleList, counts: list[int], tokens: torch.Tensor) -> torch.Tensor:
    return torch.cat([expert(share) for expert, share in zip(experts, tokens.split(counts), strict=True)])


def expert_parallel(place: Place, step: Any) -> None:
    experts = nn.ModuleList(_expert(place, rank) for rank in range(place.size))
    baseline, own = Baseline(place, experts), _expert(place, place.rank).to(place.device)
    world: Any = dist.group.WORLD
    for turn in range(STEPS):
        counts = [_counts(place, turn, rank, step.variant == "starved") for rank in range(place.size)]
        batches = [batch(place, (turn, rank), sum(counts[rank])) for rank in range(place.size)]
        expected = [
            baseline.add(*batches[rank], partial(_routed, experts, counts[rank]))
            for rank in range(place.size)
        ]
        sent, received = counts[place.rank], [each[place.rank] for each in counts]
        told = funcol.all_to_all_single(torch.tensor(sent, device=place.device), None, None, world)
        place.expect(f"step {turn} token counts", told, torch.tensor(received))
        tokens, targets = (each.to(place.device) for each in batches[place.rank])
        arrived = funcol.all_to_all_single_autograd(tokens, received, sent, world)
        outputs = funcol.all_to_all_single_autograd(own(arrived), sent, received, world)
        (outputs * targets).sum().backward()
        place.expect(f"step {turn} output", outputs, expected[place.rank])
        baseline.finish_step(enumerate(own.parameters(), place.rank))
