"""On an accelerator: calls are ordered with the current stream, and keep their buffers for as long as needed."""

from collections.abc import Iterator

from conformance.adapter.capabilities import CORE
from conformance.generate.programs import usual
from conformance.generate.topic import SMOKE, Family, Scope
from conformance.spec.case import Case, Step
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.spec.collectives import COLLECTIVES


def _trial(world: int, op: str, trial: str, mode: str) -> list[Step] | None:
    # An input that is also the output cannot be dropped.
    if trial == "freed" and (mode == "blocking" or COLLECTIVES[op].in_place):
        return None
    call = usual(op, world, data="4mib", mode=mode, trial=trial)
    return [call] if call else None


DEVICE = Family("device", {"op": CORE, "trial": tuple(DEVICE_TRIALS), "mode": ("blocking", "async")}, _trial)
FAMILIES = (DEVICE,)


def cases(scope: Scope) -> Iterator[Case]:
    if scope.device != "cpu":
        yield from DEVICE.cases(scope, scope.near(2) if scope.tier == SMOKE else scope.near(1, 2, 4))
