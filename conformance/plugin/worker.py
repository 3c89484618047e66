"""Collecting the suite's files, and running each case as one pytest item."""

import gc
import re
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

from conformance import suite
from conformance.errors import HarnessError, UsageError
from conformance.execute.executor import Executor
from conformance.execute.prefetch import Prefetch
from conformance.execute.warm_ranks import WarmRanks
from conformance.generate.workloads import is_workload
from conformance.options import Options
from conformance.pool.target import Target
from conformance.record.case_record import headline
from conformance.record.case_runner import CaseRunner, FinishedCase
from conformance.spec.case import Case
from conformance.suite import catalog
from reports.records import FAILING, Loaded

SUITE = Path(suite.__file__).parent.resolve()


_CASE_NODE = re.compile(r"[^:]*::[a-z_]+/[a-z0-9_.-]+/\w+/w\d+@")


def is_case(node_id: str) -> bool:
    """Whether a pytest item is one of our cases, and not a test of the user's."""
    return _CASE_NODE.match(node_id) is not None


class WorkerConfig(msgspec.Struct):
    options: Options
    targets: list[Target]
    #: For each target. Making them takes seconds, so the controller does it once for all workers.
    cases: list[list[Case]]
    #: The file that a worker locks for a large case.
    large_lock: str
    #: On the monotonic clock, when the time budget is used up; 0 without one.
    stop_at: float = 0.0


class WorkerResult(msgspec.Struct, omit_defaults=True):
    """What a worker tells the controller of one item."""

    finished: FinishedCase | None = None
    loaded: list[Loaded] = []
    #: A fault outside the library, which ends the run; and whether it is the backend's failure to start.
    abort: str = ""
    usage: bool = False


class CaseItem(pytest.Item):
    def __init__(self, *, backend: int, case: Case, seed: int, **rest: Any) -> None:
        super().__init__(**rest)
        self.backend, self.case, self.seed = backend, case, seed
        #: In the worker's queue.
        self.place = 0

    def runtest(self) -> None:
        raise NotImplementedError("the worker runs its cases itself")

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class TopicFile(pytest.File):
    worker: "Worker"

    def collect(self) -> Iterator[CaseItem]:
        setup = self.worker.setup
        repeat, where = setup.options.repeat, ""
        for backend, case in self.worker.cases[self.path.stem]:
            for turn in range(repeat):
                # No brackets, which pytest would take for parameters, and then not find again for --lf.
                name = f"{case.id}@{setup.targets[backend].name.replace('[', '(')}"
                name += f"#{turn}" if repeat > 1 else ""
                seed = setup.options.seed + turn
                item = CaseItem.from_parent(self, name=name, backend=backend, case=case, seed=seed)
                # pytest would resolve the file's path again for each item.
                where = where or item.location[0]
                item.location = where, 0, name
                yield item


