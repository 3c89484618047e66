"""Hundreds of failing cases as the few faults behind them, the most harmful first."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from reports.analysis.axes import scenario_of
from reports.analysis.grouping import Group, Symptom, family, group
from reports.analysis.vocabulary import word
from reports.records import FAILING, CaseRecord
from reports.states import STATES, TORCH_CLAUSE, is_torchs, state_of
from reports.text import one_line

SILENT = "silent wrong answer"
TORCHS = "torch's own fault"
_HARM = (SILENT, "broken rule", "crash", "hang", "error", TORCHS, "advisory")
_MAX_REASONS = 200
_SILENT_TOPICS = ("values", "gradients", "refusal", "workloads")


@dataclass(frozen=True)
class Finding(Group):
    #: `unexpected`, `known` or `advisory`.
    state: str
    harm: str
    #: No other finding of its column has the same one.
    title: str

    @property
    def scope(self) -> str:
        """Without the conditions, if the title has them all."""
        when = self.pattern.when
        return super().scope.replace(f", {when}", "", 1) if when and when in self.title else super().scope

    @property
    def is_silent(self) -> bool:
        return self.harm == SILENT

    @property
    def is_torchs(self) -> bool:
        return self.harm == TORCHS

    @property
    def look(self) -> str:
        """The one of `STATES` that its cases have."""
        return "torch" if self.is_torchs else self.state

    @property
    def of_gradients(self) -> bool:
        return family(self.symptom.clause) == "gradients"


def findings(records: Sequence[CaseRecord]) -> list[Finding]:
    """The findings among one column's records: unexpected ones first, then by harm and by extent."""
    affected: dict[Symptom, list[int]] = defaultdict(list)
    suspects = [(row, r) for row, r in enumerate(records) if r.verdict in FAILING or r.advisories]
    reasons = _reasons({record.reason for record in records})
    joined = {text for text, parts in reasons.items() if len(parts) > 1}
    # A case with several known faults comes last, when it is clear what each of them does by itself.
    for row, record in sorted(suspects, key=lambda each: each[1].reason in joined):
        for symptom in _symptoms(record, reasons[record.reason]):
            own = _as_alone(symptom, record, affected) if record.reason in joined else symptom
            affected[own].append(row)
    passing = [row for row, record in enumerate(records) if record.verdict == "pass"]
    found = [_finding(each) for each in group(records, affected, passing)]
    found.sort(key=lambda each: (list(STATES).index(each.state), _HARM.index(each.harm)))
    return _told_apart(found)


def _told_apart(found: list[Finding]) -> list[Finding]:
    """Where titles are the same, add what differs."""
    details: list[Callable[[Finding], str]] = [
        lambda each: "" if each.symptom.reason else each.symptom.kind[2],
        lambda each: ", ".join(word("layout", name) for name in each.pattern.values.get("layout", [])),
        lambda each: each.pattern.when,
        lambda each: ", ".join(each.clauses[:3]),
        lambda each: f"as in {each.smallest.case}",
        lambda each: each.symptom.reason or each.state,
    ]
    for detail in details:
        alike = defaultdict(list)
        for each in found:
            alike[each.title].append(detail(each))
        found = [
            replace(each, title=f"{each.title} ({one_line(detail(each))})")
            if len(set(alike[each.title])) > 1 and detail(each)
            else each
            for each in found
        ]
    return found


def _reasons(texts: set[str]) -> dict[str, list[str]]:
    """The reasons in each text. A case that shows two known faults has both, joined by a space."""
    single: list[str] = []
    parts = {}
    for text in sorted(texts, key=lambda text: (len(text), text)):
        found = [reason for reason in single[:_MAX_REASONS] if f" {reason} " in f" {text} "]
        rest = reduce(lambda left, reason: left.replace(reason, ""), found, text).strip()
        parts[text] = [*found, rest] if rest or not found else found
        # Only a whole sentence is safe to look for in another text.
        if rest.endswith("."):
            single.append(rest)
    return parts


def _symptoms(record: CaseRecord, reasons: list[str]) -> Iterator[Symptom]:
    if record.verdict in FAILING:
        state = "unexpected" if record.unexpected else "known"
        for reason in [""] if record.unexpected else reasons:
            yield Symptom(
                (state, record.verdict, "" if reason else _sign(record)), record.clause or "", reason
            )
    else:
        for clause in dict.fromkeys(record.advisories):
            state = state_of(record) if record.required else "advisory"
            reason = record.reason if state == "known" else ""
            yield Symptom((state, "advisory", clause), clause, reason, indivisible=True)


def _as_alone(symptom: Symptom, record: CaseRecord, seen: Collection[Symptom]) -> Symptom:
    """A record names its gravest clause, which may be the work of its other known fault."""
    if symptom in seen or not symptom.reason:
        return symptom
    return next(
        (own for own in seen if own.reason == symptom.reason and own.clause in record.broken), symptom
    )


def _sign(record: CaseRecord) -> str:
    """How a rank died or what it raised: two signals, or two complaints, are two faults."""
    if record.verdict == "crash":
        return min((rank.exit for rank in record.ranks if rank.outcome == "died"), default="")
    if record.verdict == "error":
        return min((_gist(rank.detail) for rank in record.ranks if rank.outcome == "raised"), default="")
    return ""


def _gist(error: str) -> str:
    """An exception's type and its first plain words, which leaves out shapes, dtypes, paths and times."""
    kind, _, text = error[:400].partition(":")
    words = [word for word in text.split() if re.fullmatch(r"[A-Za-z]+:?", word)]
    return " ".join([kind, *words[:2]])


def is_silent(record: CaseRecord) -> bool:
    """Whether the backend gave a wrong answer without an error."""
    wrong = bool(record.mismatches) or _is_about_data(record.clause or "")
    return record.verdict == "fail" and wrong and not is_torchs(record)


def _is_about_data(clause: str) -> bool:
    return family(clause) in _SILENT_TOPICS or clause == "faults.no_wrong_data"


def _finding(found: Group) -> Finding:
    state, harm, _ = found.symptom.kind
    clause = found.symptom.clause
    if clause == TORCH_CLAUSE and harm != "advisory":
        harm = TORCHS
    elif harm == "fail":
        silent = _is_about_data(clause) or 2 * sum(bool(case.mismatches) for case in found.cases) > len(
            found.cases
        )
        harm = SILENT if silent else "broken rule"
    what = harm
    if harm in ("broken rule", "advisory"):
        what = f"{harm} {one_line(clause)}".rstrip()
    elif harm == SILENT and family(clause) == "gradients":
        what = "silent wrong gradient"
    where, scenario = found.ops, scenario_of(found.smallest)
    if (
        scenario
        and "workload" not in found.smallest.axes
        and "scenario" not in found.pattern.values
        and all(scenario_of(case) == scenario for case in found.cases)
    ):
        where = f"the {one_line(scenario, 40)} scenario" + f" ({where})" * (where != scenario)
    title = f"{what} in {where} {found.pattern.theme}".rstrip()
    return Finding(
        found.symptom, found.clauses, found.cases, found.pattern, state=state, harm=harm, title=title
    )
