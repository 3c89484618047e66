"""`collconf soak`, from its options to its report."""

import contextlib
import shutil
import signal
import sys
import time
from datetime import timedelta
from typing import Any

import click
from msgspec.structs import replace
from rich.console import Console
from rich.live import Live

from conformance.errors import HarnessError, UsageError
from conformance.execute.executor import Executor
from conformance.execute.startup import Backends
from conformance.flags import backend_specs, read_options, report_directory
from conformance.options import Options
from conformance.pool.cluster import Cluster, cores
from conformance.pool.placement import slots_of
from conformance.pool.target import Target
from conformance.record.case_record import headline
from conformance.record.results_file import ResultsFile, check_directory
from conformance.record.run_log import RunLog
from conformance.soak.settings import SoakSettings, read_settings
from conformance.soak.world import WorldSoak
from reports.text import plural, printable

#: How many failures are shown in full while it runs.
_SHOWN = 5


class _Progress:
    """One line, which a terminal redraws. A log gets it ten times in a soak, and at least each ten minutes."""

    def __init__(self, seconds: float) -> None:
        self._end, self._every = time.monotonic() + seconds, min(seconds / 10, 600)
        self._next = time.monotonic() + self._every
        self.live = Live(
            console=Console(soft_wrap=True, markup=False, highlight=False), auto_refresh=False, transient=True
        )

    def show(self, soaks: list[WorldSoak]) -> None:
        now, calls = time.monotonic(), sum(each.evidence.calls for each in soaks)
        errors = sum(max(each.evidence.wrong + each.evidence.stops.total(), each.failures) for each in soaks)
        left = timedelta(seconds=round(max(self._end - now, 0)))
        line = f"{left} left, {plural(calls, 'call')}, {plural(errors, 'error')}"
        if self.live.console.is_terminal:
            self.live.update(line, refresh=True)
        elif now >= self._next:
            self._next = now + self._every
            click.echo(line)


def soak(given: dict[str, Any]) -> int:
    """The exit status."""
    settings, cluster = read_settings(given), Cluster.current
    given = given | {"sizes": (), "world_sizes": given["world_sizes"] or ("all",)}
    options = replace(
        read_options(given, max(2, cluster.cores if cluster else cores())), sizes=settings.sizes
    )
    check_directory(directory := report_directory(given))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(Backends(backend_specs(given), options, cluster)) as backends:
        first = backends.targets[0]
        if first.devices[-1] != "cpu":
            options = replace(
                options,
                world_sizes=read_options(given, len(slots_of(first.nodes, first.devices[-1]))).world_sizes,
            )
        with contextlib.closing(ResultsFile(directory)) as results:
            log = RunLog(results, replace(options, profile="soak"), backends.targets, [])
            # These choose what to soak. They leave out nothing of a profile.
            log.filters = []
            code = _run(backends.targets, options, settings, log)
    from reports.rendering.publish import publish
    from reports.rendering.terminal import summary

    click.echo(
        summary([results.path], width=shutil.get_terminal_size().columns, colour=sys.stdout.isatty()).rstrip(
            "\n"
        )
    )
    click.echo(printable(f"report: {publish([results.path], directory)}"))
    return code


def _run(targets: list[Target], options: Options, settings: SoakSettings, log: RunLog) -> int:
    worlds = [
        (target, device, size)
        for target in targets
        for device in target.devices
        for size in options.world_sizes
    ]
    progress, soaks, status, shown = _Progress(settings.seconds), [], "finished", 0
    try:
        with progress.live if progress.live.console.is_terminal else contextlib.nullcontext():
            for target, device, size in worlds:
                with contextlib.closing(Executor(target, options)) as executor:
                    soaks.append(
                        WorldSoak(executor, settings, device, size, settings.seconds / len(worlds), log)
                    )
                    for failure in soaks[-1].rounds():
                        if failure and (shown := shown + 1) <= _SHOWN:
                            progress.live.console.print(headline(failure))
                        progress.show(soaks)
                    executor.ranks.check_late()
    except KeyboardInterrupt:
        status = "interrupted"
    except (HarnessError, UsageError) as error:
        status = "aborted"
        log.notes.append(f"the soak was aborted: {error}")
    # A second Ctrl-C must not cost the report.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    summaries = [each.finish() for each in soaks]
    for each in summaries:
        log.append(each)
    failed = log.unexpected or any(each.too_slow for each in summaries)
    ran = summaries and all(each.calls for each in summaries)
    code = 3 if status == "aborted" else 1 if failed else 2 if status == "interrupted" else 0 if ran else 5
    log.close(status, code)
    return code
