"""The controller's part in a run: start the backends, record every case, and close with a summary."""

import contextlib
import os
import shlex
import signal
import tempfile
import threading
import time
from collections.abc import Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import pytest
from msgspec.structs import replace

from conformance.errors import HarnessError, UsageError
from conformance.execute.eligibility import process_count
from conformance.execute.startup import Backends
from conformance.flags import backend_specs, read_options, report_directory
from conformance.known.toml_files import check_writable
from conformance.plugin.selection import check_selection
from conformance.plugin.worker import SUITE, WorkerConfig, WorkerResult, is_case
from conformance.pool.cluster import Cluster, cores
from conformance.pool.placement import slots_of
from conformance.record.results_file import ResultsFile, check_directory
from conformance.record.run_log import RunLog
from conformance.suite import catalog
from reports.text import plural, printable


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt


class Controller:
    def __init__(self, config: pytest.Config, directory: Path) -> None:
        self.config, given, start = config, vars(config.option), time.monotonic()
        self.stack = contextlib.ExitStack()
        config.add_cleanup(self.stack.close)
        if threading.current_thread() is threading.main_thread():
            self.stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _interrupt))
        cluster = Cluster.current
        options = replace(
            read_options(given, cluster.cores if cluster else cores()), live=given["capture"] == "no"
        )
        catalog.load_scenarios(options.scenarios)
        named = catalog.named(options.cases)
        if named and not options.devices:
            options = replace(options, devices=tuple(dict.fromkeys(case.device for case in named)))
        self.outputs = {
            name: directory / given[name] for name in ("write_expect", "write_capabilities") if given[name]
        }
        for name, path in self.outputs.items():
            check_writable(path, f"--{name.replace('_', '-')}")
        specs = backend_specs(given)
        if "write_capabilities" in self.outputs and (len(specs) > 1 or specs == ("all",) or options.sweep):
            raise UsageError("--write-capabilities takes one backend at a time")
        check_directory(report_directory(given))
        widest = max(map(process_count, named), default=0)
        self.backends = Backends(specs, options, cluster, widest, partial(catalog.prepare, options))
        self.stack.callback(self.backends.close)
        first = self.backends.targets[0]
        if first.devices[-1] != "cpu":
            # On accelerators a slot is a device, and only now is it known how many there are.
            slots = len(slots_of(first.nodes, first.devices[-1]))
            options = replace(options, world_sizes=read_options(given, slots).world_sizes)
        self.selection = check_selection(options, self.backends.targets)
        turn = self.stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        stop_at = options.time_budget and start + options.time_budget
        cases = [catalog.select(options, each.devices, each.capabilities) for each in self.backends.targets]
        self.setup = WorkerConfig(
            options, self.backends.targets, cases, f"/proc/{os.getpid()}/fd/{turn.fileno()}", stop_at
        )
        #: With a time budget, the cases that have no result yet, in their order.
        self._left: dict[str, None] = {}
        self.log = None
        if not config.option.collectonly:
            results = self.stack.enter_context(contextlib.closing(ResultsFile(report_directory(given))))
            self.log = RunLog(results, options, self.backends.targets, self._pytest_filters())
            self.log.notes += self.selection.notes
            self.log.notes += [f"{spec} was left out: {why}" for spec, why in self.backends.left_out.items()]
        self.session: pytest.Session | None = None
        self.abort: WorkerResult | None = None
        self.interrupted = False
        self.closing: list[str] = []
        if hasattr(config.option, "maxschedchunk") and config.option.maxschedchunk is None:
            # Neighbouring cases cost about the same, so large chunks would leave one worker with all the slow ones.
            config.option.maxschedchunk = 40

    def _pytest_filters(self) -> list[str]:
        option = self.config.option
        given = {
            "-k": option.keyword,
            "-m": option.markexpr,
            "--deselect": option.deselect,
            "--ignore": option.ignore,
        }
        filters = [f"{flag} {value}" for flag, value in given.items() if value]
        filters += [
            flag for flag, name in (("--lf", "lf"), ("--sw", "stepwise")) if getattr(option, name, False)
        ]
        return filters + [
            arg for arg in self.config.args if Path(arg.partition("::")[0]).resolve().parent == SUITE
        ]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["collconf"] = msgspec.msgpack.encode(self.setup)

    def pytest_report_header(self) -> list[str]:
        lines = [f"collconf: {self.setup.options.profile} profile, seed {self.setup.options.seed}"]
        for target in self.setup.targets:
            library = target.description.library
            lines.append(
                f"backend {target.name}: {library.name} {library.version} on {', '.join(target.devices)}"
            )
        return [printable(line) for line in lines]

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self.log:
            self._plan([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._plan(ids)

    def _plan(self, ids: Sequence[str]) -> None:
        if self.log:
            cases = list(filter(is_case, ids))
            self.log.planned, self._left = len(cases), dict.fromkeys(cases if self.setup.stop_at else ())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # The terminal keeps every report, so the record is taken off it.
        text = report.__dict__.pop("collconf", None)
        if self.abort or self.interrupted or not self.log:
            return
        if text is None:
            if str(report.when) == "???" and is_case(report.nodeid):
                self._end(WorkerResult(abort=f"an xdist worker died in {report.nodeid}"))
            return
        result = msgspec.json.decode(text, type=WorkerResult)
        self._left.pop(report.nodeid, None)
        try:
            if result.finished:
                self.log.enter(result.finished, result.loaded)
                if report.failed and result.finished.record.verdict == "skipped" and not result.finished.late:
                    report.outcome, report.longrepr = (
                        "skipped",
                        (report.fspath, 1, result.finished.record.message),
                    )
            else:
                self._end(result)
        except HarnessError as error:
            self._end(WorkerResult(abort=str(error)))

    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        """To pytest these are all skips. Its progress and its last line should tell them apart."""
        if report.passed or not is_case(report.nodeid):
            return None
        if hasattr(report, "wasxfail"):
            return "known", "k", "KNOWN"
        if isinstance(report.longrepr, tuple) and report.longrepr[2].startswith("unsupported: "):
            return "unsupported", "u", "UNSUPPORTED"
        return None

    def _end(self, abort: WorkerResult) -> None:
        self.abort = abort
        self.backends.close()
        for session in (self.session, self.config.pluginmanager.getplugin("dsession")):
            if session:
                session.shouldstop = "collconf cannot go on"

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # xdist also stops this way after -x. Ending the ranks makes the workers' current cases end at once.
        self.interrupted = excinfo.type is KeyboardInterrupt
        self.backends.close()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, None, None]:
        # A second Ctrl-C must not cost the report.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        if self.log:
            try:
                self._conclude(session, self.log)
            except (HarnessError, OSError) as error:
                self.abort = self.abort or WorkerResult(abort=str(error))
                session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        yield
        self.backends.close()

    def _conclude(self, session: pytest.Session, log: RunLog) -> None:
        code = pytest.ExitCode
        status = "finished" if log.finished >= log.planned else "stopped"
        if (
            self._left
            and self.setup.stop_at < time.monotonic()
            and session.exitstatus in (code.OK, code.TESTS_FAILED)
            and not session.shouldfail
        ):
            status, log.start_at = "out of time", next(iter(self._left)).partition("::")[2]
            log.notes.append(
                f"{plural(len(self._left), 'case')} left for want of time; "
                f"go on with --start-at {shlex.quote(log.start_at)}"
            )
        if self.abort or session.exitstatus == code.INTERNAL_ERROR:
            status = "aborted"
            session.exitstatus = code.USAGE_ERROR if self.abort and self.abort.usage else code.INTERNAL_ERROR
            log.notes += [f"the run was aborted: {self.abort.abort}"] if self.abort else []
        elif self.interrupted or (status == "stopped" and not session.testsfailed):
            # Ctrl-C may reach only the workers. A run that is cut short must never exit with 0.
            status, session.exitstatus = "interrupted", code.INTERRUPTED
        elif log.unexpected:
            session.exitstatus = code.TESTS_FAILED
        elif log.planned and log.counts["skipped"] == log.planned and not session.testsfailed:
            session.exitstatus = code.NO_TESTS_COLLECTED
        elif self.selection.empty_shard and session.exitstatus == code.NO_TESTS_COLLECTED:
            session.exitstatus = code.OK
        if status == "finished" and log.find_stale() and session.exitstatus == code.OK:
            session.exitstatus = code.TESTS_FAILED
        if not (log.results.started or self.interrupted or self.selection.empty_shard):
            self.closing = (
                [] if self.abort else ["no case was " + ("run" if log.planned else "selected"), *log.notes]
            )
            return
        log.close(status, int(session.exitstatus))
        if status in ("finished", "stopped", "out of time"):
            self.closing = log.write(**self.outputs)
        # pandas takes a while to import, and only this process needs it.
        from reports.rendering.publish import publish

        self.closing.append(f"report: {publish([log.results.path], log.results.directory)}")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        """Our summary groups failing cases into findings, in place of a traceback and a line for each."""
        stats, option = terminalreporter.stats, self.config.option
        failed = stats.get("failed", [])
        if failed and (option.tbstyle, option.reportchars) == ("auto", "fE"):
            stats["failed"] = [report for report in failed if not is_case(report.nodeid)]
        yield
        if failed:
            stats["failed"] = failed
        if self.log and self.log.results.started and self.closing:
            from reports.rendering.terminal import summary

            terminalreporter.section("conformance")
            width = terminalreporter._tw.fullwidth
            text = summary([self.log.results.path], width=width, colour=terminalreporter.hasmarkup)
            terminalreporter.write_line(text.rstrip("\n"))
        for line in self.closing:
            terminalreporter.write_line(printable(line))
        if self.abort:
            terminalreporter.write_line(
                printable(f"collconf was aborted: {self.abort.abort}"), red=True, bold=True
            )
