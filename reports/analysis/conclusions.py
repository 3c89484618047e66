"""What a reader should conclude about one backend, in the sentences that every rendering shows."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from reports.analysis.axes import axes_of, call_of, ordered
from reports.analysis.findings import Finding, is_silent
from reports.analysis.grouping import family
from reports.analysis.timings import fault_of
from reports.reading.columns import Column
from reports.records import CaseRecord
from reports.states import is_torchs
from reports.text import listing, one_line, plural

_MAX_THEMES = 5
_LOUD = {"crash": "crashes", "hang": "hangs", "error": "raises errors that it should not"}


@dataclass(frozen=True)
class Conclusion:
    #: Is it right? The first three say nothing of which failures are known.
    wrong: str
    otherwise: str
    safe: str
    #: The faults of torch's own layer, which the others leave out.
    torchs: str
    #: What the counts do not cover; empty if they cover all that the report has.
    coverage: str
    #: Is anything new?
    news: str
    #: Whether `wrong` reports wrong answers.
    is_wrong: bool


@dataclass(frozen=True)
class Since:
    """How a backend's latest run compares with what came before."""

    #: `the run of 2026-03-01 02:00:00 UTC`.
    what: str
    regressed: int
    compared: int
    uncompared: int


def conclude(
    column: Column,
    counts: Counter[str],
    findings: Sequence[Finding],
    *,
    partial: bool,
    since: Since | None,
    lapses: list[CaseRecord],
    ordinary: set[str],
) -> Conclusion:
    """`lapses` are earlier failures of cases that pass now, with no fix to account for it.

    `ordinary` has the ids of the ordinary calls.
    """
    faults = [finding for finding in findings if finding.state != "advisory"]
    own = [fault for fault in faults if not fault.is_torchs]
    torchs = [record for record in column.cases.values() if is_torchs(record)]
    themes: dict[str, list[CaseRecord]] = defaultdict(list)
    for fault in own:
        if fault.is_silent:
            themes["in gradients" if fault.of_gradients else fault.pattern.theme] += fault.cases
    if wrong_before := list(filter(is_silent, lapses)):
        themes["now and then, as earlier runs showed"] = wrong_before
    return Conclusion(
        _wrong(themes, counts, partial),
        _otherwise(column, own, [record for record in lapses if not is_silent(record)]),
        _safe(column, ordinary, own, lapses),
        _torchs(torchs),
        _coverage(column, counts, partial),
        _news(column, counts, faults, since),
        bool(themes),
    )


def _wrong(themes: dict[str, list[CaseRecord]], counts: Counter[str], partial: bool) -> str:
    if not themes:
        answered = counts["unexpected"] + counts["known"] + counts["advisory"] + counts["pass"]
        if not answered:
            return "No call gave an answer, so nothing is known about whether it is right."
        where = " in this partial run" * partial
        return f"No wrong answer was seen in the {plural(answered, 'case')} that it accepted{where}."
    ways = [
        f"{theme or 'in ' + plural(len(cases), 'case') + ' with no clear pattern'} ({_ops(cases)})"
        for theme, cases in sorted(themes.items(), key=lambda item: -len(item[1]))
    ]
    if len(ways) > _MAX_THEMES:
        ways[_MAX_THEMES - 1 :] = [f"and in {len(ways) - _MAX_THEMES + 1} more ways"]
    return f"Gives wrong answers without an error: {'; '.join(ways)}."


def _otherwise(column: Column, faults: list[Finding], lapses: list[CaseRecord]) -> str:
    parts = []
    for harm, verb in _LOUD.items():
        if cases := [case for fault in faults if fault.harm == harm for case in fault.cases]:
            when = " with an injected fault" * all(fault_of(case) is not None for case in cases)
            parts.append(f"{verb} in {plural(len(cases), 'case')}{when} ({_ops(cases)})")
    others = [fault for fault in faults if not fault.is_silent and fault.harm not in _LOUD]
    if others:
        cases = [case for fault in others for case in fault.cases]
        rules = {clause.id: clause.rule for clause in column.nights[-1].runs[0].header.clauses}
        first, *rest = dict.fromkeys(fault.symptom.clause for fault in others)
        words = one_line(rules.get(first, first)).rstrip(".")
        rule = (f'the rule "{words}"' if words else "a rule") + f" and {plural(len(rest), 'other')}" * bool(
            rest
        )
        parts.append(f"breaks {rule} in {plural(len(cases), 'case')} ({_ops(cases)})")
    if lapses:
        parts.append(
            f"failed {plural(len(lapses), 'case')} in earlier runs that it passes now ({_ops(lapses)})"
        )
    return f"It {'; '.join(parts)}." if parts else ""


