"""A rank's main loop: load the adapter, then carry out the worker's commands."""

import contextlib
import os
import sys
import time
import traceback
from collections.abc import Callable
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

from conformance.adapter.capabilities import why_malformed
from conformance.adapter.interface import Adapter, Rendezvous
from conformance.adapter.registry import import_user_module, instantiate
from conformance.errors import UsageError
from conformance.protocol import messages as m
from conformance.protocol.channel import Channel, Closed
from conformance.rank.floating_point import FLOATING_POINT
from conformance.rank.library import Raised, error_text, library, mistake, note_error, plain_text
from conformance.rank.memory import keep_freed_memory
from conformance.rank.program import Program
from conformance.rank.references import REFERENCES
from conformance.rank.resources import settled_counts
from conformance.rank.world import World
from reports.records import Library


class InjectedFailure(BaseException):
    """An uncaught exception in the training script."""


def serve(
    channel: Channel[m.ToProcess],
    settings: m.RankSettings,
    quiet: Callable[[], bool],
    mark: Callable[[int], None] | None,
) -> None:
    """`mark` tells the forkserver which step this rank is in. A launched rank has none."""
    np.seterr(all="ignore")
    keep_freed_memory()
    environment = dict(os.environ)
    try:
        adapter = _load(channel, settings)
        # Importing the library may have changed the mode.
        FLOATING_POINT.leave_library()
        rank = Rank(channel, adapter, environment, (*adapter.settings, *settings.environment))
        rank.world.mark = mark
        channel.send(m.Ready(os.getpid()))
        while True:
            command = channel.receive()
            answer = rank.carry_out(command)
            if isinstance(answer, m.Report):
                answer.quiet = quiet()
            channel.send(answer)
            if isinstance(command, m.Run) and command.prefetch:
                REFERENCES.prepare(command.prefetch, command.world_size)
    except Closed:
        os._exit(0)
    except Exception:
        with contextlib.suppress(Closed):
            channel.send(m.Failed("harness", plain_text(traceback.format_exc(), 8000)))
        os._exit(1)


def _load(channel: Channel[m.ToProcess], settings: m.RankSettings) -> Adapter:
    what = "the adapter"
    try:
        for module in settings.preload:
            what = f"--preload {module}"
            import_user_module(module)
        what = settings.adapter[0]
        return instantiate(*settings.adapter)
    except UsageError as error:
        channel.send(m.Failed("adapter", str(error)))
    except Exception as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
        where = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        channel.send(m.Failed("adapter", plain_text(f"{what} does not import{where}: {error_text(error)}")))
    raise Closed


class Rank:
    def __init__(
        self,
        channel: Channel[m.ToProcess],
        adapter: Adapter,
        environment: dict[str, str],
        recorded: tuple[str, ...],
    ) -> None:
        self.channel = channel
        self.adapter = adapter
        self.world = World(adapter)
        #: As the user set them, before the adapter changes any.
        self.settings = {
            name: plain_text(value)
            for name, value in sorted(environment.items())
            if any(fnmatchcase(name, glob) for glob in recorded)
        }

    def carry_out(self, command: m.ToProcess) -> m.FromProcess:
        if isinstance(command, m.Run):
            return Program(self.world, command, self.channel.send).run()
        if isinstance(command, m.Describe | m.Serve):
            try:
                return self._describe(command) if isinstance(command, m.Describe) else self._serve(command)
            except Exception as error:
                wanted = isinstance(error, ImportError) and self.adapter.install
                hint = f"\nTo get it: {self.adapter.install}" if wanted else ""
                return m.Failed(
                    "adapter", str(error) if isinstance(error, UsageError) else error_text(error) + hint
                )
        outcome = m.Outcome(command.step, time.monotonic())
        report = m.Report([outcome])
        try:
            if isinstance(command, m.Join):
                self._join(command, outcome)
                report.library = library(self._library)
            else:
                self._do(command, outcome, report)
        except Raised as raised:
            note_error(outcome, raised, self.adapter.is_disconnection)
            outcome.absent = isinstance(raised.error, NotImplementedError)
        outcome.end = time.monotonic()
        return report

    def _library(self) -> Library:
        found = self.adapter.describe()
        return replace(
            found,
            version=str(found.version),
            path=plain_text(found.path),
            settings=found.settings | self.settings,
        )

    def _describe(self, command: m.Describe) -> m.Description:
        known = self.adapter.known_failures
        if problem := why_malformed(self.adapter.capabilities):
            raise UsageError(f"the adapter's capabilities have a mistake: {problem}")
        return m.Description(
            self._library(),
            self.adapter.capabilities,
            [str(path) for path in ([known] if isinstance(known, str | Path) else known)],
            list(self.adapter.imports),
            list(self.adapter.lazy_imports),
            str(torch.__version__),
            {kind: _device_names(kind) for kind in command.devices if kind != "cpu"},
            self.adapter.script(),
            _resets(self.adapter),
            self.adapter.sweeps(),
        )

    def _serve(self, command: m.Serve) -> m.Serving:
        address = self.adapter.open_rendezvous(command.world_size, command.host)
        return m.Serving(address, self.adapter.launcher(command.world_size))

    def _join(self, join: m.Join, outcome: m.Outcome) -> None:
        device = torch.device(join.device)
        if device.type != "cpu":
            torch.get_device_module(device).set_device(device.index)
        timeout = timedelta(seconds=join.timeout)
        handles = join.handles if join.ordered else set(join.handles)
        rest = join.host, join.process, join.uuid, handles, join.reconfigurable, join.lazy, join.shared_device
        place = Rendezvous(join.rank, join.world_size, join.address, timeout, device, *rest)
        self.world.device, self.world.timeout, self.world.process = device, timeout, join.process
        self.channel.send(m.Progress(join.step))
        group = library(getattr(self.adapter, join.how), place)
        if group is None:
            raise mistake(f"{join.how} returned None; return the world's Group")
        self.world.enter(group)
        if join.how == "reconfigure":
            self.world.abandoned.clear()
        if join.how != "prepare":
            outcome.rank, outcome.size = self.world.identity(group)

    def _do(self, command: m.Do, outcome: m.Outcome, report: m.Report) -> None:
        match command.what:
            case "exit":
                sys.exit(0)
            case "raise":
                raise InjectedFailure
            case "free_groups":
                self.world.free_groups()
            case "check_late":
                report.late = self.world.finished.rest(command.pause)
            case "census":
                report.late = self.world.finished.rest()
                outcome.counts = settled_counts(command.limits)
            case "handle":
                outcome.text = library(self.adapter.handle)
            case "abort":
                library(self.adapter.abort)
            case "disconnect":
                library(self.adapter.disconnect)
                self.world.abandoned.clear()
                self.world.left = True


def _resets(adapter: Adapter) -> str:
    if getattr(adapter.begin_case, "__func__", None) is Adapter.begin_case:
        return ""
    return plain_text((adapter.begin_case.__doc__ or "It does not say what.").strip().splitlines()[0])


def _device_names(kind: str) -> list[str]:
    module = getattr(torch, kind, None)
    if not hasattr(module, "device_count") or not module.is_available():  # type: ignore[union-attr]
        return []
    name = getattr(module, "get_device_name", lambda index: kind)
    return [str(name(index)) for index in range(module.device_count())]  # type: ignore[union-attr]
