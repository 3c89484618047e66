"""The soak of one backend on one world: its rounds, their records, and its summary."""

import time
from collections.abc import Iterator
from itertools import count, product

from conformance.execute.executor import Executor
from conformance.execute.warm_ranks import Result
from conformance.generate.calls import bytes_of, operator_of, why_invalid
from conformance.generate.ids import case_of
from conformance.judge.judgement import Problem
from conformance.protocol.trace import Trace
from conformance.record.case_record import build_record
from conformance.record.case_runner import FinishedCase
from conformance.record.run_log import RunLog
from conformance.soak.evidence import Evidence, missing_ranks
from conformance.soak.schedule import Schedule
from conformance.soak.settings import SoakSettings
from conformance.soak.suspects import pairs_measured, suspects
from conformance.spec.axes import Call
from conformance.spec.case import Case
from conformance.spec.collectives import COLLECTIVES
from conformance.suite.soak import PAIRS, SOAK
from reports.records import CaseRecord, SoakPair, SoakRecord, SoakSeries
from reports.text import listing

#: How many failures are kept in full, beside the first of each round. The rest are only counted.
FAILURE_LIMIT = 100
#: The forms that are tried for a collective, best first.
_FORMS = ("single", "ring", "plain")
#: From algorithm to bus bandwidth, as nccl-tests defines it: so many times (ranks - 1) / ranks. For others it is 1.
_BUS = {"allreduce": 2, "allgather": 1, "reduce_scatter": 1, "alltoall": 1, "gather": 1, "scatter": 1}


def bus_factor(op: str, ranks: int) -> float:
    return _BUS[op] * (ranks - 1) / ranks if op in _BUS else 1.0


