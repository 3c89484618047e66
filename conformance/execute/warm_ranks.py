"""A worker's ranks: started when a case needs them, and kept for the next case if they are still sound."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from conformance.execute.deadlines import deadlines_for
from conformance.execute.driver import Driver
from conformance.execute.eligibility import process_count
from conformance.execute.health import passes_health_check, state_of_ranks
from conformance.execute.prefetch import Prefetch
from conformance.judge.verdict import Judgement, judge
from conformance.known.failures import KnownFailures
from conformance.options import Options
from conformance.pool.node import Session
from conformance.pool.pool import Pool
from conformance.pool.target import Target
from conformance.protocol.trace import Trace
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.case import Case, Train
from reports.records import Library

#: What `torch.autograd.backward` imports on its first call, whatever the library.
_AUTOGRAD_IMPORTS = ["torch.fx.experimental.symbolic_shapes"]


@dataclass
class Result:
    #: As it was run: without the optional calls that the library does not offer.
    case: Case
    judgement: Judgement
    trace: Trace | None = None
    pool: str = ""
    notes: list[str] = field(default_factory=list)


def _imports_lazily(case: Case) -> bool:
    return any(isinstance(s, Train) or (isinstance(s, Call) and APIS[s.api].returns) for s in case.steps)


class WarmRanks:
    def __init__(self, target: Target, options: Options, known: KnownFailures) -> None:
        self.target, self.options, self.known = target, options, known
        self.sessions = [Session(node) for node in target.nodes]
        self._imports = list(target.description.imports)
        self._lazy_imports = [*target.description.lazy_imports, *_AUTOGRAD_IMPORTS]
        self.pool: Pool | None = None
        #: The last case on these ranks was refused, or was a known failure.
        self.after_failure = False
        self.prefetch = Prefetch()
        self._begun: Driver | None = None
        #: For each host and rank, the build that it loaded.
        self.loaded: dict[tuple[str, int], Library] = {}

    def close(self) -> None:
        self.end()
        for session in self.sessions:
            session.close()

    def end(self) -> None:
        """End the ranks. The next case starts new ones."""
        if self.pool:
            self.pool.close()
        self.pool, self.after_failure, self._begun = None, False, None

    def import_for(self, cases: Iterable[Case]) -> None:
        """If these cases would import modules inside a call, fork ranks that have them already.

        Those imports take seconds on every rank, which would look like a hang of the library. A caller that
        knows its cases can pass them all first, so that the ranks need not be replaced halfway.
        """
        if self._lazy_imports and any(map(_imports_lazily, cases)):
            self._imports += self._lazy_imports
            self._lazy_imports = []
            self.end()

    def fit(self, case: Case) -> bool:
        pool = self.pool
        return bool(
            pool and (pool.device, pool.size) == (case.device, case.world_size) and not case.disruptive
        )

    def begin(self, case: Case, seed: int) -> None:
        """Start a case of one call, if the ranks are ready for it. `attempt` then collects the answers."""
        self.import_for([case])
        if self.pool and self.fit(case) and not (self.after_failure or self._begun):
            self._begun = self._driver(self.pool, case, seed, self.known.expects_hang(case), 1)
            self._begun.begin()

    def attempt(self, case: Case, seed: int, short_deadline: bool, stretch: float = 1) -> Result:
        """Run a case once, and judge it."""
        begun, self._begun = self._begun, None
        if not self.fit(case) or (begun and (begun.case, begun.seed) != (case, seed)):
            begun = None
            self.end()
        pool = self.pool = self.pool or self._new_pool(case)
        sound = False
        try:
            driver = begun or self._driver(pool, case, seed, short_deadline, stretch)
            trace = driver.run()
            result = Result(case, judge(trace, self.target.capabilities), trace, pool.id)
            self.loaded |= {(trace.hosts[rank], rank): library for rank, library in pool.libraries.items()}
            state = state_of_ranks(driver, result.judgement, self.known)
            self.after_failure = state == "doubtful"
            sound = passes_health_check(driver, result.judgement) if self.after_failure else state == "sound"
        finally:
            if not sound:
                self.end()
        return result

    def _driver(self, pool: Pool, case: Case, seed: int, short_deadline: bool, stretch: float) -> Driver:
        # Send it only once: ranks would compute the same batch again for every retry and search example.
        prefetch, self.prefetch = self.prefetch, Prefetch()
        deadlines = deadlines_for(case, self.target.capabilities, self.options, short_deadline, stretch)
        return Driver(pool, case, seed, deadlines, prefetch)

    def _new_pool(self, case: Case) -> Pool:
        for session in self.sessions:
            session.import_ahead(self._imports)
        return Pool(self.target, self.options, self.sessions, case.device, process_count(case))
