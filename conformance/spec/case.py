"""A case: who takes part, and the steps that they run.

Enumerated cases, Hypothesis examples and fault scenarios are all this one type. Every rank goes through the
same list of steps and acts on those that concern it. Counterexamples store cases as JSON, so fields are only
ever added, with defaults.
"""

from typing import Literal

from msgspec import Struct

from conformance.spec.axes import WORLD, BaseStep, Call

MAX_WORLD = 2**16


class Wait(BaseStep, frozen=True):
    handle: int
    #: `timeout` first waits with a generous timeout, and `short` with one that a late peer outlasts. `drop`
    #: lets go of the handle instead, and watches the outputs.
    how: Literal["wait", "twice", "poll", "future", "callback", "timeout", "short", "drop"] = "wait"


class Pause(BaseStep, frozen=True):
    rank: int
    seconds: float


class MakeGroup(BaseStep, frozen=True):
    """Create a sub-group of these ranks of the world."""

    group: int
    ranks: tuple[int, ...]
    parent: int = WORLD
    members_only: bool = False
    #: Made anew; `split` from its parent; or its parent `shrunk`, which only the members do.
    how: Literal["new", "split", "shrunk"] = "new"

    @property
    def method(self) -> str:
        """The adapter's."""
        return {"new": "new_group", "split": "split_group", "shrunk": "shrink_group"}[self.how]


class FreeGroup(BaseStep, frozen=True):
    group: int


class Query(BaseStep, frozen=True):
    """Check the rank and size that a group reports."""

    group: int = WORLD


class Train(BaseStep, frozen=True):
    """A few steps of data-parallel training."""

    group: int = WORLD
    dtype: str = "float32"


class Workload(BaseStep, frozen=True):
    """A program of torch's own layers on the whole world, judged against one process that does the same work."""

    #: One of `WORKLOADS`, and one of its variants.
    kind: str
    variant: str = "plain"
    #: One of `MESHES`.
    mesh: str = "line"
    #: For a DTensor: its shape, and the placements that it goes through. Each has a word for each dimension of
    #: the mesh, between dots: `r` is Replicate, `p` Partial, and `s1` Shard(1).
    shape: tuple[int, ...] = ()
    placements: tuple[str, ...] = ()
    #: For healing: which processes take part in each step, up to the last one that is taken here.
    schedule: tuple[tuple[int, ...], ...] = ()


class Sync(BaseStep, frozen=True):
    """All ranks finish what came before, and meet through the control channel."""


class Fault(BaseStep, frozen=True):
    """Inject a fault into the steps from here to the next `Sync`, or into the `FormWorld` that follows."""

    kind: str
    #: Processes, which in the first world are the same as ranks.
    victims: tuple[int, ...]
    #: When to inject it: while all ranks are `idle`, while the others wait for the victim (`pending`), or in
    #: the middle of a `transfer`.
    timing: Literal["idle", "pending", "transfer"] = "idle"


class FormWorld(BaseStep, frozen=True, tag="form"):
    """Make these processes the world, in this order. One that has not been named before is started."""

    processes: tuple[int, ...]
    #: `recreate` disconnects and connects. `prepare` makes a world without members, for `reconfigure`.
    style: Literal["recreate", "prepare", "reconfigure"] = "recreate"
    #: If false, the library chooses who gets which rank.
    ordered: bool = True
    reuse_uuid: bool = False
    #: The library is asked to connect only at the first call.
    lazy: bool = False


class Leave(BaseStep, frozen=True):
    """Shut the world down."""


class Abort(BaseStep, frozen=True):
    """Every rank aborts its world, whatever it has in flight."""


class CountResources(BaseStep, frozen=True, tag="census"):
    """Count what each rank holds. The first count is the baseline, and a later one must not be far above it."""


class Allocate(BaseStep, frozen=True):
    """Make a live buffer, large enough for every call that names it. One of that name is dropped first."""

    buffer: str
    #: Only these ranks do it; by default all.
    ranks: tuple[int, ...] = ()
    #: It gets the address of the buffer that it replaces, as it would from a caching allocator.
    same_address: bool = False


class Stretch(BaseStep, frozen=True):
    """Prepare the buffers of all calls up to the next `Check`. They then run back to back, unchecked."""

    #: Each call is timed, so a rank does nothing of ours between them, and waits for its device after each.
    timed: bool = False


class Check(BaseStep, frozen=True):
    """Check the buffers of the calls since `Stretch`."""


class Tolerate(BaseStep, frozen=True):
    """What follows is not promised by libraries, so a hang or a crash breaks only this advisory clause."""

    clause: str
    #: So do wrong data and errors. Otherwise errors are allowed, and wrong data is not.
    entirely: bool = False


Step = (
    Call
    | Wait
    | Pause
    | Allocate
    | Stretch
    | Check
    | MakeGroup
    | FreeGroup
    | Query
    | Train
    | Workload
    | Sync
    | Fault
    | FormWorld
    | Leave
    | Abort
    | CountResources
    | Tolerate
)
#: Stands in for a step that is left out. Removing it would change the later steps' inputs, which their index seeds.
NO_OP = Pause(-1, 0)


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
        """Whether it forms its own worlds. It then gets new ranks with a short library timeout, used once."""
        return any(isinstance(step, FormWorld) for step in self.steps)

    @property
    def workloads(self) -> list[Workload]:
        return [step for step in self.steps if isinstance(step, Workload)]

    def members(self, group: int, order: str) -> tuple[int, ...]:
        """A group's ranks, as a library with this `group_order` numbers them."""
        return tuple(sorted(self.ranks(group))) if order == "sorted" else self.ranks(group)

    def ranks(self, group: int) -> tuple[int, ...]:
        """The ranks of a group of the first world."""
        for step in self.steps if group != WORLD else ():
            if isinstance(step, MakeGroup) and step.group == group:
                return step.ranks
        return tuple(range(self.world_size))