class WorldSoak:
    def __init__(
        self, executor: Executor, settings: SoakSettings, device: str, world: int, seconds: float, log: RunLog
    ) -> None:
        self.executor, self.settings, self.device, self.world = executor, settings, device, world
        self.seconds, self.log = seconds, log
        self.evidence = Evidence(world, seconds)
        self.remarks: list[str] = []
        self._start = time.monotonic()
        #: By id: the rounds of the soak's own calls, the last record of each that passed, and those that failed.
        self._main: dict[str, Case] = {}
        self._passed: dict[str, CaseRecord] = {}
        self._failed: set[str] = set()
        self._kept = self._left_out = 0

    @property
    def failures(self) -> int:
        return self._kept + self._left_out

    def rounds(self) -> Iterator[CaseRecord | None]:
        """Run until the time is up. After each round it yields, with the record if that is a failure's."""
        calls = list(self._usable_calls())
        if not calls:
            return
        asynchronous = "async" in self.executor.capabilities.promises
        schedule = Schedule(calls, self.settings.sizes, self.device, self.world, asynchronous)
        self._main = dict(schedule.main.cases)
        if not asynchronous:
            self.remarks.append("arrival times need async calls, which the adapter does not promise")
        if self.world < 3:
            self.remarks.append("rounds on pairs need three ranks or more")
        for seed in count(self.executor.options.seed):
            if (begun := time.monotonic()) > self._start + self.seconds or not (case := schedule.next()):
                return
            result = self.executor.run(case, seed, retry=False)
            seconds = time.monotonic() - begun
            # The wait for a hang would make this round, and its kind, sit out for long.
            schedule.took(case, min(seconds, 1) if result.judgement.verdict == "hang" else seconds)
            yield self._take(case, result, seed, seconds, schedule)
            yield from self._late_failures()

    def _usable_calls(self) -> Iterator[list[str]]:
        for op, dtype in product(self.settings.ops, self.settings.dtypes):
            for operator in self.settings.operators if COLLECTIVES[op].reduces else ("move",):
                if words := self._best_form(op, operator, dtype):
                    yield words

    def _best_form(self, op: str, operator: str, dtype: str) -> list[str] | None:
        """The words of the first form that the library takes."""
        seed, why, record = self.executor.options.seed, "there is no such call", None
        for form in (form for form in _FORMS if form in COLLECTIVES[op].forms):
            call = Call(op, form, operator=operator.replace("move", "sum"), dtype=dtype)
            if why_invalid(call, self.world):
                continue
            result = self.executor.run(case_of(call, self.world, self.device), seed, retry=False)
            record, why = self._record(result, seed), result.judgement.refusal or result.judgement.skipped
            if record.unexpected:
                self._failure(record)
            if record.verdict not in ("unsupported", "skipped"):
                return [op, form, operator, dtype]
        if record:
            self._enter(record)
        self.remarks.append(
            f"left out {op} of {dtype}{'' if operator == 'move' else f' with {operator}'}: {why}"
        )
        return None

    def _take(
        self, case: Case, result: Result, seed: int, seconds: float, schedule: Schedule
    ) -> CaseRecord | None:
        judgement, trace = result.judgement, result.trace
        # Only the last cases matter to anything, and there would be millions.
        del self.executor.ranks.history[:-2]
        problems = self.executor.known.unexcused(result.case, judgement)
        if trace:
            self.evidence.add(trace, problems, time.monotonic() - self._start)
        if judgement.verdict in ("unsupported", "skipped"):
            schedule.drop(case)
            what = "rounds on pairs" if case.axes["scenario"] == PAIRS.name else case.id
            remark = f"left out {what}: {judgement.refusal or judgement.skipped}"
            self.remarks += [] if remark in self.remarks else [remark]
        if not problems:
            if case.id in self._main and case.id not in self._passed:
                self._passed[case.id] = self._record(result, seed, seconds)
            return None
        if problems[0].verdict == "fail" and case.axes["scenario"] == SOAK.name:
            schedule.follow(case)
        return self._failure(self._record(result, seed, seconds))

    def _late_failures(self) -> Iterator[CaseRecord | None]:
        while self.executor.ranks.late:
            result, seed = self.executor.ranks.late.pop(0)
            if result.judgement.problems:
                self.evidence.wrong += result.judgement.verdict == "fail"
                yield self._failure(self._record(result, seed))

    def _record(self, result: Result, seed: int, seconds: float = 0.0) -> CaseRecord:
        if result.trace:
            result.remarks += _where(
                result.trace, self.executor.known.unexcused(result.case, result.judgement)
            )
        return build_record(self.executor, result, seed, seconds)[0]

    def _failure(self, record: CaseRecord) -> CaseRecord | None:
        if self._kept >= FAILURE_LIMIT and record.case in self._failed:
            self._left_out += 1
            return None
        self._kept += 1
        self._failed.add(record.case)
        self._enter(record)
        return record

    def _enter(self, record: CaseRecord) -> None:
        self.log.enter(FinishedCase(record), [])

    def finish(self) -> SoakRecord:
        """Record the rounds that never failed, and sum all up."""
        list(self._late_failures())
        for record in (record for name, record in self._passed.items() if name not in self._failed):
            self._enter(record)
        evidence = self.evidence
        series = [self._series(case) for name, case in self._main.items() if name in evidence.series]
        if unreached := len(self._main.keys() - evidence.series.keys()):
            self.remarks.append(
                f"{unreached} of the {len(self._main)} calls and sizes were not reached; give it longer"
            )
        named, remarks = suspects(evidence) if evidence.calls else ([], ["no call was made"])
        if self.world > 2 and evidence.pairs and not pairs_measured(evidence):
            remarks.append("there were too few rounds on pairs to tell whether one is slow; give it longer")
        pairs = [
            SoakPair(
                pair,
                call.op,
                bytes_of(call, 2),
                timed.latencies.count,
                timed.wrong,
                _short(timed.latencies.quantile(0.5)),
            )
            for call, by_pair in evidence.pairs.items()
            for pair, timed in sorted(by_pair.items())
        ]
        return SoakRecord(
            self.executor.target.name,
            self.device,
            self.world,
            round(time.monotonic() - self._start, 2),
            hosts=evidence.hosts,
            calls=evidence.calls,
            wrong=evidence.wrong,
            hangs=evidence.stops["hang"],
            crashes=evidence.stops["crash"],
            errors=evidence.stops["error"],
            left_out=self._left_out,
            failure_limit=FAILURE_LIMIT,
            series=series,
            pairs=pairs,
            suspects=named,
            remarks=remarks + self.remarks,
            too_slow=list(self._too_slow(series)),
        )

    def _series(self, case: Case) -> SoakSeries:
        call, timed = next(call for call in case.calls if call.inputs), self.evidence.series[case.id]
        size, latencies = bytes_of(call, self.world), timed.latencies
        bandwidth = size / latencies.quantile(0.5) if latencies.count else 0.0
        figures = (
            latencies.quantile(0.5),
            latencies.quantile(0.99),
            latencies.worst,
            bandwidth,
            bandwidth * bus_factor(call.op, self.world),
        )
        median, p99, worst, algorithm, bus = map(_short, figures)
        about = case.id, call.op, call.dtype, operator_of(call), size, latencies.count, timed.wrong
        return SoakSeries(
            *about, median, p99, worst, algorithm, bus, self.evidence.over_time[case.id].points()
        )

    def _too_slow(self, series: list[SoakSeries]) -> Iterator[str]:
        """Latency is judged at each collective's smallest size, and bandwidth at its largest."""
        most, least = self.settings.max_latency, self.settings.min_bandwidth
        for op in dict.fromkeys(each.op for each in series):
            sizes = sorted((each for each in series if each.op == op), key=lambda each: each.bytes)
            if most and (each := sizes[0]).median > most:
                yield f"{op} of {each.bytes:,} bytes: median {each.median * 1e3:.3g} ms, above {most * 1e3:g} ms"
            if least and (each := sizes[-1]).bus_bandwidth < least:
                bus = f"bus bandwidth {each.bus_bandwidth / 1e9:.3g} GB/s"
                yield f"{op} of {each.bytes:,} bytes: {bus}, below {least / 1e9:g} GB/s"


def _short(number: float) -> float:
    return float(f"{number:.4g}")


def _where(trace: Trace, problems: list[Problem]) -> list[str]:
    """What an operator needs beside the message: the host, the flipped bits, and who was missing."""
    first = next((each for problem in problems for each in problem.mismatches), None)
    lines = (
        [
            f"rank {first.rank} is on host {trace.hosts[first.rank]}; flipped bits in {first.where}: {first.flipped}"
        ]
        if first
        else []
    )
    if any(problem.verdict in ("hang", "crash") for problem in problems):
        missing = [f"rank {rank} (host {trace.hosts[rank]})" for rank in missing_ranks(trace)]
        lines.append(f"missing: {listing(missing)}" if missing else "no rank stands out as the missing one")
    return lines
