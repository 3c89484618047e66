"""Survivors form a new world in the same processes. It is right, and nothing of the old one is left."""

from collections.abc import Iterator
from typing import Any

from conformance.generate.programs import DATA_OPS, core_calls, series
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.axes import Call
from conformance.spec.case import Case, CountResources, Fault, FormWorld, Leave, Step, Sync
from conformance.spec.faults import FAULTS

STYLES = ("recreate", "reconfigure")
CHANGES = ("smaller", "replaced", "larger", "permuted", "same")
CYCLES = 20
_PROBE = Call("allreduce", optional=True)


def _recovery(world: int, style: Any, name: str, change: str) -> list[Step] | None:
    if world < 2 or (style, name) == ("reconfigure", "storeloss"):
        return None
    everyone = tuple(range(world))
    # Rank 0 is the victim, so that every survivor's rank changes.
    survivors = everyone[1:]
    kept = everyone if name == "none" or FAULTS[name].rejoins else survivors
    if change == "same" and kept != everyone:
        return None
    members = {
        "same": everyone,
        "smaller": survivors,
        "replaced": (world, *survivors),
        "larger": (*kept, *range(world, 2 * world + 1 - len(kept))),
        "permuted": (*kept[1:], kept[0]),
    }[change]
    # Started by a survivor, the ring leaves a message with the victim, which must not reach the new world.
    old = [Call("sendrecv", "ring", root=1, optional=True), _PROBE]
    fault = [] if name == "none" else [Fault(name, (0,))]
    return [
        FormWorld(everyone),
        _PROBE,
        *fault,
        *old,
        FormWorld(members, style),
        *core_calls(len(members)),
        Leave(),
    ]


def _contract(world: int, rule: str) -> list[Step] | None:
    if world < 2:
        return None
    everyone = tuple(range(world))
    first: list[Step] = [FormWorld(everyone), _PROBE]
    again = FormWorld(everyone[::-1], "reconfigure")
    steps: dict[str, list[Step]] = {
        "unconfigured": [FormWorld(everyone, "prepare"), *core_calls(world), again],
        "ordered": [*first, again],
        "unordered": [*first, FormWorld(everyone, "reconfigure", ordered=False)],
        "shrunk": [*first, FormWorld(everyone[1:], "reconfigure", ordered=False)],
        "reused": [*first, again, _PROBE, FormWorld(everyone, "reconfigure", reuse_uuid=True), _PROBE, again],
        "missing": [*first, Fault("skip", (world - 1,), "pending"), again, _PROBE, again],
    }
    return [*steps[rule], *core_calls(world - (rule == "shrunk")), Leave()]


def _cycles(world: int, style: Any, name: str) -> list[Step] | None:
    """Three cycles come before the first census, for what a library sets up only once."""
    if world < 2:
        return None
    members = tuple(range(world))
    call = Call("allreduce", size="1mib", optional=True)
    steps: list[Step] = [FormWorld(members), call]
    for turn in range(CYCLES + 3):
        if name != "none":
            steps += [Fault(name, members[-1:]), call]
            members = (*members[:-1], members[-1] + 1)
        steps += [FormWorld(members, style), call, *([CountResources()] if turn in (2, CYCLES + 2) else [])]
    return steps


def _pinned(world: int, op: str, mode: str) -> list[Step] | None:
    calls = list(series(op, world, 2 * CYCLES, data="1mib", mode=mode))
    return [*calls[:8], CountResources(), *calls[8:], Sync(), CountResources()] if calls else None


_CAUSES = ("none", "kill", "exit", "stop", "skip", "late", "abort", "partition", "storeloss", "reset")
RECOVERY = Scenario(
    "recovery",
    {"style": STYLES, "fault": _CAUSES, "recovery": CHANGES},
    _recovery,
    "After a fault, the survivors form a new world, whose calls must be right.",
)
CONTRACT = Scenario(
    "reconfigure",
    {"recovery": ("unconfigured", "ordered", "unordered", "shrunk", "reused", "missing")},
    _contract,
    "The rules for changing the members of a world in place.",
)
CYCLING = Scenario(
    "cycles",
    {"style": STYLES, "fault": ("none", "kill")},
    _cycles,
    "A world is formed again and again, and must leak nothing.",
)
PINNED = Scenario(
    "pinned",
    {"op": DATA_OPS, "mode": ("blocking", "async")},
    _pinned,
    "Finished calls must not keep their tensors alive.",
)
SCENARIOS = (RECOVERY, CONTRACT, CYCLING, PINNED)


def cases(tier: Tier) -> Iterator[Case]:
    three = tier.near(3)
    if tier.level == SMOKE:
        yield from RECOVERY.cases(tier, three, fault=["kill"], recovery=["replaced", "larger"])
        yield from CONTRACT.cases(tier, three, recovery=["unconfigured", "ordered", "unordered", "shrunk"])
        yield from PINNED.cases(tier, tier.near(2), op=["allreduce"], mode=["async"])
    elif tier.level == DEFAULT:
        yield from RECOVERY.cases(tier, three, fault=["none", "kill"])
        yield from RECOVERY.cases(tier, three, fault=["stop", "partition"], recovery=["smaller"])
        yield from RECOVERY.cases(tier, three, fault=["skip", "storeloss"], recovery=["permuted"])
        yield from RECOVERY.cases(tier, three, fault=["skip", "reset"], recovery=["same"])
        yield from CONTRACT.cases(tier, three)
        yield from CYCLING.cases(tier, tier.near(2))
        yield from PINNED.cases(tier, tier.near(2), op=["allreduce", "broadcast"])
        yield from PINNED.cases(tier, tier.near(2), mode=["async"])
    else:
        yield from RECOVERY.cases(tier, tier.near(2, 3, 4))
        yield from CONTRACT.cases(tier, tier.near(2, 4, 8))
        yield from CYCLING.cases(tier, three)
        yield from PINNED.cases(tier, three)
