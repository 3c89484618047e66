"""Everything that was seen during one attempt at a case. The judge needs nothing else."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from conformance.protocol.messages import Outcome
from conformance.spec.case import Case, Fault

#: What may be asked of the world during a phase.
Condition = Literal[
    "healthy",
    "harmless",  # a fault was injected that must change nothing
    "broken",  # a fault was injected: the right data, or an error
    "recovered",  # it has been formed anew
    "unformed",  # it has no members yet
    "misused",  # its last reconfigure had a uuid that was used before
    "left",  # it has been shut down
]


@dataclass
class Answer:
    """What one process did in one phase. Deadlines are on the driver's clock."""

    process: int
    #: The step that it entered last, and when we last heard from it.
    step: int
    heard: float
    outcomes: list[Outcome] = field(default_factory=list)
    #: `released` is ended by us, because a peer has refused or died and would never join it.
    state: Literal["running", "frozen", "done", "hung", "died", "released", "victim"] = "running"
    #: It has said that it entered `step`.
    entered: bool = False
    unfinished: bool = False
    quiet: bool = False
    exit: str = ""
    stack: str = ""
    #: How far off its outcomes' times may be, if it is on another machine.
    clock_error: float = 0.0

    @property
    def raised(self) -> bool:
        return any(outcome.error for outcome in self.outcomes)


class CpuUse(NamedTuple):
    """How the scheduler treated the processes of a phase while we waited for them. All in seconds."""

    window: float
    #: On a core, all threads together.
    ran: float
    #: In the run queue: the longest of each process's threads, added up. Only long waits count.
    waited: float


@dataclass
class Phase:
    """One command to each process, and what each did with it."""

    #: `start`, `run`, or the `how` of a `Join` or the `what` of a `Do`.
    what: str
    condition: Condition
    #: The process of each rank.
    world: tuple[int, ...]
    #: The fault that was injected into this world.
    fault: Fault | None = None
    answers: dict[int, Answer] = field(default_factory=dict)
    #: How many seconds a process may be silent.
    deadline: float = 0.0
    #: None if the phase was over too soon to be measured.
    cpu: CpuUse | None = None
    #: For `census`: what each process may hold.
    limits: dict[int, dict[str, int]] = field(default_factory=dict)


@dataclass
class Trace:
    case: Case
    start: float
    phases: list[Phase] = field(default_factory=list)
    #: Each fault, and when it was injected.
    injections: list[tuple[Fault, float]] = field(default_factory=list)
    #: Why a fault missed the moment that the case names; and why the case cannot run here at all.
    missed: str = ""
    skipped: str = ""
    #: A health check followed.
    health_checked: bool = False
    #: By process.
    output: dict[int, str] = field(default_factory=dict)
    hosts: dict[int, str] = field(default_factory=dict)
    #: The timeout that the library was given.
    timeout: float | None = None

    @property
    def answers(self) -> list[Answer]:
        return [answer for phase in self.phases for answer in phase.answers.values()]
