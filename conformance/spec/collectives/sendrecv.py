"""Patterns of sends and receives, which start from the root.

A pattern is one list of messages, and each rank does its share in that order. The earliest message that is
not yet delivered then always has both its ends ready, so no pattern deadlocks, even if sends are unbuffered.
"""

from collections.abc import Callable, Iterable

from conformance.spec.collectives.plan import Buffer, Collective, Form, Message, Plan, Site

#: Sender and receiver, counted from the root; and tag.
Route = tuple[int, int, int]


def _plan(at: Site, routes: Iterable[Route]) -> Plan:
    inputs: list[Buffer] = []
    outputs: list[Buffer] = []
    messages = []
    sent = [0] * at.size
    for start, end, tag in routes:
        sender, receiver = (start + at.root) % at.size, (end + at.root) % at.size
        if receiver == at.rank:
            messages.append(Message(False, len(outputs), sender, tag, posted=sender == receiver))
            outputs.append(at.block(sender, sent[sender]))
        if sender == at.rank:
            messages.append(Message(True, len(inputs), receiver, tag, posted=sender == receiver))
            inputs.append(at.block(sender, sent[sender]))
        sent[sender] += 1
    return Plan(tuple(inputs), tuple(outputs), messages=tuple(messages))


def _pattern(routes: Callable[[int], Iterable[Route]]) -> Callable[[Site], Plan]:
    return lambda at: _plan(at, routes(at.size))


def _ring(size: int) -> list[Route]:
    return [(rank, rank + 1, 0) for rank in range(size)]


def _both_ways(size: int) -> list[Route]:
    return _ring(size) + [(end, start, tag) for start, end, tag in _ring(size)]


def _mesh(size: int) -> list[Route]:
    # Hops of 1 to 7 are every pair up to 8 ranks, and keep a rank's share bounded beyond that.
    return [(rank, rank + hop, 0) for hop in range(1, min(size, 8)) for rank in range(size)]


def _tags(at: Site) -> Plan:
    # The large tags agree in their low bits. MPI guarantees tags up to 32767.
    plan = _plan(at, [(0, 1, tag) for tag in (1, 2, 0, 257, 32513)])
    if plan.inputs:
        return plan
    return plan._replace(messages=tuple(each._replace(posted=True) for each in reversed(plan.messages)))


def _any_source(at: Site) -> Plan:
    plan = _plan(at, [(rank, 0, 0) for rank in range(1, at.size)])
    if at.rank != at.root:
        return plan
    return plan._replace(messages=tuple(each._replace(peer=None) for each in plan.messages))


COLLECTIVE = Collective(
    "sendrecv",
    {
        "plain": Form(_pattern(lambda size: [(0, 1, 0)]), "send", ("object",), min_size=2),
        "ring": Form(_pattern(_ring), "send", min_size=2),
        "mesh": Form(_pattern(_mesh), "send", min_size=2),
        "ordered": Form(_pattern(lambda size: [(0, 1, 0)] * 4), "send", min_size=2, clause="p2p.order"),
        "tags": Form(_tags, "send", min_size=2, rare=True, promises=("tags", "async"), clause="p2p.tags"),
        "anysource": Form(
            _any_source,
            "send",
            min_size=2,
            rare=True,
            promises=("any_source",),
            clause="p2p.source",
            alone=True,
        ),
        "batched": Form(_pattern(_both_ways), "sendrecv_batched", min_size=2, batched=True, rare=True),
        "self": Form(
            _pattern(lambda size: [(0, 0, 0)]), "send", rare=True, promises=("async",), advisory="p2p.self"
        ),
    },
    rooted=True,
    usual_form="ring",
    point_to_point=True,
    returns_list=True,
)
