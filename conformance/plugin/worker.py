"""Collecting the suite's files, and running each case as one pytest item."""

import gc
from collections import defaultdict
from collections.abc import Generator, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pytest

from conformance import suite
from conformance.errors import HarnessError, UsageError
from conformance.execute.executor import Runner
from conformance.execute.prefetch import Forecast
from conformance.options import Options
from conformance.pool.target import Target
from conformance.record.case_runner import Examined, Examiner
from conformance.replay.transcript import headline
from conformance.spec.case import Case
from conformance.suite import catalog
from reports.records import FAILING, Loaded

SUITE = Path(suite.__file__).parent.resolve()


class Briefing(msgspec.Struct):
    options: Options
    targets: list[Target]
    #: The file that a worker locks for a large case.
    turn: str


class Delivery(msgspec.Struct, omit_defaults=True):
    """What a worker tells the controller of one item."""

    examined: Examined | None = None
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
        briefing = self.worker.briefing
        repeat, where = briefing.options.repeat, ""
        for backend, case in self.worker.cases[self.path.stem]:
            for turn in range(repeat):
                # No brackets, which pytest would take for parameters, and then not find again for --lf.
                name = f"{case.id}@{briefing.targets[backend].spec.replace('[', '(')}"
                name += f"#{turn}" if repeat > 1 else ""
                seed = briefing.options.seed + turn
                item = CaseItem.from_parent(self, name=name, backend=backend, case=case, seed=seed)
                # pytest would resolve the file's path again for each item.
                where = where or item.location[0]
                item.location = where, 0, name
                yield item


class Worker:
    def __init__(self, briefing: Briefing) -> None:
        self.briefing = briefing
        self.examiners: dict[int, Examiner] = {}
        self.queue: list[tuple[Case, int]] = []
        self.told: set[bytes] = set()

    @cached_property
    def cases(self) -> dict[str, list[tuple[int, Case]]]:
        by_topic = defaultdict(list)
        for backend, target in enumerate(self.briefing.targets):
            for case in catalog.select(self.briefing.options, target.devices, target.capabilities):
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
            return item.backend, case.device, case.disruptive, size, topics.index(item.path.stem)

        items.sort(key=place)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items:
            if isinstance(item, CaseItem):
                item.place = len(self.queue)
                self.queue.append((item.case, item.seed))
        # The items live for the whole run, and every full collection would visit them.
        gc.freeze()

    def deliver(self, item: CaseItem, nextitem: pytest.Item | None) -> Delivery:
        try:
            for backend in self.examiners.keys() - {item.backend}:
                self.examiners[backend].runner.retire()
            if item.backend not in self.examiners:
                target = self.briefing.targets[item.backend]
                runner = Runner(target, self.briefing.options, self.briefing.turn)
                runner.expect(case for case, _ in self.queue)
                self.examiners[item.backend] = Examiner(runner)
            examiner = self.examiners[item.backend]
            examiner.runner.forecast = Forecast(self.queue, item.place)
            following = None
            if isinstance(nextitem, CaseItem) and nextitem.backend == item.backend:
                following = nextitem.case, nextitem.seed
            return Delivery(
                examiner.examine(item.case, item.seed, following), self._newly_loaded(examiner.runner)
            )
        except UsageError as error:
            return Delivery(
                abort=f"backend {self.briefing.targets[item.backend].spec} cannot start: {error}", usage=True
            )
        except (HarnessError, OSError) as error:
            return Delivery(abort=f"in {item.case.id}: {error}")

    def _newly_loaded(self, runner: Runner) -> list[Loaded]:
        loaded = [
            Loaded(runner.target.spec, library, host, [rank])
            for (host, rank), library in runner.loaded.items()
        ]
        runner.loaded.clear()
        fresh = {key: each for each in loaded if (key := msgspec.json.encode(each)) not in self.told}
        self.told.update(fresh)
        return list(fresh.values())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """A case has no fixtures, and pytest's three phases would cost a third of a small one's time."""
        if not isinstance(item, CaseItem):
            return None
        hook = item.ihook
        hook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        call = pytest.CallInfo.from_call(
            lambda: self.deliver(item, nextitem), "call", reraise=(KeyboardInterrupt, pytest.exit.Exception)
        )
        if call.excinfo:
            delivery = Delivery(abort=f"in {item.case.id}:\n{call.excinfo.getrepr(style='native')}")
        else:
            delivery = call.result
        for report in _reports(item, call, delivery):
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        if delivery.abort:
            item.session.shouldstop = "collconf cannot go on"
        return True

    def pytest_sessionfinish(self) -> None:
        while self.examiners:
            self.examiners.popitem()[1].runner.close()


def _reports(item: CaseItem, call: pytest.CallInfo[Delivery], delivery: Delivery) -> list[pytest.TestReport]:
    outcome: Any = "failed"
    text: Any = delivery.abort
    extra: dict[str, Any] = {"collconf": msgspec.json.encode(delivery).decode()}
    properties: list[tuple[str, object]] = []
    if delivery.examined:
        record = delivery.examined.record
        properties = [("verdict", record.verdict), ("known", record.known), ("clause", record.clause or "")]
        if record.unexpected:
            text = headline(record)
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
