"""The `collconf` command. What is slow to import is imported by the command that needs it."""

import argparse
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import click

from conformance.errors import HarnessError, UsageError, require_linux
from conformance.flags import FLAG_GROUPS, FLAGS, SOAK_FLAGS, report_directory
from reports.commands import diff, report
from reports.text import printable

_PACKAGE = Path(__file__).parent.parent


def _flags(names: Iterable[str]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for name, flag in reversed([(name, FLAGS[name]) for name in names]):
            kind: dict[str, Any] = {"metavar": flag.metavar} if flag.metavar else {"is_flag": True}
            command = click.option(name, multiple=flag.repeatable, help=flag.help, **kind)(command)
        return command

    return decorate


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="collective-conformance")
def collconf() -> None:
    """A conformance suite for collective communication libraries."""


class _Grouped(click.Command):
    """Its --help lists the shared options under their headings, after its own."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        headings = {name: heading for heading, group in FLAG_GROUPS.items() for name in group}
        sections: dict[str, list[tuple[str, str]]] = {heading: [] for heading in ("Options", *FLAG_GROUPS)}
        for option in self.get_params(ctx):
            if row := option.get_help_record(ctx):
                own = option.opts[0] == "--sizes" and self.name == "soak"
                sections.setdefault("Options" if own else headings.get(option.opts[0], "Options"), []).append(
                    row
                )
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows)


class _PassThrough(_Grouped):
    """Its options are there for --help. pytest reads them, in the order typed and among its own."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if {"-h", "--help"} & set(args):
            return super().parse_args(ctx, ["--help"])
        ctx.args = args
        return args


@collconf.command(cls=_PassThrough, options_metavar="[OPTIONS] [PYTEST ARGUMENTS]")
@_flags(FLAGS)
@click.pass_context
def run(context: click.Context) -> None:
    """Run the suite, with -n auto unless told otherwise.

    \b
    Example: collconf run --backend gloo --profile smoke

    Exit status: 0 all as expected, 1 something unexpected, 2 interrupted, 3 a fault in the suite or its
    machine, 4 bad usage or a backend that cannot start, 5 nothing ran.
    """
    require_linux()
    from conformance.pool.cluster import launched_run

    sys.exit(
        launched_run(lambda: _pytest([arg for arg in context.args if arg != "--"]), "--local" in context.args)
    )


@collconf.command(context_settings={"ignore_unknown_options": True})
@click.option(
    "--nights",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="where each night's results are kept",
)
@click.option("--accept", is_flag=True, help="take this run's regressions as the new baseline")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[OPTIONS OF RUN]")
def nightly(nights: Path, accept: bool, arguments: tuple[str, ...]) -> None:
    """Run the nightly profile, compare it with the earlier nights, and report the trend.

    \b
    Example: collconf nightly --nights nights --backend nccl --time-budget 8h

    It exits like `run`, and with 1 also on a regression, every night until that is fixed or accepted.
    With --time-budget, the next night starts where this one had to stop.
    """
    require_linux()
    from conformance.cli.nightly import night, where_to_resume
    from conformance.pool.cluster import launched_run

    given = ["--profile=nightly", f"--start-at={where_to_resume(nights)}", *arguments]
    tonight = partial(night, lambda: _pytest(given), _report_directory(given), nights, accept)
    sys.exit(launched_run(tonight, "--local" in given))


def _report_directory(arguments: list[str]) -> Path:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--report-dir", nargs="?")
    return report_directory(vars(parser.parse_known_args(arguments)[0]))


def _pytest(arguments: list[str]) -> int:
    import pytest

    cache = _report_directory(arguments) / ".pytest_cache"
    os.environ.pop("PYTEST_ADDOPTS", None)
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    isolation = ["-c", str(_PACKAGE / "plugin" / "isolated.ini"), f"--rootdir={_PACKAGE}", "--noconftest"]
    isolation += ["-o", f"cache_dir={cache}", "--assert=plain"]
    # With pytest's tmpdir plugin, xdist leaves a directory for each worker.
    plugins = ["-p", "no:tmpdir", "-p", "xdist.plugin", "-p", "conformance.plugin"]
    plugins += ["-p", "conformance.plugin.progress"]
    return int(pytest.main([str(_PACKAGE / "suite"), *isolation, *plugins, "-n", "auto", *arguments]))


@collconf.command(cls=_Grouped)
@click.argument("case")
@_flags(name for name, flag in FLAGS.items() if flag.replay)
@click.option(
    "--script", type=click.Path(path_type=Path), help="write a program that shows it without the suite"
)
@click.option(
    "--history", type=click.Path(path_type=Path), metavar="RESULTS", help="first rerun what its ranks ran"
)
@click.option(
    "--debug-rank", type=click.IntRange(0), metavar="N", help="this rank waits for a debugger; no deadlines"
)
@click.option("-s", "live", is_flag=True, help="show the ranks' output as it comes")
def replay(
    case: str, script: Path | None, history: Path | None, debug_rank: int | None, live: bool, **given: Any
) -> None:
    """Run one case verbosely. CASE is an id, or a saved counterexample.

    \b
    Example: collconf replay allreduce/sum-float32-column/cpu/w2 --script bug.py

    It exits with 1 if the case fails, whether or not the failure is known.
    """
    require_linux()
    from conformance.replay.command import replay_case

    sys.exit(replay_case(case, given, script=script, history=history, debug_rank=debug_rank, live=live))


@collconf.command(cls=_Grouped)
@click.option("--duration", default="10m", metavar="TIME", help="such as 30s, 10m or 2d; 10m by default")
@click.option(
    "--sizes", multiple=True, default=["8:128MiB"], metavar="LOW:HIGH", help="doubling; 8:128MiB by default"
)
@click.option("--collectives", multiple=True, metavar="NAMES", help="the six core collectives by default")
@click.option("--dtypes", multiple=True, metavar="NAMES", help="float32 by default")
@click.option("--operators", multiple=True, metavar="NAMES", help="sum by default")
@click.option(
    "--max-latency", metavar="TIME", help="fail if a collective's median at the smallest size is above this"
)
@click.option(
    "--min-bandwidth", metavar="20GB/s", help="fail if its bus bandwidth at the largest size is below this"
)
@_flags(SOAK_FLAGS)
def soak(**given: Any) -> None:
    """Check and time calls for a while, and name the bad rank, host or link.

    \b
    Example: collconf soak --backend nccl --duration 10m --sizes 8:128MiB --world-sizes all

    It exits with 1 on wrong data, a hang, a crash or a missed threshold, and otherwise like `run`.
    """
    require_linux()
    from conformance.pool.cluster import launched_run
    from conformance.soak import command

    sys.exit(launched_run(lambda: command.soak(given), given["local"]))


@collconf.command()
def backends() -> None:
    """List the backends: which can run here, and how to get the rest.

    \b
    Example: collconf backends
    """
    require_linux()
    from conformance.cli.inventory import inventory

    for line in inventory():
        click.echo(printable(line))


collconf.add_command(report)
collconf.add_command(diff)


def main() -> None:
    try:
        sys.exit(collconf(prog_name="collconf", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(4)
    except (UsageError, HarnessError) as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(4 if isinstance(error, UsageError) else 3)
    except click.Abort:
        sys.exit(2)
