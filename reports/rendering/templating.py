"""The Jinja environment of every rendering. Each kind of template escapes all that it is given."""

import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from reports import states, text
from reports.analysis.history import repeats_summary

_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]#~$!@]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|^[-+=]|(?<=^\d)[.)]")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;"})


def render(template: str, **values: Any) -> str:
    return _environment(markdown=template.endswith(".md")).get_template(template).render(values)


@cache
def _environment(markdown: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("reports.rendering"),
        autoescape=not markdown,
        finalize=_as_markdown if markdown else _as_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals.update(STATES=states.STATES, repeats_summary=repeats_summary)
    environment.filters.update(
        excerpt=text.excerpt,
        listing=text.listing,
        one_line=text.one_line,
        plural=text.plural,
        in_marks=states.in_marks,
        in_words=states.in_words,
        outcome=states.outcome,
        thousands="{:,}".format,
        sentence=lambda words: words[:1].upper() + words[1:],
        fenced=_fenced,
    )
    return environment


def _as_printable(value: object) -> object:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _as_markdown(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text.one_line(str(value), 2000)).translate(_ENTITIES)


def _fenced(lines: list[str]) -> Markup:
    """A Markdown code block, with a fence longer than any that its text holds."""
    body = text.printable("\n".join(filter(None, lines)))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", body))])
    return Markup(f"{fence}text\n{body}\n{fence}")
