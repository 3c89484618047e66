"""A tiny collective library, for the adapter guide. It passes messages through a key-value store."""

from collections import Counter
from typing import Any

import torch

__version__ = "1.0"

#: A TCPStore drops a client that sets a value of more than 8 MiB.
_ELEMENTS_PER_MESSAGE = 1 << 19
_REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "max": torch.amax}


def _pieces(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if tensor.dtype not in (torch.float32, torch.float64) or not tensor.is_contiguous():
        raise ValueError("tinycomm takes contiguous float32 and float64 tensors")
    return tensor.view(-1).split(_ELEMENTS_PER_MESSAGE) if tensor.numel() else ()


class Communicator:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        self._counts: Counter[tuple[str, int]] = Counter()

    def _number(self, direction: str, peer: int) -> int:
        self._counts[direction, peer] += 1
        return self._counts[direction, peer]

    def send(self, tensor: torch.Tensor, to: int) -> None:
        for piece in _pieces(tensor):
            self.store.set(f"{self.rank}/{to}/{self._number('sent', to)}", piece.numpy().tobytes())

    def recv(self, tensor: torch.Tensor, source: int) -> None:
        for piece in _pieces(tensor):
            key = f"{source}/{self.rank}/{self._number('received', source)}"
            piece.copy_(torch.frombuffer(bytearray(self.store.get(key)), dtype=piece.dtype))
            self.store.delete_key(key)

    def broadcast(self, tensor: torch.Tensor, root: int) -> None:
        if self.rank == root:
            for peer in range(self.size):
                self.send(tensor, peer)
        self.recv(tensor, root)

    def all_gather(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        gathered = [torch.empty_like(tensor) for _ in range(self.size)]
        for peer in range(self.size):
            self.send(tensor, peer)
        for peer, block in enumerate(gathered):
            self.recv(block, peer)
        return gathered

    def all_reduce(self, tensor: torch.Tensor, operator: str) -> None:
        if operator not in _REDUCTIONS:
            raise ValueError(f"tinycomm cannot reduce with {operator}")
        tensor.copy_(_REDUCTIONS[operator](torch.stack(self.all_gather(tensor)), dim=0))
