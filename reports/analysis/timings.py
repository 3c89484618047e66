"""How long backends took to notice a fault and to recover from it, and the cases in which they never did."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from reports.analysis.axes import ordered
from reports.reading.columns import Column
from reports.records import FAILING, CaseRecord
from reports.states import broken_clauses

_SHORTEST, _LONGEST = 1e-4, 1e5


@dataclass(frozen=True)
class Untimed:
    """Why a case has no time."""

    words: str
    #: True where the backend failed. Such a case counts as slower than any other.
    never: bool = False


#: A number of seconds, a reason for having none, or None for a case that does not try this.
Timing = float | Untimed | None

_FAILED = {"hang": Untimed("hung", True), "crash": Untimed("crashed", True)}
_NOT_TRIED = {"unsupported": Untimed("refused"), "skipped": Untimed("skipped")}


@dataclass(frozen=True)
class Spread:
    fault: str
    column: Column
    cases: list[CaseRecord]
    #: Shortest first.
    seconds: list[float]
    untimed: Counter[Untimed]

    @property
    def never(self) -> int:
        return sum(count for why, count in self.untimed.items() if why.never)

    @property
    def median(self) -> float | None:
        every = self.seconds + [math.inf] * self.never
        return median(every) if every else None

    @property
    def slowest(self) -> float | None:
        return math.inf if self.never else max(self.seconds, default=None)

    @property
    def timeouts(self) -> list[float]:
        return sorted({_bounded(case.timeout_seconds) for case in self.cases if case.timeout_seconds})


@dataclass(frozen=True)
class Plot:
    rows: list[Spread]
    #: The powers of ten at the two ends of its logarithmic axis.
    low: int
    high: int

    @property
    def ticks(self) -> list[float]:
        return [10.0**power for power in range(self.low, self.high + 1)]

    def percent(self, seconds: float) -> float:
        return round(100 * (_power(seconds) - self.low) / (self.high - self.low), 1)

    def places(self, times: list[float]) -> list[float]:
        return sorted(set(map(self.percent, times)))


def detection(record: CaseRecord) -> Timing:
    if record.verdict in _NOT_TRIED:
        return _NOT_TRIED[record.verdict]
    broken = broken_clauses(record)
    if "faults.no_wrong_data" in broken:
        return Untimed("gave wrong data", True)
    # One survivor's prompt error does not make up for another's hang.
    if record.verdict in _FAILED and broken != ("faults.recovery",):
        return _FAILED[record.verdict]
    if record.detection_seconds is not None:
        return record.detection_seconds
    ended = any(rank.outcome == "died" for rank in record.ranks)
    return Untimed("ended the job" if ended else "raised no error")


def recovery(record: CaseRecord) -> Timing:
    broken = broken_clauses(record)
    if record.topic != "recovery" and record.recovery_seconds is None and "faults.recovery" not in broken:
        return None
    if broken == ("faults.ranks",):
        return Untimed("recovered with wrong ranks", True)
    if record.verdict in FAILING and (record.recovery_seconds is None or "faults.recovery" in broken):
        return _FAILED.get(record.verdict, Untimed("did not recover", True))
    if record.verdict in _FAILED or record.verdict in _NOT_TRIED:
        return (_FAILED | _NOT_TRIED)[record.verdict]
    if record.detection_seconds is None:
        return Untimed("had noticed no fault")
    return record.recovery_seconds


def fault_of(record: CaseRecord) -> str | None:
    """The kind of fault that a case injects; "" if it does not say, and None if it injects none."""
    if fault := record.axes.get("fault"):
        return None if fault == "none" else fault
    if not record.timeline and record.detection_seconds is None:
        return None
    return next((event.what for event in reversed(record.timeline) if event.outcome == "fault"), "")


def plot(columns: Sequence[Column], measure: Callable[[CaseRecord], Timing]) -> Plot | None:
    """The spread of `measure` by kind of fault, and then by column."""
    samples: dict[tuple[str, int], list[tuple[CaseRecord, float | Untimed]]] = defaultdict(list)
    for number, column in enumerate(columns):
        for record in column.cases.values():
            if (fault := fault_of(record)) is not None and (timing := measure(record)) is not None:
                samples[fault, number].append((record, timing))
    faults = ordered("fault", (fault for fault, _ in samples))
    rows = [
        Spread(
            fault,
            columns[number],
            [record for record, _ in sample],
            sorted(_bounded(timing) for _, timing in sample if not isinstance(timing, Untimed)),
            Counter(timing for _, timing in sample if isinstance(timing, Untimed)),
        )
        for fault in faults
        for number in range(len(columns))
        if (sample := samples.get((fault, number)))
    ]
    if not rows:
        return None
    powers = [_power(seconds) for row in rows for seconds in row.seconds + row.timeouts] or [0]
    low = math.floor(min(powers))
    return Plot(rows, low, max(low + 1, math.ceil(max(powers))))


def duration(seconds: float) -> str:
    if seconds == math.inf:
        return "never"
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{float(f'{seconds:.3g}'):g} s"


def _bounded(seconds: float) -> float:
    return min(max(seconds, 0), _LONGEST)


def _power(seconds: float) -> float:
    return math.log10(max(seconds, _SHORTEST))
