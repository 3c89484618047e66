"""An SVG badge. It is green only for a whole run with no failure, known or not."""

from collections import Counter

from reports.analysis.model import Report
from reports.rendering.templating import render
from reports.states import in_words
from reports.text import one_line


def badge(report: Report) -> str:
    assessments = report.assessments
    counts = sum((each.counts for each in assessments), Counter[str]())
    failed, passed = counts["unexpected"] + counts["known"], counts["advisory"] + counts["pass"]
    regressed = sum(each.regressed for each in assessments)
    partial = not assessments or any(notice.partial for notice in report.notices)
    parts = [f"{failed:,} failed ({counts['unexpected']:,} unexpected)"] if failed else []
    parts += [f"{regressed:,} regressed"] if regressed else []
    parts += [f"{passed:,} pass"] if passed else []
    message = ", ".join(parts) or in_words({name: counts[name] for name in ("unsupported", "skipped")})
    if wrong := any(each.conclusion.is_wrong for each in assessments):
        message = f"silent wrong answers, {message}"
    if any(each.has_news for each in assessments):
        colour = "#c62828"
    elif failed or wrong:
        colour = "#b4500a"
    else:
        colour = "#6b7280" if partial or not passed else "#1a7f37"
    subject = one_line(report.columns[0].title, 40) if len(report.columns) == 1 else "collective"
    label, message = f"{subject} conformance", message + " (partial run)" * partial
    return render("badge.svg", label=label, message=message, colour=colour)
