"""The lines of `results.jsonl`, schema 1.

Stored files must open in every later release: add fields with defaults, and never rename or retype one.
"""

from typing import Any, Literal, get_args

from msgspec import Struct, field

SCHEMA = 1

Verdict = Literal["pass", "fail", "error", "hang", "crash", "unsupported", "skipped"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
#: The verdicts that fail a run unless a known failure excuses them.
FAILING: tuple[Verdict, ...] = ("fail", "crash", "hang", "error")


class Clause(Struct, frozen=True):
    """One rule of the specification. Its topic is the part of `id` before the dot."""

    id: str
    rule: str
    basis: str
    required: bool


class Library(Struct, omit_defaults=True):
    """One build of a library, as a process loaded it."""

    name: str = ""
    version: str = ""
    path: str = ""
    #: The tuning variables that the adapter names, never the whole environment.
    settings: dict[str, str] = {}
    #: Which one ran, where a backend's name can mean several. Each gets a column of its own.
    implementation: str = ""
    #: What else tells builds apart, such as the versions of NCCL and of the driver.
    details: dict[str, str] = {}


class Backend(Struct, omit_defaults=True):
    #: What case records carry as `backend`.
    name: str
    #: What `--backend` takes to select it again.
    spec: str = ""
    library: Library = field(default_factory=Library)
    #: A warning, if the known failures were not made for this release of the library.
    not_covered: str = ""


class Loaded(Struct, omit_defaults=True):
    """Which ranks of which host loaded a build."""

    backend: str
    library: Library
    host: str = ""
    ranks: list[int] = []


class RunRecord(Struct, tag="run", tag_field="type"):
    schema: int
    id: str = ""
    #: ISO 8601, in UTC.
    started: str = ""
    label: str = ""
    #: Of `collconf`, `python` and `torch`.
    versions: dict[str, str] = {}
    #: `host`, `platform`, `cpus`, `memory`, `accelerators` and `nodes`.
    machine: dict[str, Any] = {}
    #: `profile`, `seed`, `world_sizes`, `devices` and the other options, by their names with underscores.
    options: dict[str, Any] = {}
    #: The options that left out part of the profile, as typed. Empty for a whole profile.
    filters: list[str] = []
    #: `[i, n]` for `--shard i/n`, counting from 1. All n shards together are one unfiltered run.
    shard: list[int] = []
    #: How many case records a finished run has.
    planned: int = 0
    backends: list[Backend] = []
    clauses: list[Clause] = []
    #: What the shards of one run share, and those of another do not. Empty if the job did not say.
    job: str = ""
    #: What each scenario tries, in one line, by its name.
    scenarios: dict[str, str] = {}


class RankEvidence(Struct, omit_defaults=True):
    rank: int
    #: `ok`, `wrong`, `raised`, `hung`, `died`, `released` (ended by us after a peer's refusal) or `victim`.
    outcome: str
    host: str = ""
    detail: str = ""
    #: The signal's name or the exit status, for a rank that died.
    exit: str = ""
    #: Its stdout and stderr during this case, cut in the middle if long.
    output: str = ""
    stack: str = ""


class Mismatch(Struct, frozen=True, omit_defaults=True):
    """One wrong element. Values are text, since JSON has no NaN."""

    rank: int
    where: str
    expected: str
    actual: str
    #: The bits in which the two differ, in hexadecimal.
    flipped: str = ""


class Event(Struct, frozen=True, omit_defaults=True):
    """A span, or with `end == start` an instant, on a fault case's timeline; in seconds from its start."""

    #: None for the rendezvous store.
    rank: int | None
    start: float
    end: float
    what: str
    #: `ok`, `wrong`, `raised`, `hung` or `fault`.
    outcome: str


class CaseRecord(Struct, tag="case", tag_field="type", omit_defaults=True):
    backend: str
    case: str
    op: str
    device: str
    world_size: int
    verdict: Verdict
    known: bool
    #: The gravest required clause that was broken, or None.
    clause: str | None
    advisories: list[str]
    #: What happened, one statement a line. Empty for a plain pass.
    message: str
    seconds: float
    #: The suite file that the case belongs to: `values`, `groups`, `gradients`, `faults` and so on.
    topic: str = ""
    #: The axes of the call that failed, or else of the case's main call: `form`, `api`, `dtype`,
    #: `operator`, `size`, `layout`, `side`, `on`, `values`, `root`, `mode`, `group`, `fault`, `moment`,
    #: `victim` and others. One that does not apply is absent.
    axes: dict[str, str] = {}
    #: A rank's largest buffer, and the number of steps. Smaller cases explain more.
    bytes: int = 0
    steps: int = 1
    seed: int = 0
    #: Every required clause that was broken.
    broken: list[str] = []
    #: Every clause that the case put to the test, broken or not.
    checked: list[str] = []
    #: The diagnoses of its problems, which a known failure can pin: what the wrong values are, the signal,
    #: or the error's words.
    diagnoses: list[str] = []
    #: Why a known failure is excused.
    reason: str = ""
    #: True where `--require` made one of the advisories a failure.
    required: bool = False
    note: str = ""
    #: The command that runs the case again. Absent for a plain pass.
    replay: str = ""
    ranks: list[RankEvidence] = []
    mismatches: list[Mismatch] = []
    timeline: list[Event] = []
    #: From the fault to the last survivor's error, and from there to a working group.
    detection_seconds: float | None = None
    recovery_seconds: float | None = None
    #: The library's timeout in a fault case.
    timeout_seconds: float | None = None
    #: The failing case that a search found, whole.
    counterexample: dict[str, Any] | None = None
    #: Records with the same value ran on the same rank processes, in file order.
    pool: str = ""
    #: Each of the advisories that `--require` made a failure is listed as a known failure.
    required_known: bool = False

    @property
    def unexpected(self) -> bool:
        return (self.required and not self.required_known) or (self.verdict in FAILING and not self.known)


class SoakSeries(Struct, omit_defaults=True):
    """One call that a soak has repeated. A call's latency is the mean over its ranks, in seconds."""

    case: str
    op: str
    dtype: str
    #: Empty for a call that only moves data.
    operator: str
    #: Of a rank's largest buffer.
    bytes: int
    calls: int
    wrong: int
    median: float
    p99: float
    worst: float
    #: In bytes a second, at the median latency, as nccl-tests defines them.
    algorithm_bandwidth: float
    bus_bandwidth: float
    #: For up to 60 parts of the soak: the seconds since its start, and the mean and the worst latency.
    over_time: list[tuple[float, float, float]] = []


class SoakPair(Struct, omit_defaults=True):
    """One call, on a group of two ranks."""

    ranks: tuple[int, int]
    op: str
    bytes: int
    calls: int
    wrong: int
    median: float


class SoakRecord(Struct, tag="soak", tag_field="type", omit_defaults=True):
    """The summary of a soak of one backend and world. Its failures are case records."""

    backend: str
    device: str
    world_size: int
    seconds: float
    #: The host of each rank.
    hosts: list[str] = []
    #: All that were checked, those of follow-up rounds too.
    calls: int = 0
    wrong: int = 0
    hangs: int = 0
    crashes: int = 0
    errors: int = 0
    #: Failures that were counted but have no case record, since there were more than `failure_limit`.
    left_out: int = 0
    failure_limit: int = 0
    series: list[SoakSeries] = []
    pairs: list[SoakPair] = []
    #: A line for each rank, host or link that the evidence singles out, without the word `suspect`.
    suspects: list[str] = []
    #: What the evidence does not settle, and what could not be tried.
    remarks: list[str] = []
    #: A line for each threshold of the user's that was missed. Any fails the soak.
    too_slow: list[str] = []


class EndRecord(Struct, tag="end", tag_field="type"):
    #: `finished`; `stopped` (by `-x`); `out of time`; `interrupted`; or `aborted` (by a fault outside the library).
    status: str = "finished"
    exit_code: int = 0
    seconds: float = 0.0
    counts: dict[str, int] = {}
    #: Known failures whose cases all passed.
    stale: list[str] = []
    notes: list[str] = []
    loaded: list[Loaded] = []
    #: How many cases were not run because a worker gave up on the backend.
    left_out: int = 0
    #: For a run that was out of time: the first case that it left, as `--start-at` takes it.
    start_at: str = ""


Record = RunRecord | CaseRecord | SoakRecord | EndRecord
