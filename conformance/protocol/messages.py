"""What crosses the control channel."""

import signal
from typing import Literal

from msgspec import Struct

from conformance.adapter.capabilities import Capabilities
from conformance.adapter.interface import Launcher
from conformance.spec.axes import Call
from conformance.spec.case import Case
from reports.records import Library, Mismatch


class _Message(Struct, omit_defaults=True, tag=True):
    pass


class RankSettings(Struct, omit_defaults=True):
    """How every process of one backend starts."""

    #: The adapter's module, class and argument.
    adapter: tuple[str, str, str]
    preload: list[str] = []
    #: Show the ranks' output as it comes.
    live: bool = False
    #: A rank that holds more bytes than this is ended.
    memory_limit: int = 4 * 2**30
    #: Variables to set before anything is imported: one column of a sweep.
    environment: dict[str, str] = {}


class ForkserverSettings(Struct):
    ranks: RankSettings
    secret: str
    #: The address on which other machines reach it; empty if none do.
    host: str = ""


#: Makes a rank print the stacks of its threads. No library that we know uses a real-time signal.
STACK_SIGNAL = signal.SIGRTMIN + 7


#: How the exit of a process starts if it was killed for the machine's want of memory, and not its own excess.
OUT_OF_MEMORY = "SIGKILL, because the machine ran out of memory"

# From a driver to a forkserver. Processes are named by the driver.


class Spawn(_Message):
    """The connection that this arrives on becomes the new process's channel."""

    name: str
    session: str
    #: For the prefix of its live output.
    title: str
    #: A `Launch` follows, instead of a fork.
    launched: bool = False
    #: It keeps the terminal, and waits for a debugger.
    debug: bool = False
    #: Instead of the forkserver's own.
    adapter: tuple[str, str, str] | None = None


class Open(_Message):
    """This connection is a session: when it closes, its processes are ended."""

    session: str


class Import(_Message):
    """Processes that are forked from now on will have these modules."""

    modules: list[str]


class Launch(_Message):
    names: list[str]
    launcher: Launcher


class Claim(_Message):
    """From a launched process, which is sent its channel in return."""

    name: str


class Inspect(_Message):
    names: list[str]
    #: Also find out whether they are stopped, and whether they are busy.
    states: bool = False
    #: Also say how the scheduler has treated their threads.
    threads: bool = False


class Signal(_Message):
    names: list[str]
    number: int


class End(_Message):
    names: list[str]


class ListSockets(_Message):
    names: list[str]


class FilterSockets(_Message):
    """Drop, or let through again, whatever arrives on these of the processes' own connections."""

    names: list[str]
    connections: list[tuple[str, str]]
    drop: bool


class ResetSockets(_Message):
    names: list[str]
    connections: list[tuple[str, str]]


class Scheduling(Struct):
    """How the scheduler has treated a thread since it started."""

    #: Nanoseconds on a core, and waiting for one. A wait is counted only once it is over.
    ran: int = 0
    waited: int = 0
    #: How often it got a core, and how often it gave one up to sleep.
    turns: int = 0
    sleeps: int = 0
    #: Whether it has or wants a core now.
    runnable: bool = False


class Status(Struct, omit_defaults=True):
    name: str
    #: The signal or the exit status, once it has ended.
    exit: str = ""
    stopped: bool = False
    busy: bool = False
    #: What it has printed since the last time.
    output: str = ""
    #: By thread id, its children's threads too.
    threads: dict[int, Scheduling] = {}
    #: The step that it entered last, if it has marked one since its last command.
    step: int | None = None


class Reply(_Message):
    statuses: list[Status] = []
    #: Local and remote address.
    connections: list[tuple[str, str]] = []
    error: str = ""
    #: The forkserver's monotonic clock.
    clock: float = 0.0


ToForkserver = (
    Spawn
    | Open
    | Import
    | Launch
    | Claim
    | Inspect
    | Signal
    | End
    | ListSockets
    | FilterSockets
    | ResetSockets
)


# From a driver to a process.


class Describe(_Message):
    devices: list[str]


class Serve(_Message):
    world_size: int
    host: str


class Join(_Message):
    how: Literal["connect", "prepare", "reconfigure"]
    step: int
    rank: int
    world_size: int
    address: str
    timeout: float
    device: str
    host: str
    process: int
    uuid: int = 0
    handles: list[str] = []
    ordered: bool = True
    reconfigurable: bool = False
    lazy: bool = False
    shared_device: bool = False


