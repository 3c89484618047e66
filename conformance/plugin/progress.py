"""How far `collconf run` has got: a bar on a terminal, and a line now and then in a log.

Only that command loads this plugin, so plain `pytest` keeps its letters. So does `collconf run -v` its lines.
"""

import sys
import time
from collections.abc import Generator
from datetime import timedelta
from typing import Any

import pytest
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.text import Text

from conformance.plugin.controller import Controller
from conformance.record.run_log import RunLog
from reports.records import FAILING
from reports.states import STATES, outcome
from reports.text import one_line

#: A log gets a line after this long, and after each tenth of a run that has many cases.
_LOG_SECONDS = 60
_LOG_CASES = 100
#: How many unexpected failures a log names before the summary groups them.
_LOG_FAILURES = 50


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, Controller) and plugin.log and reporter and config.get_verbosity() <= 0:
            reporter.showfspath = False
            # With -s the ranks write to the terminal too, and would tear a bar apart.
            config.pluginmanager.register(
                RunProgress(plugin.log, sys.stdout.isatty() and not plugin.setup.options.live)
            )


class RunProgress:
    def __init__(self, log: RunLog, on_terminal: bool) -> None:
        self.log, self.on_terminal = log, on_terminal
        self.bar = Progress(
            BarColumn(),
            TextColumn("{task.description}"),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=Console(soft_wrap=True),
            refresh_per_second=2,
            speed_estimate_period=120,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self.task = self.bar.add_task("", total=None)
        self._named = 0
        self._first_result = self._logged_at = time.monotonic()
        self._logged = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self) -> Generator[None, Any, tuple[str, str, str]]:
        """pytest still counts each case, and prints nothing for one that has no letter and no word."""
        category, _, _ = yield
        return category, "", ""

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            if self.bar.live.is_started:
                self.bar.stop()
            if self.log.counts:
                self._print(self._tally())

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self) -> None:
        done, planned, now = self.log.counts.total(), self.log.planned, time.monotonic()
        self._name_failures()
        if done <= 1:
            self._first_result = now
        if self.on_terminal:
            self.bar.update(self.task, completed=done, total=planned, description=self._tally())
            self.bar.start()
        elif 1 < done < planned and (
            now - self._logged_at >= _LOG_SECONDS or done - self._logged >= max(planned // 10, _LOG_CASES)
        ):
            left = timedelta(seconds=round((now - self._first_result) / (done - 1) * (planned - done)))
            self._print(f"{self._tally()}, about {left} left")
            self._logged, self._logged_at = done, now

    def _name_failures(self) -> None:
        for record in self.log.unexpected[self._named : None if self.on_terminal else _LOG_FAILURES]:
            case = f"{one_line(record.case)} on {one_line(record.backend)}"
            self._print(f"{STATES['unexpected'].mark} {case}: {outcome(record)}", "red")
        self._named = len(self.log.unexpected)

    def _tally(self) -> str:
        counts, unexpected = self.log.counts, len(self.log.unexpected)
        failed = max(sum(counts[verdict] for verdict in FAILING), unexpected)
        return (
            f"{counts.total():,} of {self.log.planned:,} cases, {failed:,} failed ({unexpected:,} unexpected)"
        )

    def _print(self, line: str, style: str = "") -> None:
        console = self.bar.console
        console.print(Text(line.encode(console.encoding, "backslashreplace").decode(console.encoding), style))