class Worker:
    def __init__(self, setup: WorkerConfig) -> None:
        self.setup = setup
        self.runners: dict[int, CaseRunner] = {}
        self.queue: list[tuple[Case, int]] = []
        self._reported: set[bytes] = set()
        self._out_of_time = False

    @cached_property
    def cases(self) -> dict[str, list[tuple[int, Case]]]:
        by_topic = defaultdict(list)
        for backend, cases in enumerate(self.setup.cases):
            for case in cases:
                by_topic[catalog.topic_of(case)].append((backend, case))
        return by_topic

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        others = yield
        if (
            file_path.resolve().parent != SUITE
            or file_path.stem not in catalog.TOPICS
            or file_path.suffix != ".py"
        ):
            return others
        collector = TopicFile.from_parent(parent, path=file_path)
        collector.worker = self
        return [collector]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Cases that can share ranks run together. Two ranks come first, since those explain the most."""
        topics = list(catalog.TOPICS)

        def place(item: pytest.Item) -> tuple[Any, ...]:
            if not isinstance(item, CaseItem):
                return (-1,)
            case = item.case
            size = 0 if case.world_size == 2 else case.world_size
            return (
                item.backend,
                case.device,
                case.disruptive,
                is_workload(case),
                size,
                topics.index(item.path.stem),
            )

        items.sort(key=place)
        cases = [index for index, item in enumerate(items) if isinstance(item, CaseItem)]
        start = self.setup.options.start_at
        if found := [
            index for index in cases if start in (items[index].name, items[index].name.partition("@")[0])
        ]:
            items[cases[0] :] = items[found[0] :] + items[cases[0] : found[0]]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if isinstance(item, CaseItem):
                item.place = len(self.queue)
                self.queue.append((item.case, item.seed))
        # The items live for the whole run, and every full collection would visit them.
        gc.freeze()

    def run(self, item: CaseItem, nextitem: pytest.Item | None) -> WorkerResult:
        target = self.setup.targets[item.backend]
        try:
            for backend in self.runners.keys() - {item.backend}:
                self.runners[backend].executor.ranks.end()
            if item.backend not in self.runners:
                self.runners[item.backend] = CaseRunner(
                    Executor(target, self.setup.options, self.setup.large_lock)
                )
                self.runners[item.backend].executor.ranks.import_for(case for case, _ in self.queue)
            runner = self.runners[item.backend]
            runner.executor.ranks.prefetch = Prefetch(self.queue, item.place)
            following = None
            if isinstance(nextitem, CaseItem) and nextitem.backend == item.backend:
                following = nextitem.case, nextitem.seed
            return WorkerResult(
                runner.run(item.case, item.seed, following), self._newly_loaded(runner.executor.ranks)
            )
        except UsageError as error:
            return WorkerResult(abort=f"backend {target.name} cannot start: {error}", usage=True)
        except (HarnessError, OSError) as error:
            return WorkerResult(abort=f"in {item.case.id}: {error}")

    def _newly_loaded(self, ranks: WarmRanks) -> list[Loaded]:
        loaded = [
            Loaded(ranks.target.name, library, host, [rank]) for (host, rank), library in ranks.loaded.items()
        ]
        ranks.loaded.clear()
        fresh = {key: each for each in loaded if (key := msgspec.json.encode(each)) not in self._reported}
        self._reported.update(fresh)
        return list(fresh.values())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """A case has no fixtures, and pytest's three phases would cost a third of a small one's time."""
        if not isinstance(item, CaseItem):
            return None
        if self._out_of_time:
            return True
        if 0 < self.setup.stop_at < time.monotonic():
            # This case may have been begun, so it is the last.
            self._out_of_time, nextitem = True, None
        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        call = pytest.CallInfo.from_call(
            lambda: self.run(item, nextitem), "call", reraise=(KeyboardInterrupt, pytest.exit.Exception)
        )
        if call.excinfo:
            result = WorkerResult(abort=f"in {item.case.id}:\n{call.excinfo.getrepr(style='native')}")
        else:
            result = call.result
        for report in _reports(item, call, result):
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if result.abort:
            item.session.shouldstop = "collconf cannot go on"
        return True

    def pytest_sessionfinish(self) -> None:
        while self.runners:
            self.runners.popitem()[1].executor.close()


def _reports(
    item: CaseItem, call: pytest.CallInfo[WorkerResult], result: WorkerResult
) -> list[pytest.TestReport]:
    outcome: Any = "failed"
    text: Any = result.abort
    extra: dict[str, Any] = {"collconf": msgspec.json.encode(result).decode()}
    properties: list[tuple[str, object]] = []
    if result.finished:
        record = result.finished.record
        properties = [("verdict", record.verdict), ("known", record.known), ("clause", record.clause or "")]
        if unexpected := [each for each in (*result.finished.late, record) if each.unexpected]:
            text = "\n".join(map(headline, unexpected))
        elif record.verdict == "pass":
            outcome, text = "passed", None
        else:
            reason = (
                headline(record).splitlines()[0]
                if record.known
                else f"{record.verdict}: {record.message!a:.300}"
            )
            outcome, text = "skipped", (str(item.path), 1, reason)
            extra |= {"wasxfail": reason} if record.verdict in FAILING else {}
    timing = {"duration": call.duration, "start": call.start, "stop": call.stop}
    reports = [pytest.TestReport(item.nodeid, item.location, {}, outcome, text, "call", **timing, **extra)]  # type: ignore[arg-type]
    if item.config.getoption("xmlpath", None):
        # pytest's JUnit writer takes an item's properties from its last report.
        reports.append(
            pytest.TestReport(
                item.nodeid, item.location, {}, "passed", None, "teardown", user_properties=properties
            )
        )
    return reports
