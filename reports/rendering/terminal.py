"""The summary at the end of a run, and a diff, for a terminal."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from reports.analysis.axes import scenario_of
from reports.analysis.changes import Comparison, Diff
from reports.analysis.frames import Matrix, matrix
from reports.analysis.history import repeats_summary
from reports.analysis.model import Assessment, assess
from reports.reading.columns import Column
from reports.reading.files import read_all
from reports.records import CaseRecord
from reports.states import STATES, in_words, outcome, state_of
from reports.text import excerpt, one_line, plural, printable

_STYLES = {
    "unexpected": "bold red",
    "known": "red",
    "advisory": "yellow",
    "pass": "green",
    "unsupported": "blue",
    "skipped": "dim",
    "absent": "dim",
}
_MAX_IN_FULL = 12
_MAX_LINES = 20
_MAX_ROWS = 40
_MAX_IDS = 5


def summary(sources: Sequence[Path], *, width: int, colour: bool) -> str:
    """For each backend its matrix, its counts and its findings; then the conclusions. The length is bounded."""
    report = assess(read_all(sources))
    parts: list[RenderableType] = []
    for assessment in report.assessments:
        parts += _backend(assessment, report.scenarios, width)
    parts += [Text(), *(_notice(notice.text) for notice in report.notices)]
    for assessment in report.assessments:
        parts += _conclusion(assessment)
    return _render(parts, width, colour)


def diff_summary(diff: Diff, *, width: int, colour: bool) -> str:
    parts: list[RenderableType] = [_notice(warning) for warning in diff.warnings]
    for comparison in diff.comparisons:
        parts += _comparison(comparison)
    parts += [Text(), Text(diff.conclusion, "bold red" if diff.fails else "bold")]
    return _render(parts, width, colour)


def _render(parts: list[RenderableType], width: int, colour: bool) -> str:
    out = io.StringIO()
    console = Console(
        file=out,
        width=max(width, 20),
        height=25,
        force_terminal=colour,
        color_system="standard" if colour else None,
    )
    for part in parts:
        # Text is left for the terminal to wrap, so that a replay command can be copied in one piece.
        console.print(part, soft_wrap=isinstance(part, Text))
    return "\n".join(line.rstrip() for line in out.getvalue().split("\n")).strip("\n")


def _notice(text: str) -> Text:
    return Text(f"note: {text}", "yellow")


def _paragraph(text: Text, indent: int) -> RenderableType:
    """Wrapped between words, and never cut."""
    return Padding(text, (0, 0, 0, indent), expand=False)


def _conclusion(assessment: Assessment) -> Iterator[RenderableType]:
    said = assessment.conclusion
    yield Text()
    yield Text(f"Is {assessment.column.title} right?", "bold")
    yield _paragraph(Text(said.wrong, "bold red" if assessment.conclusion.is_wrong else ""), 2)
    yield from (_paragraph(Text(line), 2) for line in (said.otherwise, said.safe, said.coverage) if line)
    yield Text("Is anything new?", "bold")
    yield _paragraph(Text(said.news, "bold red" if assessment.has_news else ""), 2)


def _backend(assessment: Assessment, scenarios: Mapping[str, str], width: int) -> Iterator[RenderableType]:
    column = assessment.column
    yield Text()
    yield Text.assemble((column.title, "bold"), f"  {column.library}")
    if not column.cases:
        return
    calls, programs = [], []
    for record in column.cases.values():
        if scenario := scenario_of(record):
            programs.append((scenario, "", state_of(record)))
        else:
            calls.append((one_line(record.op, 30), str(record.world_size), state_of(record)))
    yield from _matrices(matrix(calls), width)
    yield from _scenarios(matrix(programs), scenarios)
    yield Text(f"\n{plural(len(column.cases), 'case')}, and what the marks mean:")
    for name, state in STATES.items():
        if name != "absent" and assessment.counts[name]:
            count = f"{state.mark} {in_words({name: assessment.counts[name]})}"
            yield _paragraph(Text.assemble((count, _STYLES[name]), f": {state.meaning}"), 2)
    yield from _findings(assessment)


def _findings(assessment: Assessment) -> Iterator[RenderableType]:
    column = assessment.column
    unexpected = [finding for finding in assessment.findings if finding.state == "unexpected"][:_MAX_IN_FULL]
    for finding in unexpected:
        yield Text()
        yield _paragraph(Text(f"{STATES[finding.state].mark} {finding.title}", _STYLES[finding.state]), 0)
        yield _paragraph(Text(finding.scope), 2)
        yield from _evidence(column, finding.smallest, "  ", repeats_summary(column, finding.cases))
    rest = assessment.findings[len(unexpected) :]
    if rest:
        yield Text()
    for finding in rest[:_MAX_LINES]:
        title = (f"{STATES[finding.state].mark} {finding.title}", _STYLES[finding.state])
        yield _paragraph(Text.assemble(title, f", {plural(len(finding.cases), 'case')}"), 0)
        details = one_line(finding.symptom.reason, 2000), repeats_summary(column, finding.cases)
        yield from (_paragraph(Text(line), 2) for line in details if line)
    if len(rest) > _MAX_LINES:
        yield Text(f"… and {plural(len(rest) - _MAX_LINES, 'more finding')} in the report")


def _matrices(cells: Matrix, width: int) -> Iterator[RenderableType]:
    """Collective by world size, in as many tables as it takes to fit the width."""
    ops = list(cells)[:_MAX_ROWS]
    sizes = sorted({size for op in ops for size in cells[op]}, key=int)[:_MAX_ROWS]
    texts = {size: [_cell(cells[op].get(size, {})) for op in ops] for size in sizes}
    bands: list[list[str]] = []
    room = 0
    for size in sizes:
        needed = 2 + max(len(size) + 6, *map(len, texts[size]))
        if needed > room or not bands:
            bands.append([])
            room = width - max(map(len, ops)) - 2
        bands[-1].append(size)
        room -= needed
    for band in bands:
        table = Table("", *(plural(int(size), "rank") for size in band), box=None, pad_edge=False)
        for index, op in enumerate(ops):
            table.add_row(Text(op), *(texts[size][index] for size in band))
        yield table
    if len(cells) > len(ops):
        yield Text(f"… and {plural(len(cells) - len(ops), 'more row')} in the report")


def _scenarios(cells: Matrix, lines: Mapping[str, str]) -> Iterator[RenderableType]:
    """A row for each scenario that has a failure, and one for all the others."""
    if not cells:
        return
    failing = [name for name in cells if {"unexpected", "known"} & set(cells[name][""])][:_MAX_ROWS]
    table = Table("scenario", "", "", box=None, pad_edge=False)
    for name in failing:
        table.add_row(
            Text(one_line(name, 30)), _cell(cells[name][""]), Text(one_line(lines.get(name, ""), 400))
        )
    if others := [Counter(cells[name][""]) for name in cells if name not in failing]:
        table.add_row(
            plural(len(others), "other") if failing else f"all {len(others)}",
            _cell(sum(others, Counter())),
            "",
        )
    yield Text()
    yield table


def _cell(counts: Mapping[str, int]) -> Text:
    marks = [Text(f"{STATES[name].mark}{counts[name]}", _STYLES[name]) for name in STATES if name in counts]
    return Text(" ").join(marks)


def _evidence(column: Column, record: CaseRecord, indent: str, repeats: str = "") -> Iterator[Text]:
    yield Text(f"{indent}{one_line(record.case)} on {one_line(record.backend)}: {outcome(record)}")
    lines = [*excerpt(record.message).split("\n"), repeats]
    lines.append("replay: " + printable(column.replay(record)[:4000]).replace("\n", r"\n"))
    for line in filter(None, lines):
        yield Text(f"{indent}  {line}")


def _comparison(comparison: Comparison) -> Iterator[Text]:
    yield Text()
    yield Text.assemble((comparison.title, "bold"), f"\n{comparison.tally}")
    for section in comparison.sections:
        style = "bold red" if section.fails else "bold"
        yield Text(f"\n{section.kind.heading} ({section.size:,})", style)
        for group in section.groups[:_MAX_IN_FULL]:
            yield Text(f"  {group.title}\n    {group.scope}")
            shown = 0
            if section.kind.has_evidence and comparison.new:
                yield from _evidence(comparison.new, group.smallest, "    ")
                shown = 1
            for record in group.cases[shown:_MAX_IDS]:
                yield Text(f"    {one_line(record.case)}")
            if len(group.cases) > _MAX_IDS:
                yield Text(f"    … and {len(group.cases) - _MAX_IDS:,} more")
        if len(section.groups) > _MAX_IN_FULL:
            yield Text(
                f"  … and {plural(len(section.groups) - _MAX_IN_FULL, 'more group')}; --html lists all"
            )
