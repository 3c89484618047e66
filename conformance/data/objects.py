"""The Python objects that the object collectives send."""

from typing import Any

import torch

from conformance.data.values import RandomMatrix
from conformance.generate.keys import Key


def make_object(kind: str, key: Key, rank: int, slot: int, size: int) -> Any:
    number = int(RandomMatrix((*key, rank, slot), 1, 1).column(2**40)[0])
    if kind == "integer":
        # Odd and above 2**53, so that neither float32 nor float64 holds it; a sum still fits in 64 bits.
        return (2**53 + 2 * number + 1) * (-1 if rank % 2 else 1)
    if kind == "bigint":
        return -(2**200) + number
    if kind == "real":
        # More bits than a float32 has, and few enough that a sum is exact.
        return (2 * number + 1) / 2**20
    if kind == "flag":
        return number % (size + 1) != 0
    if kind == "text":
        return f"r\u00e4nk {rank} \u4e16\u754c \U0001f600 {number} " + "\u00df" * (rank + slot)
    if kind == "nested":
        return {"rank": rank, "list": [None, (number, 0.1), {b"\x00\xff"}], slot: {"empty": []}}
    if kind == "tensor":
        return (torch.arange(6 * (rank + 1)) + number).reshape(-1, 3).t()
    # `lopsided`: from nothing at all to more than one network buffer.
    return (f"{number}," * 9000)[: (0, 70_001, 3)[(rank + slot) % 3]]
