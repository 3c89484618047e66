"""The specification that the runs carry, each clause with its results."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from reports.reading.columns import Column, in_order
from reports.reading.files import Run
from reports.records import Clause
from reports.states import broken_clauses, state_of


@dataclass(frozen=True)
class ClauseResults:
    clause: Clause
    #: For each column: the cases in which it held count as `pass`, whatever else went wrong in them.
    counts: list[Counter[str]]


def specification(runs: Sequence[Run], columns: Sequence[Column]) -> dict[str, list[ClauseResults]]:
    """The clauses by topic, in the latest run's wording. One that only results name has no rule."""
    clauses = {clause.id: clause for run in in_order(runs) for clause in run.header.clauses}
    counts: dict[str, list[Counter[str]]] = defaultdict(lambda: [Counter() for _ in columns])
    for number, column in enumerate(columns):
        alike = Counter(
            (state_of(r), r.required, broken_clauses(r), tuple(r.advisories), tuple(r.checked))
            for r in column.cases.values()
        )
        for (state, required, broken, advisories, checked), cases in alike.items():
            results = dict.fromkeys(checked, "pass")
            results |= dict.fromkeys(advisories, state if required else "advisory")
            results |= dict.fromkeys(broken, state)
            for name, result in results.items():
                clauses.setdefault(name, Clause(name, "", "", name not in advisories))
                counts[name][number][result] += cases
    topics: dict[str, list[ClauseResults]] = defaultdict(list)
    for name, clause in clauses.items():
        topics[name.partition(".")[0]].append(ClauseResults(clause, counts[name]))
    return dict(topics)
