"""An SVG badge. It is green only for a whole run with no failure, known or not."""

from collections import Counter

from reports.analysis.model import Report
from reports.rendering.templating import render
from reports.states import in_words
from reports.text import one_line


def badge(report: Report) -> str:
    counts = sum((assessment.counts for assessment in report.assessments), Counter[str]())
    partial = not report.assessments or any(notice.partial for notice in report.notices)
    tried = ("unexpected", "known", "advisory", "pass")
    shown = tried if any(counts[name] for name in tried) else ("unsupported", "skipped")
    message = in_words({name: counts[name] for name in shown})
    if counts["unexpected"]:
        colour = "#c62828"
    elif partial or not counts["pass"]:
        colour = "#6b7280"
    else:
        colour = "#7e4fb8" if counts["known"] else "#1a7f37"
    subject = one_line(report.columns[0].title, 40) if len(report.columns) == 1 else "collective"
    label, message = f"{subject} conformance", message + " (partial run)" * partial
    return render("badge.svg", label=label, message=message, colour=colour)
