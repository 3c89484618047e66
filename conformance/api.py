"""Running single cases from Python."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from conformance.errors import UsageError
from conformance.execute.eligibility import process_count
from conformance.execute.executor import Executor
from conformance.execute.startup import Backends
from conformance.options import Options
from conformance.record.case_record import headline
from conformance.record.case_runner import CaseRunner
from conformance.spec.case import Case
from conformance.suite import catalog


@dataclass(frozen=True, repr=False)
class CaseResult:
    case: str
    #: `pass`, `fail`, `error`, `hang`, `crash`, `unsupported` or `skipped`.
    verdict: str
    #: The failure is a known one. Its verdict stays what it is.
    known: bool
    #: The gravest required clause that was broken, and the advisory ones.
    clause: str | None
    advisories: tuple[str, ...]
    #: What a terminal would show: the verdict, what went wrong, and the command that replays it.
    explanation: str

    def __repr__(self) -> str:
        return self.explanation


class WarmBackends:
    """Starts a backend when its first case comes, and keeps its ranks for the next."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self._executors: dict[tuple[str, str], Executor] = {}
        self._stack = contextlib.ExitStack()

    def close(self) -> None:
        self._stack.close()

    def run(self, case_id: str, backend: str, seed: int, scenarios: Sequence[str | Path] = ()) -> CaseResult:
        paths = (*self.options.scenarios, *(str(Path(path).resolve()) for path in scenarios))
        catalog.load_scenarios(paths)
        case = catalog.build(case_id.strip().lower())
        executor = self._executor(backend, case)
        executor.options = replace(executor.options, scenarios=paths)
        # Whoever names a case wants its verdict, however many have hung before it.
        record = CaseRunner(executor).run(case, seed).record
        return CaseResult(
            case.id, record.verdict, record.known, record.clause, tuple(record.advisories), headline(record)
        )

    def _executor(self, backend: str, case: Case) -> Executor:
        if (backend, case.device) not in self._executors:
            options = replace(self.options, devices=(case.device,), world_sizes=(case.world_size,), sweep=())
            backends = Backends([backend], options, widest=process_count(case))
            self._stack.callback(backends.close)
            if len(backends.targets) > 1:
                raise UsageError("run_case takes one backend")
            target = backends.targets[0]
            target.known = [entry for entry in target.known if entry.run]
            self._executors[backend, case.device] = Executor(target, options)
            self._stack.callback(self._executors[backend, case.device].close)
        return self._executors[backend, case.device]
