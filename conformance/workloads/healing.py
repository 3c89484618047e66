"""Training on replicas that are lost and replaced. The library decides which steps count, and heals newcomers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from conformance.workloads.model import batch, make_model
from conformance.workloads.site import Place

#: A step may fail so often in a row, while the library finds out who is left.
TRIES = 6
#: Gradients are multiples of this, so that an average over up to 10 replicas is exact.
_MULTIPLE = 2520


def _gradient(place: Place, weights: torch.Tensor, turn: int, process: int) -> torch.Tensor:
    model = make_model(place, 8)
    vector_to_parameters(weights.clone(), model.parameters())
    inputs, targets = batch(place, (turn, process))
    return _MULTIPLE * parameters_to_vector(
        torch.autograd.grad(model(inputs), list(model.parameters()), targets)
    )


def _one_process(place: Place, schedule: Sequence[Sequence[int]]) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """For each step, its average gradient and the weights after it."""
    weights, steps = parameters_to_vector(make_model(place, 8).parameters()).detach(), []
    for turn, members in enumerate(schedule):
        mean = torch.stack([_gradient(place, weights, turn, process) for process in members]).double().mean(0)
        weights = (weights - mean.sign().float()).clamp(-1, 1)
        steps.append((mean, weights))
    return steps


def healing(place: Place, step: Any, group: Any, process: int) -> None:
    """Take the steps of the schedule that this replica has not taken."""
    expected, state = _one_process(place, step.schedule), group.state
    if not state and process in step.schedule[0]:
        state |= {"weights": parameters_to_vector(make_model(place, 8).parameters()).detach(), "steps": 0}
    if not state:
        place.wrong.append((f"rank {place.rank} joined, and was given no state", "not healed"))
        return
    failures = 0
    while (turn := state["steps"]) < len(expected):
        if turn:
            place.expect(f"weights before step {turn}", state["weights"], expected[turn - 1][1])
        gradient = _gradient(place, state["weights"], turn, process).to(place.device)
        if not group.commit_step(gradient):
            if (failures := failures + 1) == TRIES:
                place.wrong.append(
                    (f"rank {place.rank} could not commit step {turn} in {TRIES} tries", "stalled")
                )
                return
            continue
        place.expect(f"step {turn} gradient", gradient, expected[turn][0], expected[turn][0].abs() * 2**-22)
        state |= {"weights": (state["weights"] - gradient.cpu().sign()).clamp(-1, 1), "steps": turn + 1}
        failures = 0
    place.expect("final weights", state["weights"], expected[-1][1])
