"""Runs cases on any mutant, as `collconf run` would, but with one forkserver for all of them."""

import contextlib
import uuid
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace
from mutants import ADAPTERS
from simulated.runtime import CARDS

from conformance.execute.executor import Executor
from conformance.execute.startup import Backends
from conformance.options import Options
from conformance.pool.node import Session
from conformance.record.case_runner import CaseRunner
from conformance.spec.clauses import CLAUSES

HERE = Path(__file__).parent
REFERENCE = f"{HERE / 'reference.py'}:Reference"
#: A hang costs a deadline or two, of 30 s each at full scale.
HASTE = 0.15
#: The other one is about the machine, and no library can break it.
LIBRARY_CLAUSES = CLAUSES.keys() - {"liveness.first_try"}


class _MutantSession(Session):
    """Its processes load a mutant instead of the forkserver's own adapter."""

    def __init__(self, node, name):
        super().__init__(node)
        self.adapter = "mutants", name, ""

    def spawn(self, title, **how):
        return super().spawn(title, adapter=self.adapter, **how)


class Trials:
    def __init__(self):
        self.backends = Backends([REFERENCE], Options())

    def close(self):
        self.backends.close()

    def target(self, name, cards=CARDS):
        (target,) = self.backends.targets
        if name:
            description = replace(
                target.description, capabilities=ADAPTERS[name].capabilities, imports=["mutants"]
            )
            target = replace(target, spec=f"{HERE / 'mutants.py'}:{name}", description=description)
        if name and (device := device_of(name)) != "cpu":
            # Simulated cards cost nothing, so each trial has its own, and none waits for another's lease.
            node = replace(
                target.nodes[0], name=f"simulated-{uuid.uuid4().hex}", devices={device: list(range(cards))}
            )
            target = replace(target, nodes=[node], devices=[device])
        return target

    def executor(self, name, target, options, large_lock=""):
        executor = Executor(target, options, large_lock)
        if name:
            executor.ranks.sessions.pop().close()
            executor.ranks.sessions.append(_MutantSession(target.nodes[0], name))
        return executor

    def records(self, name, cases, scale):
        """The record of each case in turn, on the adapter `name`, or with None on the reference."""
        options = Options(timeout_scale=scale)
        with contextlib.closing(self.executor(name, self.target(name), options)) as executor:
            runner = CaseRunner(executor)
            queue = [(case, options.seed) for case in cases]
            for each, following in zip_longest(queue, queue[1:]):
                yield runner.run(*each, following).record

    def record(self, name, case, scale):
        """One case alone, on fresh ranks."""
        (record,) = self.records(name, [case], scale)
        return record


def device_of(name):
    return ADAPTERS[name].capabilities.devices[0]


def catching_clause(name, record):
    """The clause by which a record catches a mutant, or None. Where the mutant names one, no other counts."""
    if wanted := ADAPTERS[name].breaks:
        return (
            wanted if wanted in (record.broken if CLAUSES[wanted].required else record.advisories) else None
        )
    return record.clause
