"""The HTML report and the HTML diff: each one file that needs no network."""

from markupsafe import escape

from reports.changes import Diff
from reports.markdown import diff_markdown, report_markdown
from reports.model import Report


def report_page(report: Report) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(report_markdown(report))}</pre>"


def diff_page(diff: Diff) -> str:
    return f"<!doctype html><meta charset=utf-8><pre>{escape(diff_markdown(diff))}</pre>"
