"""The rounds of `collconf soak`. No profile has them, but each can be replayed by its id."""

from collections.abc import Iterator
from itertools import product

from msgspec.structs import replace

from conformance.generate.calls import bytes_of, why_invalid
from conformance.generate.programs import DATA_OPS
from conformance.generate.topic import Scenario, Tier
from conformance.spec.axes import WORLD, Call
from conformance.spec.case import Allocate, Case, Check, MakeGroup, Step, Stretch
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.dtypes import DTYPES, OPERATORS
from conformance.spec.sizes import is_size

#: A stretch has at most so many calls, and so many bytes of their buffers. The same buffers serve every turn.
_CALLS, _BYTES, _TURNS = 32, 16 * 2**20, 2
#: Before and after the timed calls. It keeps one rank's filling and checking out of the others' times.
_MEET = Call("allreduce", size="n1", optional=True)


def _call(size: int, op: str, form: str, operator: str, dtype: str, data: str, mode: str) -> Call | None:
    if (operator == "move") == COLLECTIVES[op].reduces:
        return None
    call = Call(op, form, operator=operator.replace("move", "sum"), dtype=dtype, size=data, mode=mode)
    return None if why_invalid(call, size) else call


def _timed(call: Call, sizes: dict[int, int], most: int) -> list[Step]:
    """The call again and again on each group, back to back. Only the timed calls name live buffers."""
    count = max(1, min(most, _BYTES // max(bytes_of(call, max(sizes.values())), 1)))
    steps: list[Step] = [Allocate(f"{side}{n}") for n in range(count) for side in ("in", "out")]
    for turn, (group, size) in product(range(_TURNS), sizes.items()):
        roots = [(turn + n) % size if call.collective.rooted else 0 for n in range(count)]
        calls = [
            replace(call, group=group, root=root, inputs=f"in{n}", outputs=f"out{n}")
            for n, root in enumerate(roots)
        ]
        meet = replace(_MEET, group=group)
        steps += [Stretch(timed=True), meet, *calls, meet, Check()]
    return steps


def _soak(world: int, *words: str) -> list[Step] | None:
    return _timed(call, {WORLD: world}, _CALLS) if (call := _call(world, *words)) else None


def pair_rounds(world: int) -> int:
    return world - 1 + world % 2


def pairs_of_round(world: int, number: int) -> list[tuple[int, int]]:
    """As in a tournament: no rank is in two pairs of a round, and all rounds together have every pair once."""
    odd = pair_rounds(world)
    partners = ((rank, (2 * number - rank) % odd if rank != number else odd) for rank in range(odd))
    return [(rank, partner) for rank, partner in partners if rank < partner < world]


def _pairs(world: int, *words: str) -> list[Step] | None:
    *words_of_call, number = words
    if world < 3 or int(number) >= pair_rounds(world) or not (call := _call(2, *words_of_call)):
        return None
    groups = [MakeGroup(group, pair) for group, pair in enumerate(pairs_of_round(world, int(number)), 1)]
    return [*groups, *_timed(call, {made.group: 2 for made in groups}, _CALLS // 4)]


_AXES = {
    "op": DATA_OPS,
    "form": ("plain", "single", "ring"),
    "operator": (*OPERATORS, "move"),
    "dtype": tuple(DTYPES),
    "sizes": ("8b", "1mib"),
    "mode": ("blocking", "async"),
}
SOAK = Scenario(
    "soak", _AXES, _soak, "One call again and again on live buffers, timed and checked.", {"sizes": is_size}
)
PAIRS = Scenario(
    "soak_pairs",
    _AXES | {"round": ("0",)},
    _pairs,
    "One call again and again on pairs of ranks, to tell which rank or link is at fault.",
    {"sizes": is_size, "round": str.isdigit},
)
SCENARIOS = (SOAK, PAIRS)


def cases(tier: Tier) -> Iterator[Case]:
    return iter(())
