"""Ranks that disagree, and a rank that sends to itself. All of it is advisory."""

from collections.abc import Iterator

from conformance.generate.ids import case_at
from conformance.generate.programs import EVERY_OP, usual
from conformance.generate.topic import DEFAULT, SMOKE, Family, Scope
from conformance.spec.case import Case, Form, Step
from conformance.spec.collectives import COLLECTIVES


def _misuse(world: int, op: str, what: str) -> list[Step] | None:
    collective = COLLECTIVES[op]
    applies = {"operator": collective.reduces, "root": collective.rooted and op != "sendrecv"}
    if world < 2 or not applies.get(what, collective.has_data):
        return None
    call = usual(op, world, 0, misuse=what)
    return [Form(tuple(range(world))), call] if call else None


MISUSE = Family("misuse", {"op": EVERY_OP, "misuse": ("size", "dtype", "operator", "root")}, _misuse)
FAMILIES = (MISUSE,)


def cases(scope: Scope) -> Iterator[Case]:
    if scope.tier == SMOKE:
        yield from MISUSE.cases(scope, scope.near(2), op=["allreduce"], misuse=["dtype", "operator"])
    elif scope.tier == DEFAULT:
        yield from MISUSE.cases(scope, scope.near(2), op=["allreduce", "allgather", "broadcast"])
        yield from (
            case_at("sendrecv", {"form": "self", "world": world}, scope.device) for world in scope.near(2)
        )
    else:
        yield from MISUSE.cases(scope, scope.near(2, 3))
