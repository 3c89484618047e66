"""What came before a call: other collectives, other sizes, messages, groups and worlds."""

from collections.abc import Iterator
from itertools import permutations
from typing import Any

from msgspec.structs import replace

from conformance.generate.calls import form_of
from conformance.generate.programs import (
    DATA_OPS,
    EVERY_OP,
    core_calls,
    everyday,
    on_group,
    own_world,
    stretch,
    usual,
)
from conformance.generate.topic import DEFAULT, SMOKE, Scenario, Tier
from conformance.spec.axes import Call
from conformance.spec.case import Case, FormWorld, FreeGroup, Leave, MakeGroup, Pause, Query, Step, Sync, Wait
from conformance.spec.collectives import COLLECTIVES, CORE, MIXED_OPS

_PAIRS = {
    "same": ("n30", "n30"),
    "falling": ("1mib", "n30"),
    "rising": ("n30", "1mib"),
    "large": ("1mib", "1mib"),
}
_CLASSES = ("n4", "16kib", "512kib")


def _pair(world: int, op: str, sizes: str, late: str) -> list[Step] | None:
    """The ranks that are early begin each other collective while one is still in, or before, this one."""
    if world < 2:
        return None
    steps: list[Step] = []
    pause, (before, after) = Pause({"first": 0, "root": 1, "last": world - 1}[late], 0.003), _PAIRS[sizes]
    for turn, other in enumerate(MIXED_OPS):
        ours, theirs = everyday(op, world, 1, before), everyday(other, world, turn, after)
        if ours and theirs:
            steps += stretch(pause, ours[turn % len(ours)], pause, theirs[-1])
    return steps


def _switch(world: int, op: str, count: str) -> list[Step] | None:
    """A run of one class of size, back to back, and then each other class. Protocols share flags and slots."""
    steps: list[Step] = []
    for turn, (before, after) in enumerate(permutations(_CLASSES, 2)):
        if not (calls := everyday(op, world, turn, before)):
            return None
        # The runs differ in length, since a slot is chosen by the count's last bits.
        length = turn + (int(count) if before != _CLASSES[-1] else 3)
        other = replace(calls[-1], size=after)
        steps += stretch(*[calls[-1]] * length, Pause(turn % world, 0.003), other, other, calls[-1])
    return steps


def _unmatched(world: int, op: str, size: str) -> list[Step] | None:
    """Ranks have made unequal numbers of sends and receives, so a shared counter differs between them."""
    if world < 2:
        return None
    steps: list[Step] = []
    for turn, count in enumerate((1, 2, 5)):
        messages = [Call("sendrecv", size=size, root=turn % world, optional=True)] * count
        steps += stretch(*messages, *everyday(op, world, turn, size))
    return steps


def _pending(world: int, op: str, form: str, size: str, shape: str) -> list[Step] | None:
    """Sends stay pending across a collective. On a new group, its own tags are still as small as the user's."""
    placed = on_group(shape, world)
    if not placed or form not in COLLECTIVES[op].forms or op == "sendrecv":
        return None
    groups, group, ranks = placed
    common: dict[str, Any] = {"group": group, "optional": True}
    sends = usual("sendrecv", len(ranks), 0, size, "pending", dtype="int32", mode="async", handle=1, **common)
    call = usual(op, len(ranks), 1, size, form, **common)
    # A monitored barrier is itself made of messages. If it takes the user's, it waits for its timeout.
    start = [own_world(world)] if form == "monitored" else []
    return [*start, *groups, sends, call, call, Wait(1)] if sends and call else None


