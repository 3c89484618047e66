"""A case: who takes part, and the steps that they run.

Enumerated cases, Hypothesis examples and fault scenarios are all this one type. Every rank goes through the
same list of steps and acts on those that concern it. Counterexamples store cases as JSON, so fields are only
ever added, with defaults.
"""

from typing import Literal

from msgspec import Struct

WORLD = 0


class _Step(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag=str.lower):
    pass


class Call(_Step, frozen=True):
    """One collective, or one pattern of sends and receives."""

    op: str
    form: str = "plain"
    api: str = "plain"
    operator: str = "sum"
    dtype: str = "float32"
    size: str = "n30"
    layout: str = "contiguous"
    #: Which buffers have the layout (`both`, `inputs`, `outputs`), and on which ranks (`all`, `first`, `last`).
    side: str = "both"
    on: str = "all"
    #: The layout of the gradient that backward starts from.
    upstream: str = "contiguous"
    values: str = "exact"
    #: Group-local.
    root: int = 0
    mode: str = "blocking"
    addressing: str = "global"
    group: int = WORLD
    #: If not 0, an async call stays in flight until a `Wait` names this.
    handle: int = 0
    #: Neighbouring calls whose thread is not 0 run side by side, in one new thread for each number.
    thread: int = 0
    #: Non-members make the call too.
    outsiders: bool = False
    #: Left out of the program for a library that does not offer it.
    optional: bool = False
    #: What the last member gets wrong on purpose: `size`, `dtype`, `operator` or `root`.
    misuse: str = ""
    #: What is tried of an accelerator: one of `specification.DEVICE_TRIALS`.
    trial: str = ""


class Wait(_Step, frozen=True):
    handle: int
    how: Literal["wait", "twice", "poll", "future", "callback"] = "wait"


class Pause(_Step, frozen=True):
    rank: int
    seconds: float


class MakeGroup(_Step, frozen=True):
    """Create a sub-group of these ranks of the world."""

    group: int
    ranks: tuple[int, ...]
    parent: int = WORLD
    members_only: bool = False


class FreeGroup(_Step, frozen=True):
    group: int


class Query(_Step, frozen=True):
    """Check the rank and size that a group reports."""

    group: int = WORLD


class Train(_Step, frozen=True):
    """A few steps of data-parallel training."""

    group: int = WORLD
    dtype: str = "float32"


class Sync(_Step, frozen=True):
    """All ranks finish what came before, and meet through the control channel."""


class Fault(_Step, frozen=True):
    """Disturb the steps from here to the next `Sync`, or the `Form` that follows."""

    kind: str
    #: Processes, which in the first world are the same as ranks.
    victims: tuple[int, ...]
    #: It lands while all are `idle`; while the others are `pending` on the victim; or in a `transfer`.
    timing: Literal["idle", "pending", "transfer"] = "idle"


class Form(_Step, frozen=True):
    """Make these processes the world, in this order. One that has not been named before is started."""

    processes: tuple[int, ...]
    #: `recreate` disconnects and connects. `prepare` makes a world without members, for `reconfigure`.
    style: Literal["recreate", "prepare", "reconfigure"] = "recreate"
    #: If not, the library hands out the ranks.
    ordered: bool = True
    reuse_uuid: bool = False


class Leave(_Step, frozen=True):
    """Shut the world down."""


class Census(_Step, frozen=True):
    """Count what each rank holds. The first is the baseline, above which a later one must not grow."""


Step = Call | Wait | Pause | MakeGroup | FreeGroup | Query | Train | Sync | Fault | Form | Leave | Census


class Case(Struct, frozen=True, omit_defaults=True):
    id: str
    op: str
    world_size: int
    steps: tuple[Step, ...]
    device: str = "cpu"
    #: The axes that the steps do not show by themselves, such as a scenario's name.
    axes: dict[str, str] = {}

    @property
    def calls(self) -> list[Call]:
        return [step for step in self.steps if isinstance(step, Call)]

    @property
    def disruptive(self) -> bool:
        """It needs ranks of its own, with a short library timeout, and leaves them unfit for reuse."""
        return any(isinstance(step, Form) for step in self.steps)

    def members(self, group: int, order: str) -> tuple[int, ...]:
        """A group's ranks, as a library with this `group_order` numbers them."""
        return tuple(sorted(self.ranks(group))) if order == "sorted" else self.ranks(group)

    def ranks(self, group: int) -> tuple[int, ...]:
        """The ranks of a group of the first world."""
        for step in self.steps if group != WORLD else ():
            if isinstance(step, MakeGroup) and step.group == group:
                return step.ranks
        return tuple(range(self.world_size))
