"""The pytest plugin. It is never loaded by itself: a `conftest.py` or `collconf run` turns it on.

The controller starts the backends and writes the results. The workers, or without xdist the controller itself,
collect and run the cases.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec
import pytest

from conformance.api import CaseResult, WarmBackends
from conformance.errors import HarnessError, UsageError
from conformance.execute.eligibility import RANK_BYTES
from conformance.execute.startup import largest_world
from conformance.flags import FLAGS, backend_specs, destination, read_options
from conformance.forkserver.memory import memory
from conformance.plugin.controller import Controller
from conformance.plugin.worker import SUITE, Worker, WorkerConfig
from conformance.pool.cluster import cores
from reports.text import printable

#: What a worker needs besides its ranks: itself, and the buffers of cases that do not take turns.
_WORKER_BYTES = 600 * 2**20


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("collconf", "collective conformance")
    for name, flag in FLAGS.items():
        if flag.metavar:
            group.addoption(
                name, action="append" if flag.repeatable else "store", metavar=flag.metavar, help=flag.help
            )
        else:
            group.addoption(name, action="store_true", help=flag.help)


def _runs_suite(config: pytest.Config) -> bool:
    names = [arg.partition("::")[0] for arg in config.args]
    paths = [(config.invocation_params.dir / name).resolve() for name in names]
    if config.option.pyargs:
        paths += [
            SUITE.parent.parent.joinpath(*name.split("."))
            for name in names
            if name.split(".")[0] == "conformance"
        ]
    return any(SUITE.is_relative_to(path) or path.is_relative_to(SUITE) for path in paths)


def worker_count(cores: int, memory: int, world: int) -> int:
    """A core for each rank. But a few cores get three workers, since ranks often wait for a peer or a timeout."""
    by_cores = max(min(2 * cores - 1, 3), cores // min(world, 4))
    return max(1, min(by_cores, memory // (_WORKER_BYTES + world * RANK_BYTES)))


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    if not _runs_suite(config) or "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ:
        return None
    try:
        options = read_options(vars(config.option), cores())
    except UsageError:
        return 0
    if (
        options.cases
        and len(options.cases) * options.repeat <= 20
        and not set("*?[") & set("".join(options.cases))
    ):
        # Starting workers would take longer than these few cases.
        return 0
    return worker_count(cores(), memory().available, largest_world(options))


def pytest_configure(config: pytest.Config) -> None:
    if config.option.help or config.option.markers:
        return
    if not _runs_suite(config):
        return
    if setup := getattr(config, "workerinput", {}).get("collconf"):
        config.pluginmanager.register(Worker(msgspec.msgpack.decode(setup, type=WorkerConfig)))
        return
    try:
        controller = Controller(config, Path(config.invocation_params.dir))
    except UsageError as error:
        raise pytest.UsageError(printable(str(error))) from None
    except HarnessError as error:
        pytest.exit(printable(str(error)), pytest.ExitCode.INTERNAL_ERROR)
    config.pluginmanager.register(controller)
    config.pluginmanager.register(Worker(controller.setup))


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    given = [flag for flag in FLAGS if getattr(config.option, destination(flag))]
    if (
        given
        and not _runs_suite(config)
        and not any("run_case" in getattr(i, "fixturenames", ()) for i in items)
    ):
        raise pytest.UsageError(f"{given[0]} is given, but no case would run; add --pyargs conformance.suite")


@pytest.fixture(scope="session")
def run_case(pytestconfig: pytest.Config) -> Iterator[Callable[..., CaseResult]]:
    """Like `conformance.run_case`, on ranks that stay warm from test to test. It follows --backend and --seed."""
    given = vars(pytestconfig.option)
    options = read_options(given, cores())
    with contextlib.closing(WarmBackends(options)) as backends:

        def run(
            case_id: str, backend: str = "", *, seed: int = options.seed, scenarios: Sequence[str | Path] = ()
        ) -> CaseResult:
            return backends.run(case_id, backend or backend_specs(given)[0], seed, scenarios)

        yield run
