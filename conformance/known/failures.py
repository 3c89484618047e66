"""Known failures: what they excuse, and when they have gone stale."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from conformance.generate.ids import Globs
from conformance.generate.signatures import axes_of
from conformance.judge.at_risk import step_at
from conformance.judge.judgement import Judgement, Problem, without_numbers
from conformance.spec.axes import Call
from conformance.spec.case import Case, Step, Train, Workload
from conformance.spec.clauses import CLAUSES

#: For a library whose ranks get out of step: a field of `where` that looks at earlier steps.
AFTER_SUBGROUP = "after_subgroup"


class Entry(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    reason: str
    verdicts: tuple[Literal["fail", "error", "hang", "crash", "advisory"], ...] = ()
    clauses: tuple[str, ...] = ()
    #: Globs for case ids, and values for the axes of the step that failed. All that are given must match.
    cases: tuple[str, ...] = ()
    where: dict[str, tuple[str, ...]] = {}
    #: It applies only to these backends, to this library, and to these versions of it.
    backends: tuple[str, ...] = ()
    library: str = ""
    versions: str = ""
    #: Its cases may pass without making it stale.
    varying: bool = False
    #: If false, its cases are skipped.
    run: bool = True
    #: If given, a problem that has a diagnosis is excused only if that contains one of these.
    diagnoses: tuple[str, ...] = ()
    #: It applies only where the library's tuning variables have these values.
    settings: dict[str, str] = {}
    #: Set when it is loaded: its file and line; whether it comes from another backend's file; and whether
    #: being stale is only worth a note.
    origin: str = ""
    inherited: bool = False
    lenient: bool = False


def _subgroup_calls_before(case: Case, step: Step | None) -> Iterator[str]:
    """The collectives that only some ranks have called. Of equal steps, the last one counts."""
    end = max((index for index, each in enumerate(case.steps) if each == step), default=len(case.steps))
    for earlier in case.steps[:end]:
        if isinstance(earlier, Call) and len(case.ranks(earlier.group)) < case.world_size:
            yield earlier.op


class KnownFailures:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._globs = [Globs(entry.cases or ["*"]) for entry in entries]
        self._hangs = {index for index, entry in enumerate(entries) if "hang" in entry.verdicts}
        self._named = lru_cache(maxsize=16)(self._by_id)

    def _by_id(self, case_id: str) -> list[int]:
        return [index for index, globs in enumerate(self._globs) if case_id in globs]

    def _at(self, case: Case, step: Step | None, also: str = "") -> list[int]:
        """`also` is another id under which the case may be listed."""
        named = sorted({*self._named(case.id), *self._named(also)}) if also else self._named(case.id)
        if not any(self.entries[index].where for index in named):
            return named
        axes = axes_of(case, step) | {"world_size": str(case.world_size), "device": case.device}

        def holds(axis: str, values: tuple[str, ...]) -> bool:
            if axis == AFTER_SUBGROUP:
                return any(op in values for op in _subgroup_calls_before(case, step))
            return axes.get(axis) in values

        # Most entries are about other collectives.
        ours = [i for i in named if axes["op"] in self.entries[i].where.get("op", (axes["op"],))]
        return [i for i in ours if all(holds(*condition) for condition in self.entries[i].where.items())]

    def matching(self, case: Case) -> list[int]:
        """The entries that could excuse some step of the case."""
        if not self._named(case.id):
            return []
        steps = {step for step in case.steps if isinstance(step, Call | Train | Workload)}
        return sorted({index for step in steps or [None] for index in self._at(case, step)})

    def expects_hang(self, case: Case) -> bool:
        if self._hangs.isdisjoint(self._named(case.id)):
            return False
        return not self._hangs.isdisjoint(self.matching(case))

    def not_run(self, case: Case, step: Step | None = None) -> Entry | None:
        """The `run = false` entry for a step, or for the whole case. Optional calls never stop a whole case."""
        if all(entry.run for entry in self.entries):
            return None
        needed = [
            s
            for s in set(case.steps)
            if isinstance(s, Train | Workload) or (isinstance(s, Call) and not s.optional)
        ]
        steps: list[Step | None] = [step] if step else [None, *needed]
        return next(
            (self.entries[i] for s in steps for i in self._at(case, s) if not self.entries[i].run), None
        )

    def excusing(self, case: Case, judgement: Judgement, problem: Problem) -> list[int]:
        """The entries that excuse one problem. For an advisory, their verdicts do not matter."""
        verdicts, where = {problem.verdict, judgement.verdict}, problem.elsewhere or case
        diagnosis = without_numbers(problem.diagnosis).lower()

        def excuses(entry: Entry) -> bool:
            pins = [without_numbers(pin).lower() for pin in entry.diagnoses]
            return (
                problem.clause in entry.clauses
                and (not verdicts.isdisjoint(entry.verdicts) or not CLAUSES[problem.clause].required)
                and (not pins or not diagnosis or any(pin in diagnosis for pin in pins))
            )

        matching = self._at(where, step_at(where, problem.step), case.id if problem.elsewhere else "")
        return [index for index in matching if excuses(self.entries[index])]

    def unexcused(self, case: Case, judgement: Judgement) -> list[Problem]:
        return [problem for problem in judgement.problems if not self.excusing(case, judgement, problem)]

    def excuses(self, case: Case, judgement: Judgement) -> list[int]:
        """The entries that excuse the case, most severe problem first; empty unless every problem has one."""
        found: list[int] = []
        for problem in judgement.problems:
            if not (entries := self.excusing(case, judgement, problem)):
                return []
            found += entries
        return list(dict.fromkeys(found))