def _torchs(cases: list[CaseRecord]) -> str:
    if not cases:
        return ""
    where = f"{plural(len(cases), 'case')} ({_ops(cases)})"
    return f"Not its fault: torch's own layer goes wrong in {where}, as it does on a correct backend."


def _safe(column: Column, ids: set[str], faults: list[Finding], lapses: list[CaseRecord]) -> str:
    """The ordinary calls that passed, without each collective or dtype that is in doubt."""
    ordinary = [record for case, record in column.cases.items() if case in ids]
    if all(record.verdict == "skipped" for record in ordinary):
        return "No ordinary call (blocking, on contiguous tensors) was tried."
    ops = {record.op for record in lapses if record.case in ids}
    dtypes: set[str] = set()
    for fault in faults:
        hit = [case for case in fault.cases if case.case in ids]
        unbounded = (
            fault.state == "unexpected"
            and family(fault.symptom.clause) == "values"
            and not fault.pattern.values
        )
        if hit and "dtype" in fault.pattern.values:
            dtypes.update(axes_of(case).get("dtype", "") for case in hit)
        else:
            ops.update(map(call_of, fault.cases if unbounded else hit))
    passed = [
        record
        for record in ordinary
        if record.verdict == "pass" and record.op not in ops and axes_of(record).get("dtype") not in dtypes
    ]
    if not passed:
        return "No ordinary call was shown to be safe."
    but = listing([one_line(name, 40) for name in (*ordered("op", ops), *ordered("dtype", dtypes))], limit=10)
    text = f"Apart from {but}, ordinary" if but else "Ordinary"
    text += " calls (blocking, on contiguous tensors) were right"
    text += f" in {f'all {len(passed):,} cases' if passed[1:] else 'the 1 case'} that it accepted."
    if advised := sum(bool(record.advisories) for record in passed):
        text += f" {advised:,} of those drew an advisory."
    refused = {r.op for r in ordinary if r.verdict == "unsupported"}
    if refused := refused - {r.op for r in ordinary if r.verdict not in ("unsupported", "skipped")}:
        text += f" It does not offer {one_line(listing(ordered('op', refused)))}."
    return text


def _coverage(column: Column, counts: Counter[str], partial: bool) -> str:
    total = counts.total()
    ran = total - counts["absent"] - counts["skipped"]
    parts = []
    if ran < total:
        profile = f" ({column.profile})" if column.profile else ""
        parts.append(f"ran only {ran:,} of this report's {plural(total, 'case')}{profile}")
    elif partial:
        parts.append("ran only part of its profile")
    if 5 * counts["unsupported"] > ran:
        parts.append(f"refused {counts['unsupported'] / ran:.0%} of the cases that it ran")
    return f"It {' and '.join(parts)}; a fault cannot show in the rest." if parts else ""


def _news(column: Column, counts: Counter[str], faults: list[Finding], since: Since | None) -> str:
    parts = []
    if counts["unexpected"]:
        new = plural(sum(fault.look == "unexpected" for fault in faults), "fault")
        parts.append(
            f"{plural(counts['unexpected'], 'case')} failed unexpectedly, from {new} not listed as known."
        )
    elif counts["known"]:
        parts.append(
            f"No unexpected failure: its {plural(counts['known'], 'failing case')} had been listed as known."
        )
    else:
        parts.append(f"No failure{' of its own' * bool(counts['torch'])} in the cases that ran.")
    if torchs := sum(len(fault.cases) for fault in faults if fault.is_torchs and fault.state == "unexpected"):
        parts.append(
            f"A fault of torch's own, not listed as known, fails the run in {plural(torchs, 'case')}."
        )
    if since and not since.compared:
        parts.append(f"No case could be compared with {since.what}.")
    elif since:
        regressed = plural(since.regressed, "case") if since.regressed else "No case"
        uncompared = f"; {plural(since.uncompared, 'case')} could not be compared" * bool(since.uncompared)
        parts.insert(0 if since.regressed else 1, f"{regressed} regressed since {since.what}{uncompared}.")
    ends = [run.end for run in column.nights[-1].runs if run.end and len(run.header.backends) <= 1]
    if stale := sum(len(end.stale) for end in ends):
        parts.append(f"{plural(stale, 'known failure')} no longer failed.")
    return " ".join(parts)


def _ops(cases: list[CaseRecord]) -> str:
    return one_line(listing(ordered("op", map(call_of, cases)), limit=7), 120)