def _backlog(world: int, count: str) -> list[Step] | None:
    """A counter of messages wraps round while hundreds of them wait to be received."""
    flood = usual("sendrecv", world, 0, "n1", "flood", mode="async", handle=1)
    if not flood:
        return None
    turn: list[Step] = [flood, Call("barrier", optional=True), Wait(1)]
    return turn * (int(count) // form_of(flood).tensors)


def _twins(world: int, op: str, shape: str) -> list[Step] | None:
    """Groups with the same members have calls in flight that differ in nothing but their data."""
    if not (placed := on_group(shape, world)):
        return None
    (made,), _, ranks = placed
    calls = [
        usual(op, len(ranks), 1, size, group=group, mode="async", handle=3 * turn + group)
        for turn, size in enumerate(("n30", "256kib"))
        for group in (1, 2, 3)
    ]
    waits = [Wait(call.handle) for call in reversed(calls) if call]
    groups = [replace(made, group=group) for group in (1, 2, 3)]
    # Groups that only their members make are often named by their ranks, and then never form.
    start = [own_world(world)] if made.members_only else []
    return [*start, *groups, *stretch(Pause(ranks[0], 0.01), *calls, *waits)] if waits else None


def _crowd(world: int, count: str) -> list[Step] | None:
    """Dozens of groups live at once. Half are then destroyed, and new ones take their places."""
    if world < 3:
        return None
    every = tuple(range(world))
    made = [MakeGroup(n, (every, every[1:], every[:-1])[n % 3]) for n in range(1, int(count) * 3 // 2 + 1)]
    first, later = made[: int(count)], made[int(count) :]

    def use(groups: list[MakeGroup]) -> list[Step]:
        calls = (
            usual(CORE[turn % len(CORE)], len(each.ranks), turn, group=each.group, optional=True)
            for turn, each in enumerate(groups)
        )
        return [*(Call("allreduce", group=each.group) for each in groups), *filter(None, calls)]

    freed = [FreeGroup(each.group) for each in first[::2]]
    return [*first, *use(first), Sync(), *freed, *later, *use([*later, *first[1::2]])]


def _teardown(world: int, shape: str) -> list[Step] | None:
    """A world is shut down while its groups, which have all been used, are still there."""
    if not (placed := on_group(shape, world)):
        return None
    groups = [*placed[0], MakeGroup(len(placed[0]) + 1, tuple(range(world)))]
    return [
        own_world(world),
        *groups,
        *(Call("allreduce", group=made.group) for made in groups),
        Sync(),
        Leave(),
    ]


def _rejoin(world: int, who: str, how: Any) -> list[Step] | None:
    """A second world makes a group. Its processes have all been in the first, or one has no history at all."""
    if world < 3:
        return None
    every = tuple(range(world))
    first: list[Step] = [
        own_world(world),
        MakeGroup(1, every[1:]),
        Call("allreduce", group=1),
        *core_calls(world),
    ]
    second = FormWorld({"same": every, "newcomer": (*every[:-1], world), "leader": (world, *every[1:])}[who])
    group = MakeGroup(2, every[:2], how=how)
    return [*first, Sync(), second, *core_calls(world), group, Query(2), Call("allreduce", group=2)]


PAIR = Scenario(
    "pair",
    {"op": EVERY_OP, "sizes": tuple(_PAIRS), "late": ("first", "root", "last")},
    _pair,
    "Each collective straight after this one, with a rank late.",
)
SWITCH = Scenario(
    "switch",
    {"op": DATA_OPS, "count": ("16", "256")},
    _switch,
    "A long run of one class of size, and then a switch to another.",
)
UNMATCHED = Scenario(
    "unmatched",
    {"op": EVERY_OP, "sizes": ("n30", "256kib")},
    _unmatched,
    "A collective after the ranks have made unequal numbers of sends and receives.",
)
PENDING = Scenario(
    "pending",
    {
        "op": EVERY_OP,
        "across": ("plain", "single", "monitored"),
        "sizes": ("n1", "n30"),
        "group": ("world", "whole"),
    },
    _pending,
    "Messages stay pending across a collective.",
)
TWINS = Scenario(
    "twins",
    {"op": EVERY_OP, "group": ("whole", "tail", "members")},
    _twins,
    "Groups with the same members have equal calls in flight together.",
)
CROWD = Scenario("crowd", {"count": ("40", "140")}, _crowd, "Dozens of groups are made, used and destroyed.")
REJOIN = Scenario(
    "rejoin",
    {"recovery": ("same", "newcomer", "leader"), "made": ("new", "split", "shrunk")},
    _rejoin,
    "Processes with different histories form a world, and a group in it.",
)
BACKLOG = Scenario(
    "backlog", {"count": ("1200", "66000")}, _backlog, "Very many messages, with the receiver behind."
)
TEARDOWN = Scenario(
    "teardown",
    {"group": ("tail", "overlapping", "nested")},
    _teardown,
    "A world is shut down with its groups alive.",
)
SCENARIOS = (TEARDOWN, BACKLOG, PAIR, SWITCH, UNMATCHED, PENDING, TWINS, CROWD, REJOIN)


def cases(tier: Tier) -> Iterator[Case]:
    three = tier.near(3)
    if tier.level == SMOKE:
        yield from PAIR.cases(tier, three, op=["allreduce", "broadcast"], sizes=["same"], late=["last"])
        yield from UNMATCHED.cases(tier, three, op=["allreduce"], sizes=["n30"])
    elif tier.level == DEFAULT:
        yield from PAIR.cases(tier, three, sizes=["same"])
        yield from PAIR.cases(tier, three, sizes=["falling", "rising"], late=["last"])
        yield from SWITCH.cases(tier, three, count=["16"])
        yield from SWITCH.cases(tier, tier.near(2), op=["allreduce"], count=["256"])
        yield from UNMATCHED.cases(tier, three)
        yield from PENDING.cases(tier, tier.near(2), sizes=["n1"], group=["whole"])
        yield from PENDING.cases(tier, three, across=["plain"], sizes=["n30"], group=["world"])
        yield from TWINS.cases(tier, three, group=["whole"])
        yield from TWINS.cases(tier, three, op=["allreduce"])
        yield from CROWD.cases(tier, three, count=["40"])
        yield from BACKLOG.cases(tier, tier.near(2), count=["1200"])
        yield from TEARDOWN.cases(tier, tier.near(4))
        yield from REJOIN.cases(tier, three, made=["new"])
        yield from REJOIN.cases(tier, three, recovery=["same"])
    else:
        for scenario in (PAIR, SWITCH, UNMATCHED, TWINS):
            yield from scenario.cases(tier, tier.near(2, 3, 4, 8))
        yield from PENDING.cases(tier, tier.near(2, 4), across=["plain", "single"])
        yield from CROWD.cases(tier, tier.near(4))
        yield from BACKLOG.cases(tier, tier.near(2))
        yield from REJOIN.cases(tier, tier.near(3, 4))
