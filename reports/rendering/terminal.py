"""The summary at the end of a run, and a diff, for a terminal."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from reports.analysis.changes import Comparison, Diff
from reports.analysis.findings import Finding
from reports.analysis.frames import matrix
from reports.analysis.history import repeats_summary
from reports.analysis.model import Assessment, assess
from reports.reading.columns import Column
from reports.reading.files import read_all
from reports.records import CaseRecord
from reports.states import STATES, in_words, outcome, state_of
from reports.text import excerpt, one_line, plural, printable

_STYLES = {
    "unexpected": "bold red",
    "known": "magenta",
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
    """For each backend its matrix, its counts and its findings. The length is bounded."""
    report = assess(read_all(sources))
    parts: list[RenderableType] = [_notice(notice.text) for notice in report.notices]
    for assessment in report.assessments:
        parts += _backend(assessment, width)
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


def _backend(assessment: Assessment, width: int) -> Iterator[RenderableType]:
    column = assessment.column
    yield Text()
    yield Text.assemble((column.title, "bold"), f"  {column.library}")
    if not column.cases:
        return
    yield from _matrices(column, width)
    line = Text(f"{plural(len(column.cases), 'case')}: ")
    counts = {
        name: assessment.counts[name] for name in STATES if name != "absent" and assessment.counts[name]
    }
    yield line + Text(", ").join(
        Text(f"{STATES[name].mark} {in_words({name: count})}", _STYLES[name])
        for name, count in counts.items()
    )
    unexpected = [finding for finding in assessment.findings if finding.state == "unexpected"]
    for finding in unexpected[:_MAX_IN_FULL]:
        yield Text()
        yield _headline(finding)
        yield from _evidence(column, finding.smallest, "  ", repeats_summary(column, finding.cases))
    rest = assessment.findings[len(unexpected[:_MAX_IN_FULL]) :]
    if rest:
        yield Text()
    for finding in rest[:_MAX_LINES]:
        repeats = repeats_summary(column, finding.cases)
        line = _headline(finding, brief=True)
        if repeats:
            line.append(f"; {repeats}")
        else:
            line.truncate(max(width, 120), overflow="ellipsis")
        yield line
    if len(rest) > _MAX_LINES:
        yield Text(f"… and {plural(len(rest) - _MAX_LINES, 'more finding')} in the report")


def _matrices(column: Column, width: int) -> Iterator[RenderableType]:
    """Collective by world size, in as many tables as it takes to fit the width."""
    cells = matrix([(one_line(r.op, 30), str(r.world_size), state_of(r)) for r in column.cases.values()])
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


def _cell(counts: Mapping[str, int]) -> Text:
    marks = [Text(f"{STATES[name].mark}{counts[name]}", _STYLES[name]) for name in STATES if name in counts]
    return Text(" ").join(marks or [Text(STATES["absent"].mark, "dim")])


def _headline(finding: Finding, brief: bool = False) -> Text:
    state = STATES[finding.state]
    clauses = one_line(", ".join(finding.clauses))
    if brief:
        what = clauses if finding.state == "advisory" else f"{finding.smallest.verdict} {clauses}".strip()
        about = one_line(finding.symptom.reason or f"{finding.ops}, {finding.traits}")
        lead = (f"{state.mark} {state.word}", _STYLES[finding.state])
        return Text.assemble(lead, f" {what}, {plural(len(finding.cases), 'case')}: {about.rstrip(',')}")
    lead = (f"{state.mark} {finding.title}", _STYLES[finding.state])
    return Text.assemble(lead, f" ({clauses})" if clauses else "", f"\n  {finding.scope}")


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
