"""An SVG badge. It is green only for a whole run with no failure of a backend, known or not."""

from collections import Counter

from reports.analysis.model import Assessment, Report
from reports.analysis.soaks import Soak
from reports.rendering.templating import render
from reports.states import in_words
from reports.text import one_line, plural

#: By state, gravest first.
_COLOURS = {
    "unexpected": "#c62828",
    "known": "#b4500a",
    "advisory": "#b4500a",
    "skipped": "#6b7280",
    "pass": "#1a7f37",
}


def badge(report: Report) -> str:
    only_soaks = bool(report.soaks) and not report.conformance
    parts = [] if only_soaks else [_conformance(report.conformance)]
    parts += [_soaks(report.soaks, "" if only_soaks else "soak: ")] if report.soaks else []
    partial = not report.assessments or any(notice.partial for notice in report.notices)
    partial = partial or any(soak.gap for soak in report.soaks)
    states = {state for state, _ in parts} | ({"skipped"} if partial else set())
    colour = next(colour for state, colour in _COLOURS.items() if state in states)
    subject = one_line(report.columns[0].title, 40) if len(report.columns) == 1 else "collective"
    label = f"{subject} {'soak' if only_soaks else 'conformance'}"
    message = "; ".join(words for _, words in parts) + " (partial run)" * partial
    return render("badge.svg", label=label, message=message, colour=colour)


def _conformance(assessments: list[Assessment]) -> tuple[str, str]:
    """A state and its words."""
    counts = sum((each.counts for each in assessments), Counter[str]())
    failed = counts["unexpected"] + counts["known"]
    parts = [f"{failed:,} failed ({counts['unexpected']:,} unexpected)"] if failed else []
    parts += [f"{counts['torch']:,} failed in torch itself"] if counts["torch"] else []
    passed, regressed = counts["advisory"] + counts["pass"], sum(each.regressed for each in assessments)
    parts += [f"{regressed:,} regressed"] if regressed else []
    parts += [f"{passed:,} pass"] if passed else []
    message = ", ".join(parts) or in_words({name: counts[name] for name in ("unsupported", "skipped")})
    if wrong := any(each.conclusion.is_wrong for each in assessments):
        message = f"silent wrong answers, {message}"
    if any(each.has_news for each in assessments):
        return "unexpected", message
    return "known" if counts["known"] or wrong else "pass" if passed else "skipped", message


def _soaks(soaks: list[Soak], prefix: str) -> tuple[str, str]:
    """The state of the gravest, and its words."""
    worst = min(soaks, key=lambda soak: list(_COLOURS).index(soak.state))
    parts = worst.troubles or [plural(len(worst.failures), "known failure")] * bool(worst.failures)
    parts += [plural(len(worst.suspects), "suspect")] * bool(worst.suspects)
    calls = sum(soak.calls for soak in soaks)
    return worst.state, prefix + (
        ", ".join(parts) or (f"{plural(calls, 'call')} right" if calls else "no calls")
    )
