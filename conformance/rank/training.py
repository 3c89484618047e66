"""A few steps of data-parallel training, against one process that sees every rank's batch."""

import torch
from torch import nn

from conformance.adapter.interface import Group
from conformance.protocol.messages import Violation
from conformance.rank.library import library, method
from reports.text import listing

STEPS = 3


def _random(seed: int, dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed % 2**63), dtype=dtype) - 0.5


def _model(seed: int, dtype: torch.dtype) -> nn.Module:
    model = nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 3)).to(dtype)
    for index, parameter in enumerate(model.parameters()):
        parameter.data = _random(seed + index, dtype, *parameter.shape)
    return model


def _train(model: nn.Module, batches: list[torch.Tensor]) -> list[torch.Tensor]:
    for batch in batches:
        model(batch).square().mean().backward()
        for parameter in model.parameters():
            assert parameter.grad is not None
            parameter.data -= parameter.grad
            parameter.grad = None
    return [parameter.detach().cpu() for parameter in model.parameters()]


def _sends_state(
    group: Group, first: int, rank: int, dtype: torch.dtype, device: torch.device
) -> list[Violation]:
    module = nn.BatchNorm1d(3).to(device, dtype)
    for tensor in module.state_dict().values():
        tensor.fill_(rank)
    library(method(group, "data_parallel"), module)
    kept = [name for name, tensor in module.state_dict().items() if (tensor != first).any()]
    text = f"rank {rank}'s {listing(kept)} did not come from rank {first}"
    return [Violation("gradients.module_state", text)] if kept else []


def train(
    group: Group, members: tuple[int, ...], world_rank: int, name: str, seed: int, device: torch.device
) -> list[Violation]:
    dtype = getattr(torch, name)
    batches = [
        {member: 4 * _random(seed + 1000 * (step + 1) + member, dtype, 4, 5) for member in members}
        for step in range(STEPS)
    ]
    expected = _train(_model(seed, dtype), [torch.cat(list(batch.values())) for batch in batches])
    # All start from the same weights, since not every library sends them out.
    wrapped = library(method(group, "data_parallel"), _model(seed, dtype).to(device))
    actual = library(_train, wrapped, [batch[world_rank].to(device) for batch in batches])
    error = max(
        float((a - b).abs().max().nan_to_num(torch.inf)) for a, b in zip(actual, expected, strict=True)
    )
    # The weights are near 1, and a rank's batch moves them by more than 0.001.
    if error <= 200 * torch.finfo(dtype).eps * len(members):
        return _sends_state(group, members[0], world_rank, dtype, device)
    text = f"rank {world_rank}'s weights are up to {error:.3g} away from one process's after {STEPS} steps"
    return [Violation("gradients.data_parallel", text)]
