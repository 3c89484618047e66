"""The tiny model that is trained, and the one process that trains it on every rank's data.

Weights, inputs and the loss's gradient are -1, 0 or 1, so that each rank's gradients are whole numbers that even
bfloat16 holds. Only an average over ranks is rounded.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from conformance.workloads.site import Place, piece

STEPS = 3
WIDTH = 4


class Scale(nn.Module):
    """It works row by row, like the norms that sequence parallelism splits."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(WIDTH))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows * self.weight


def make_model(place: Place, hidden: int, name: object = "") -> nn.Sequential:
    model = nn.Sequential(Scale(), nn.Linear(WIDTH, hidden), nn.ReLU(), nn.Linear(hidden, WIDTH, bias=False))
    for key, parameter in model.named_parameters():
        parameter.data = place.integers((name, key), *parameter.shape)
    return model


def batch(place: Place, name: object, rows: int = 3) -> tuple[torch.Tensor, torch.Tensor]:
    """The inputs, and the gradient of the loss by the outputs."""
    return place.integers(("inputs", name), rows, WIDTH), place.integers(("targets", name), rows, WIDTH)


def local_part(whole: torch.Tensor, like: Any) -> torch.Tensor:
    """What this rank holds of `whole`, if that is placed like the DTensor or tensor `like`."""
    for dim, placement in enumerate(getattr(like, "placements", ())):
        if placement.is_shard():
            whole = piece(
                whole, placement.dim, like.device_mesh.get_coordinate()[dim], like.device_mesh.size(dim)
            )
    return whole


def _plain(tensor: Any) -> Any:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


class Baseline:
    """One process that does the work of all."""

    def __init__(self, place: Place, model: nn.Module) -> None:
        self.place, self.model = place, model
        self.parameters = list(model.parameters())
        self.turn = 0
        self._terms: list[tuple[torch.Tensor, ...]] = []

    def add(
        self, inputs: torch.Tensor, targets: torch.Tensor, model: Callable[..., Any] | None = None
    ) -> Any:
        """Take one batch into this step, and return its outputs."""
        outputs = (model or self.model)(inputs)
        self._terms.append(torch.autograd.grad(outputs, self.parameters, targets, materialize_grads=True))
        return outputs

    def finish_step(
        self, theirs: Iterable[tuple[int, Any]], replicas: int = 1, dtype: torch.dtype = torch.float32
    ) -> None:
        """Check the gradients of a rank's parameters, given with their indices, and update both models alike.

        An average in `dtype` may round in its additions, in 1 / replicas and in the product. Over a power of two
        it is exact.
        """
        terms = [torch.stack(each) for each in zip(*self._terms, strict=True)]
        exact = (
            replicas & (replicas - 1) == 0
            and max(each.abs().sum(0).max() for each in terms) <= 2 / torch.finfo(dtype).eps
        )
        relative = 0 if exact else (1 + torch.finfo(dtype).eps / 2) ** (len(self._terms) + 2) - 1
        for ours, each in zip(self.parameters, terms, strict=True):
            ours.data = (ours.data - each.sum(0).sign()).clamp(-1, 1)
        for index, parameter in theirs:
            gradient = parameter.grad
            if hasattr(gradient, "placements"):
                gradient = gradient.redistribute(placements=parameter.placements)
            mean, magnitude = (
                local_part(each.double().sum(0) / replicas, parameter)
                for each in (terms[index], terms[index].abs())
            )
            what = f"step {self.turn} gradient of parameter {index}"
            self.place.expect(what, _plain(gradient), mean, magnitude * relative)
            with torch.no_grad():
                _plain(parameter).copy_(local_part(self.parameters[index].data, parameter))
            parameter.grad = None
        self.turn, self._terms = self.turn + 1, []
