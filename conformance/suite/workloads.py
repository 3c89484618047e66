"""Will my training run on this backend? Meshes, DTensor, training steps, compiled code, and healing."""

import re
import zlib
from collections.abc import Iterator
from itertools import product

from conformance.generate.programs import own_world
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.generate.workloads import why_no_workload
from conformance.spec.case import Case, Fault, FormWorld, Step, Workload
from conformance.spec.workloads import MESHES, WORKLOADS

#: For a mesh dimension of up to 4 ranks: whether the shards are even, uneven, or some of them empty.
_SHAPES = {"even": (24, 12), "uneven": (11, 7), "empty": (1, 2), "deep": (5, 3, 7)}
_PLACEMENTS = re.compile(r"(r|p|s[0-2])(\.(r|p|s[0-2])){0,2}")


def _mesh(world: int, mesh: str) -> list[Step] | None:
    return _if_valid(Workload("mesh", mesh=mesh), world)


def _dtensor(world: int, mesh: str, source: str, target: str, shards: str) -> list[Step] | None:
    return _if_valid(
        Workload("dtensor", mesh=mesh, shape=_SHAPES[shards], placements=(source, target)), world
    )


def _train(world: int, kind: str, variant: str) -> list[Step] | None:
    return _if_valid(Workload(kind, variant), world)


def _if_valid(step: Workload, world: int) -> list[Step] | None:
    return None if why_no_workload(step, world) else [step]


def _healing(world: int, victim: str) -> list[Step] | None:
    """The others are already averaging a step's gradients when the victim is killed."""
    if not 2 <= world <= 10:
        return None
    first, lost = tuple(range(world)), 0 if victim == "rank0" else world - 1
    left = tuple(process for process in first if process != lost)
    schedule = (first, first, left, left, (*left, world), (*left, world))
    before, during, after = (Workload("healing", schedule=schedule[:steps]) for steps in (2, 4, 6))
    return [
        own_world(world),
        before,
        Fault("kill", (lost,), "pending"),
        during,
        FormWorld(schedule[-1], "reconfigure"),
        after,
    ]


_TRAINED = {name: kind for name, kind in WORKLOADS.items() if name not in ("mesh", "dtensor", "healing")}
MESH = Scenario(
    "mesh", {"mesh": tuple(MESHES)}, _mesh, "A device mesh, whose groups must have the right members."
)
DTENSOR = Scenario(
    "dtensor",
    {
        "mesh": tuple(MESHES),
        "source": ("r", "p", "s0", "s1.r"),
        "target": ("r", "s0", "s1.r"),
        "shards": tuple(_SHAPES),
    },
    _dtensor,
    "A DTensor is distributed, redistributed and gathered, forward and backward.",
    dict.fromkeys(("source", "target"), _PLACEMENTS.fullmatch),
)
TRAIN = Scenario(
    "train",
    {
        "workload": tuple(_TRAINED),
        "variant": tuple(dict.fromkeys(v for kind in _TRAINED.values() for v in kind.variants)),
    },
    _train,
    "Training steps of a tiny model in one of torch's parallel modes, compared with one process.",
)
HEALING = Scenario(
    "healing",
    {"victim": ("leaf", "rank0")},
    _healing,
    "A replica is killed in mid-step, the rest go on, and a new one joins and is healed.",
)
SCENARIOS = (MESH, DTENSOR, TRAIN, HEALING)


def _every_pair(tier: Tier, worlds: list[int], mesh: str, shards: str) -> list[Case]:
    words = ("r", "p", "s0", "s1", "s2")[: 2 + len(_SHAPES[shards])]
    every = [".".join(each) for each in product(words, repeat=MESHES[mesh].dims)]
    return list(DTENSOR.cases(tier, worlds, mesh=[mesh], source=every, target=every, shards=[shards]))


def _sample(cases: list[Case], count: int) -> list[Case]:
    return sorted(cases, key=lambda case: zlib.crc32(case.id.encode()))[:count]


def cases(tier: Tier) -> Iterator[Case]:
    two, four = tier.near(2), tier.near(4)
    quick = [name for name in TRAIN.axes["variant"] if "inductor" not in name]
    if tier.level == SMOKE:
        yield from MESH.cases(tier, two, mesh=["grid"])
        yield from DTENSOR.cases(
            tier, two, mesh=["line"], source=["p", "s0"], target=["s1"], shards=["uneven"]
        )
        yield from TRAIN.cases(tier, two, workload=["fsdp2"], variant=["plain"])
    elif tier.level == DEFAULT:
        yield from MESH.cases(tier, four)
        for mesh, shards in product(MESHES, _SHAPES):
            # A line has every pair of placements. Other meshes have a few, and at night up to 200 for each shape.
            found = _every_pair(tier, four if MESHES[mesh].multiple > 1 else two, mesh, shards)
            yield from (
                found
                if mesh == "line" and shards != "deep"
                else _sample(found, 3 if mesh in ("grid", "merged") else 1)
            )
        yield from TRAIN.cases(tier, two, variant=quick)
        yield from TRAIN.cases(tier, four, workload=["hsdp", "fsdp2", "expert_parallel"], variant=quick)
        yield from HEALING.cases(tier, tier.near(3), victim=["leaf"])
    else:
        yield from MESH.cases(tier, tier.worlds)
        for mesh, shards in product(MESHES, _SHAPES):
            found = _every_pair(
                tier, tier.near(8) if MESHES[mesh].dims == 3 else tier.near(3, 4), mesh, shards
            )
            yield from _sample(found, 200)
        yield from TRAIN.cases(tier, tier.near(1, 3, 4, 8), variant=quick)
        yield from TRAIN.cases(tier, two)
        yield from HEALING.cases(tier, tier.near(2, 3, 4))
