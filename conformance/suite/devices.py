"""On an accelerator: calls are ordered with the current stream, and keep their buffers for as long as needed."""

from collections.abc import Iterator

from conformance.generate.programs import usual
from conformance.generate.topic import SMOKE, Scenario, Tier
from conformance.spec.case import Case, Step
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.spec.collectives import COLLECTIVES, CORE


def _trial(world: int, op: str, trial: str, mode: str) -> list[Step] | None:
    # An input that is also the output cannot be dropped.
    if trial == "freed" and (mode == "blocking" or COLLECTIVES[op].in_place):
        return None
    call = usual(op, world, data="4mib", mode=mode, trial=trial)
    return [call] if call else None


DEVICE = Scenario(
    "device",
    {"op": CORE, "trial": tuple(DEVICE_TRIALS), "mode": ("blocking", "async")},
    _trial,
    "Calls that must stay in order with the accelerator's streams, and keep their buffers.",
)
SCENARIOS = (DEVICE,)


def cases(tier: Tier) -> Iterator[Case]:
    if tier.device != "cpu":
        yield from DEVICE.cases(tier, tier.near(2) if tier.level == SMOKE else tier.near(1, 2, 4))