class Run(_Message):
    case: Case
    start: int
    stop: int
    seed: int
    rank: int
    world_size: int
    #: Multiplies the few timeouts that a rank applies itself.
    timeout_scale: float = 1.0
    #: Go on after a step has raised.
    persist: bool = False
    #: Stop this process in the middle of the first large transfer.
    freeze: bool = False
    #: Calls on this world that are likely to come next, with the keys of their data.
    prefetch: list[tuple[Call, tuple[int, ...]]] = []


class Do(_Message):
    """`free_groups` frees the sub-groups that a case left; `exit` and `raise` end the process, as a fault."""

    what: Literal["disconnect", "abort", "handle", "free_groups", "census", "check_late", "exit", "raise"]
    step: int
    #: For `census`: give the counts time to fall to these.
    limits: dict[str, int] = {}
    #: For `check_late`: first let this many seconds pass after the last call.
    pause: float = 0.0


ToProcess = Describe | Serve | Join | Run | Do


# From a process to its driver.


class Violation(Struct, omit_defaults=True):
    """A clause that one rank saw broken."""

    clause: str
    text: str
    mismatches: list[Mismatch] = []
    #: What the wrong values are, in words that a known failure can pin. Empty if there are none to tell by.
    diagnosis: str = ""
    #: The ranks of the world whose contribution, had it been corrupted, would give these wrong values.
    origins: list[int] = []


class SeenCall(Struct):
    """A call that a workload made on the reference backend."""

    at: float
    #: The group, in ranks of the world.
    ranks: tuple[int, ...]
    call: Call


class Outcome(Struct, omit_defaults=True):
    """How one step went on one rank. Deadlines are on its machine's monotonic clock."""

    step: int
    start: float = 0.0
    end: float = 0.0
    #: When an async call returned its handle.
    issued: float = 0.0
    #: What the library raised; empty if it returned.
    error: str = ""
    disconnection: bool = False
    #: The adapter has no such method, so the library was never reached.
    absent: bool = False
    #: The error is a mistake in the adapter's own code.
    mistake: bool = False
    #: The group has a method of nearly that name.
    misspelt: bool = False
    #: What it lacks is an optional feature, and not the call's own method.
    optional: bool = False
    #: It raised after some of its messages had been posted.
    midway: bool = False
    violations: list[Violation] = []
    #: Of a result that must be the same on all ranks; 0 for the reference's own bytes.
    digest: int = 0
    #: The library allocated the results; and its handle said whether it was complete.
    allocated: bool = False
    polled: bool = False
    calls: list[SeenCall] = []
    #: What `Join` and `Do` return.
    rank: int | None = None
    size: int | None = None
    text: str = ""
    counts: dict[str, int] = {}


class LateWrite(Struct):
    """The library wrote to a buffer of an earlier case."""

    case: Case
    seed: int
    step: int
    violation: Violation


class Ready(_Message):
    pid: int


class Description(_Message):
    library: Library
    capabilities: Capabilities
    known_failures: list[str]
    imports: list[str]
    lazy_imports: list[str]
    torch_version: str
    #: For each device type asked about, the name of each device.
    devices: dict[str, list[str]]
    script: dict[str, str]
    #: What the adapter's `begin_case` does, if it has one.
    resets: str = ""
    sweeps: dict[str, dict[str, dict[str, str]]] = {}


class Serving(_Message):
    address: str
    launcher: Launcher | None = None


class Progress(_Message):
    """It has entered a step, and finished those of `outcomes`."""

    step: int
    outcomes: list[Outcome] = []


class Frozen(_Message):
    pass


class Report(_Message):
    outcomes: list[Outcome] = []
    #: An operation or a thread is still under way, so the process cannot be used again.
    unfinished: bool = False
    #: Why this machine cannot run the case.
    skipped: str = ""
    library: Library | None = None
    #: It has printed nothing since its output was last fetched.
    quiet: bool = False
    late: list[LateWrite] = []


class Failed(_Message):
    """Not the library's answer to a call: the `adapter` cannot be loaded, or the `harness` is at fault."""

    whose: Literal["adapter", "harness"]
    text: str


FromProcess = Ready | Description | Serving | Progress | Frozen | Report | Failed
