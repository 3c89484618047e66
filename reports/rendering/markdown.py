"""Markdown for a CI job summary."""

from reports.analysis import soaks
from reports.analysis.changes import Diff
from reports.analysis.model import Report
from reports.rendering.templating import render

# GitHub drops a job summary of more than 1 MiB, and a report and a diff often share one.
MAX_BYTES = 500_000


def report_markdown(report: Report) -> str:
    return _fitted("summary.md", report=report, figures=soaks)


def diff_markdown(diff: Diff) -> str:
    return _fitted("diff.md", diff=diff)


def _fitted(template: str, **values: object) -> str:
    """Render with fewer and fewer items in each list until the text fits."""
    for limit in (30, 8, 2, 0):
        text = render(template, limit=limit, **values)
        if len(text.encode()) <= MAX_BYTES:
            break
    return text
