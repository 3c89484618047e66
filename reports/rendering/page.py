"""The HTML report and the HTML diff: each one file that needs no network."""

import base64
import hashlib
from importlib.resources import files
from urllib.parse import urlencode

from markupsafe import Markup

from reports.analysis import soaks, timings
from reports.analysis.changes import Diff
from reports.analysis.model import Report
from reports.analysis.specification import specification
from reports.analysis.vocabulary import phrase, word
from reports.reading.columns import details_of
from reports.rendering import plots
from reports.rendering.payload import MAX_LISTED, payload
from reports.rendering.templating import render

_SCRIPTS = (
    "dom.js",
    "results.js",
    "filters.js",
    "matrix.js",
    "support.js",
    "cases.js",
    "timeline.js",
    "evidence.js",
    "place.js",
    "navigation.js",
)
#: How many worlds of soaks get their plots and tables.
_MAX_WORLDS = 40


def report_page(report: Report) -> str:
    script = "\n".join(map(_asset, _SCRIPTS))
    topics = specification(report.runs, report.columns)
    detection, recovery = (
        timings.plot(report.columns, each) for each in (timings.detection, timings.recovery)
    )
    return render(
        "report.html",
        report=report,
        payload=payload(report, [row for plot in (detection, recovery) if plot for row in plot.rows]),
        specification=topics,
        rules={each.clause.id: each.clause.rule for clauses in topics.values() for each in clauses},
        detection=detection,
        recovery=recovery,
        worlds=[(soak, world) for soak in report.soaks for world in soak.worlds],
        max_worlds=_MAX_WORLDS,
        figures=soaks,
        plots=plots,
        details_of=details_of,
        phrase=phrase,
        word=word,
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
