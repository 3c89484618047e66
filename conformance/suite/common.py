"""The calls that training and inference make all day, at every world size and in every octave of size.

Libraries choose an algorithm by exactly these axes, so here they are crossed in full, where other topics sample.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from conformance.generate.ids import case_at
from conformance.generate.topic import DEFAULT, NIGHTLY, SMOKE, Scenario, Tier
from conformance.spec.case import Case
from conformance.spec.sizes import around

SCENARIOS: tuple[Scenario, ...] = ()

_REDUCING: dict[str, dict[str, Any]] = {"allreduce": {}, "reduce_scatter": {"form": "single"}}
_CALLS: list[tuple[str, dict[str, Any]]] = [
    *((op, form | {"operator": operator}) for op, form in _REDUCING.items() for operator in ("sum", "avg")),
    ("allgather", {"form": "single"}),
    ("alltoall", {"form": "single"}),
    ("broadcast", {}),
]
_DTYPES = ("bfloat16", "float32")
#: As powers of two, in bytes.
_OCTAVES = range(6, 27)


def _in_default(octave: int, call: int, dtype: int, odd: int, world: int) -> bool:
    """The share of the product that fits the default profile. The arguments but the octave are indices.

    A large case costs as much as hundreds of small ones. So above 256 KiB the dtype, the divisibility and then the
    call take turns from one world size and octave to the next, and no value is always left out.
    """
    is_sum_allreduce, size = call == 0, 2**octave
    if size <= 256 * 2**10:
        return True
    if size <= 4 * 2**20:
        dtypes_turn, odds_turn = (world + call) % 2, (world // 2 + octave) % 2
        return is_sum_allreduce or (dtype, odd) == (dtypes_turn, odds_turn)
    if size <= 16 * 2**20:
        calls_turn, dtypes_turn, odds_turn = 1 + (world + octave) % 6, (world + octave) % 2, world // 2 % 2
        return (is_sum_allreduce or call == calls_turn) and (dtype, odd) == (dtypes_turn, odds_turn)
    if is_sum_allreduce:
        # Once each on 2, 8, 4 and 3 ranks.
        worlds_turn = (0, 6, 2, 1)[2 * (octave % 2) + odd]
        return (world, dtype) == (worlds_turn, (octave + odd) % 2)
    # Each other call once, at the largest size, on 2 or 3 ranks.
    return (octave, world, dtype, odd) == (_OCTAVES[-1], call % 2, call // 2 % 2, 1)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.level == SMOKE:
        return
    worlds = [world for world in tier.worlds if world > 1] if tier.chosen else list(range(2, 9))
    for octave, *indices in product(_OCTAVES, range(len(_CALLS)), range(2), range(2), range(len(worlds))):
        if tier.level == NIGHTLY or _in_default(octave, *indices):
            call, dtype, odd, world = indices
            # One of a power of two and its successor is not divisible by the ranks, whatever their number.
            point = {"dtype": _DTYPES[dtype], "size": around(2**octave)[1 + odd], "world": worlds[world]}
            yield case_at(_CALLS[call][0], _CALLS[call][1] | point, tier.device)
    for (op, fields), octave in product(_CALLS, _OCTAVES[:17] if 1 in tier.worlds else ()):
        # A group of one has code of its own.
        point = {"dtype": _DTYPES[octave % 2], "size": around(2**octave)[2], "world": 1}
        yield case_at(op, fields | point, tier.device)
    for op, fields in _CALLS[3:6]:
        # Some limits are on what one rank sends to another.
        yield case_at(op, fields | {"size": "128mib_more", "world": tier.near(2)[0]}, tier.device)
    for (op, form), world in product(_REDUCING.items(), worlds):
        # 1/3 as a float32 is wrong from the eighth digit on, which only float64 shows.
        exact = {"operator": "avg", "dtype": "float64", "size": "n1000", "world": world}
        yield case_at(op, form | exact, tier.device)
        yield case_at(op, form | exact | {"values": "random"}, tier.device)
    # An address that is misaligned while the length is round.
    for (op, fields), octave in product(_CALLS, range(6, 23 if tier.level == DEFAULT else 27, 2)):
        point = {"dtype": _DTYPES[octave // 2 % 2], "size": around(2**octave)[1], "layout": "offset"}
        yield case_at(op, fields | point | {"world": tier.near(2 + octave // 4 % 2 * 2)[0]}, tier.device)
