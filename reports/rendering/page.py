"""The HTML report and the HTML diff: each one file that needs no network."""

import base64
import hashlib
from importlib.resources import files
from urllib.parse import urlencode

from markupsafe import Markup

from reports.analysis import timings
from reports.analysis.changes import Diff
from reports.analysis.history import trends
from reports.analysis.model import Report
from reports.analysis.specification import specification
from reports.rendering.payload import payload
from reports.rendering.templating import render

#: How many findings, flaky cases or changed cases a list spells out. The case list has them all.
MAX_LISTED = 200

_SCRIPTS = ("dom.js", "results.js", "matrix.js", "cases.js", "evidence.js", "navigation.js")


def report_page(report: Report) -> str:
    script = "\n".join(map(_asset, _SCRIPTS))
    topics = specification(report.runs, report.columns)
    return render(
        "report.html",
        report=report,
        payload=payload(report),
        specification=topics,
        rules={each.clause.id: each.clause.rule for clauses in topics.values() for each in clauses},
        trends=trends(report.columns),
        detection=timings.plot(report.columns, "detection_seconds"),
        recovery=timings.plot(report.columns, "recovery_seconds"),
        duration=timings.duration,
        link=_link,
        limit=MAX_LISTED,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        # The policy lets only this script run, as a second line of defence behind escaping.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def diff_page(diff: Diff) -> str:
    return render("diff.html", diff=diff, style=Markup(_asset("page.css")))


def _asset(name: str) -> str:
    return (files("reports.rendering") / "templates" / name).read_text(encoding="utf-8")


def _link(view: str, **choices: object) -> str:
    return "#" + urlencode({"view": view, **choices})
