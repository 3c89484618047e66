"""How a result is shown: its verdict, told apart by whether it is excused or carries an advisory."""

from collections.abc import Mapping
from dataclasses import dataclass

from reports.records import FAILING, CaseRecord
from reports.text import one_line

TORCH_CLAUSE = "torch.workloads"


@dataclass(frozen=True)
class State:
    #: Tells the states apart without colour.
    mark: str
    #: Follows a count.
    word: str
    meaning: str


#: Gravest first. A group of results takes the look of the first state that it holds.
STATES = {
    "unexpected": State("✗", "failed (unexpected)", "a failure that is not listed as known"),
    "known": State("◆", "failed (known)", "just as real a failure, but listed as known, so CI stays green"),
    "torch": State("◇", "torch's fault", "torch's own layer goes wrong, as it does on a correct backend"),
    "advisory": State("!", "advisory", "every required rule held, but a recommended one did not"),
    "pass": State("✓", "pass", "every rule held"),
    "unsupported": State("⊘", "unsupported", "the library refused the call, or has no such call"),
    "skipped": State("»", "skipped", "could not be run on that machine"),
    "absent": State("·", "not run", "not tried on this backend"),
}
_ORDER = {name: index for index, name in enumerate(STATES)}


def state_of(record: CaseRecord) -> str:
    if record.required or record.verdict in FAILING:
        return "torch" if is_torchs(record) else "unexpected" if record.unexpected else "known"
    return "advisory" if record.verdict == "pass" and record.advisories else record.verdict


def gravity(record: CaseRecord) -> int:
    """A sort key: the gravest result comes first."""
    return _ORDER[state_of(record)]


def is_failure(record: CaseRecord) -> bool:
    return record.required or record.verdict in FAILING


def is_torchs(record: CaseRecord) -> bool:
    """Whether a failure is a fault of torch's own layer, which a correct backend shows too."""
    return record.clause == TORCH_CLAUSE and record.verdict in FAILING


def in_words(counts: Mapping[str, int]) -> str:
    """`3 failed (unexpected), 940 pass`."""
    parts = [f"{counts[name]:,} {state.word}" for name, state in STATES.items() if counts.get(name)]
    return ", ".join(parts) or "no results"


def in_marks(counts: Mapping[str, int]) -> str:
    """`✗3 ✓940`."""
    parts = [f"{state.mark}{counts[name]}" for name, state in STATES.items() if counts.get(name)]
    return " ".join(parts) or STATES["absent"].mark


def verdict_of(record: CaseRecord) -> str:
    if is_torchs(record):
        return STATES["torch"].word
    if state_of(record) != "known":
        return record.verdict
    return f"known {record.verdict if record.verdict in FAILING else 'failure'}"


def outcome(record: CaseRecord) -> str:
    """`fail (buffers.bounds)`, `known hang` or `pass (advisory values.nan)`."""
    verdict = verdict_of(record)
    detail = record.clause if record.verdict in FAILING else ""
    if record.verdict not in FAILING and record.advisories:
        detail = f"{'required ' * record.required}advisory {', '.join(record.advisories)}"
    return one_line(f"{verdict} ({detail})" if detail else verdict)


def broken_clauses(record: CaseRecord) -> tuple[str, ...]:
    """The required clauses that a record broke, the gravest first."""
    if not record.clause or record.broken == [record.clause]:
        return tuple(record.broken)
    return tuple(dict.fromkeys([record.clause, *record.broken]))
