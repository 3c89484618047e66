"""Where a workload runs, the numbers that it runs on, and what it has found wrong."""

import zlib
from typing import Any

import torch


class Place:
    def __init__(self, rank: int, size: int, device: torch.device, seed: int) -> None:
        self.rank, self.size, self.device, self.seed = rank, size, device, seed
        #: What is wrong, and its diagnosis.
        self.wrong: list[tuple[str, str]] = []

    def integers(self, name: object, *shape: int, most: int = 1) -> torch.Tensor:
        """Floats that are whole numbers up to `most`, so that sums are exact. Every rank gets the same for a name."""
        generator = torch.Generator().manual_seed(zlib.crc32(repr((self.seed, name)).encode()))
        return torch.randint(-most, most + 1, shape, generator=generator).float()

    def expect(self, what: str, actual: torch.Tensor | None, expected: torch.Tensor, bound: Any = 0) -> None:
        if actual is None or actual.shape != expected.shape:
            got = "missing" if actual is None else f"of shape {list(actual.shape)}"
            self.wrong.append(
                (f"rank {self.rank} {what} is {got}, expected {list(expected.shape)}", "wrong shape")
            )
            return
        actual, expected = actual.detach().cpu().double(), expected.detach().double()
        places = (~((actual - expected).abs() <= bound)).nonzero()
        if len(places):
            first = tuple(places[0].tolist())
            text = f"rank {self.rank} {what}{list(first)} is {actual[first]:g}, expected {expected[first]:g}"
            self.wrong.append((f"{text} ({len(places)} of {expected.numel()} wrong)", "wrong values"))


def piece(tensor: torch.Tensor, dim: int, index: int, count: int) -> torch.Tensor:
    """One of `count` shards. All have the same length until the tensor runs out, so the last may be empty."""
    length = -(-tensor.shape[dim] // count)
    start = min(index * length, tensor.shape[dim])
    return tensor.narrow(dim, start, min(length, tensor.shape[dim] - start))
