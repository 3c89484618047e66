"""The summary at the end of a run, and a diff, for a terminal."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from reports.analysis.axes import OWN, scenario_of
from reports.analysis.changes import Comparison, Diff
from reports.analysis.frames import Matrix, matrix
from reports.analysis.history import repeats_summary
from reports.analysis.model import Assessment, Report, assess
from reports.analysis.soaks import SERIES_HEADINGS, Soak, series_cells, series_rows, world_counts, world_title
from reports.analysis.sweeps import Sweep
from reports.reading.columns import Column
from reports.reading.files import read_all
from reports.records import CaseRecord, SoakRecord
from reports.states import STATES, in_words, outcome, state_of
from reports.text import excerpt, one_line, plural, printable

_STYLES = {
    "unexpected": "bold red",
    "known": "red",
    "torch": "magenta",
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
_MAX_SERIES = 400


def summary(sources: Sequence[Path], *, width: int, colour: bool) -> str:
    """For each backend its matrix, its counts and its findings; then the conclusions. The length is bounded.

    A soak has its figures and its own conclusion instead.
    """
    report = assess(read_all(sources))
    parts: list[RenderableType] = [_notice(notice.text) for notice in report.notices if notice.leads]
    shown = _without_repetition(report)
    for title, assessment in shown:
        parts += _backend(title, assessment, report.scenarios, width)
    for soak in report.soaks:
        parts += _soak(soak)
    if notes := [_notice(notice.text) for notice in report.notices if not notice.leads]:
        parts += [Text(), *notes]
    for title, assessment in shown:
        parts += _conclusion(title, assessment)
    for sweep in report.sweeps:
        parts += _sweep(sweep, report)
    for soak in report.soaks:
        parts += _soak_conclusion(soak)
    return _render(parts, width, colour)


def _without_repetition(report: Report) -> list[tuple[str, Assessment]]:
    """Of the columns of a sweep that have the same results, only the first, under a title that counts the rest."""
    sweeps = {column.title: number for number, sweep in enumerate(report.sweeps) for column in sweep.columns}
    alike: dict[object, list[Assessment]] = {}
    for each in report.conformance:
        column = each.column
        key: object = column.title
        if column.title in sweeps and not column.repeats:
            results = tuple((case, outcome(record)) for case, record in column.cases.items())
            key = sweeps[column.title], each.conclusion, results
        alike.setdefault(key, []).append(each)
    return [
        (first.column.title + f", with {plural(len(rest), 'column')} like it," * bool(rest), first)
        for first, *rest in alike.values()
    ]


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


def _conclusion(title: str, assessment: Assessment) -> Iterator[RenderableType]:
    said = assessment.conclusion
    yield Text()
    yield Text(f"Is {title} right?", "bold")
    yield _paragraph(Text(said.wrong, "bold red" if assessment.conclusion.is_wrong else ""), 2)
    lines = said.otherwise, said.safe, said.torchs, said.coverage
    yield from (_paragraph(Text(line), 2) for line in lines if line)
    if assessment.workloads:
        yield Text(f"  {assessment.workloads_line}")
    yield Text("Is anything new?", "bold")
    yield _paragraph(Text(said.news, "bold red" if assessment.has_news else ""), 2)


def _sweep(sweep: Sweep, report: Report) -> Iterator[RenderableType]:
    counts = {each.column.title: each.counts for each in report.conformance}
    cells = {title: _cell(+counts[title]) for title in sweep.labels}
    widest = max(map(len, cells.values()))
    yield Text()
    yield Text(sweep.conclusion, "bold red" if sweep.differences else "bold")
    for title, cell in cells.items():
        yield Text.assemble("  ", cell, " " * (widest - len(cell) + 2), sweep.labels[title])
    for each in sweep.differences[:_MAX_IN_FULL]:
        yield Text(f"{STATES[each.state].mark} {each.what} only with {each.where}", _STYLES[each.state])
        yield Text(f"  such as {one_line(each.cases[0].case)}: {outcome(each.cases[0])}")
    if rest := sweep.differences[_MAX_IN_FULL:]:
        yield Text(f"… and {plural(len(rest), 'more set')} of columns in the report")


def _soak(soak: Soak) -> Iterator[RenderableType]:
    for world in soak.worlds[:_MAX_ROWS]:
        yield Text()
        yield Text.assemble((f"{soak.title}: {world_title(world)}", "bold"), f"  {_build(soak.column)}")
        yield from _series(world)
        yield Text(world_counts(world))
    for record in soak.failures[:_MAX_IDS]:
        yield Text()
        yield from _evidence(soak.column, record, "", repeats_summary(soak.column, [record]), lines=2)
    if rest := soak.failures[_MAX_IDS:]:
        yield Text(f"… and {plural(len(rest), 'more round')} that failed, in the report")


def _series(world: SoakRecord) -> Iterator[Text]:
    """A table whose rows are never folded or cut, since a cut figure would be a wrong one."""
    series = series_rows(world)
    if not series:
        return
    rows = [(["collective", *SERIES_HEADINGS], "bold")]
    rows += [
        ([name, *series_cells(each)], "red" if each.wrong else "") for name, each in series[:_MAX_SERIES]
    ]
    widths = [max(map(len, texts)) for texts in zip(*(row for row, _ in rows), strict=True)]
    for (name, *figures), style in rows:
        yield Text("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]), style)
    if rest := series[_MAX_SERIES:]:
        yield Text(f"… and {plural(len(rest), 'more row')} in the report")
    yield Text("algbw and busbw are algorithm and bus bandwidth, at the median latency.", "dim")


def _soak_conclusion(soak: Soak) -> Iterator[RenderableType]:
    yield Text()
    yield Text(f"Soak of {soak.title}", "bold")
    yield Text(soak.conclusion, _STYLES["advisory" if soak.state == "skipped" else soak.state])
    for world in soak.worlds:
        said = (
            ("suspect", world.suspects, "bold red"),
            ("too slow", world.too_slow, "bold red"),
            ("remark", world.remarks, ""),
        )
        if len(soak.worlds) > 1 and any(lines for _, lines, _ in said):
            yield Text(f"With {world_title(world)}:")
        for lead, lines, style in said:
            yield from (Text(f"{lead}: {one_line(line, 1000)}", style) for line in lines[:_MAX_SERIES])
            if rest := lines[_MAX_SERIES:]:
                yield Text(f"… and {len(rest):,} more")


def _build(column: Column) -> str:
    return ", ".join(filter(None, (column.library, column.details)))


def _backend(
    title: str, assessment: Assessment, scenarios: Mapping[str, str], width: int
) -> Iterator[RenderableType]:
    column = assessment.column
    yield Text()
    yield Text.assemble((title.removesuffix(","), "bold"), f"  {_build(column)}")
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
        yield _paragraph(Text(f"{STATES[finding.look].mark} {finding.title}", _STYLES[finding.look]), 0)
        yield _paragraph(Text(finding.scope), 2)
        yield from _evidence(column, finding.smallest, "  ", repeats_summary(column, finding.cases))
    rest = assessment.findings[len(unexpected) :]
    if rest:
        yield Text()
    for finding in rest[:_MAX_LINES]:
        title = (f"{STATES[finding.look].mark} {finding.title}", _STYLES[finding.look])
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
    """A row for each scenario that has a failure or is the user's own, and one for all the others."""
    if not cells:
        return
    failing = {"unexpected", "known", "torch"}
    named = [name for name in cells if name.startswith(OWN) or failing & set(cells[name][""])][:_MAX_ROWS]
    table = Table("scenario", "", "", box=None, pad_edge=False)
    for name in named:
        table.add_row(
            Text(one_line(name, 30)), _cell(cells[name][""]), Text(one_line(lines.get(name, ""), 400))
        )
    if others := [Counter(cells[name][""]) for name in cells if name not in named]:
        table.add_row(
            plural(len(others), "other") if named else f"all {len(others)}",
            _cell(sum(others, Counter())),
            "",
        )
    yield Text()
    yield table


def _cell(counts: Mapping[str, int]) -> Text:
    marks = [Text(f"{STATES[name].mark}{counts[name]}", _STYLES[name]) for name in STATES if name in counts]
    return Text(" ").join(marks)


def _evidence(
    column: Column, record: CaseRecord, indent: str, repeats: str = "", lines: int = 8
) -> Iterator[Text]:
    yield Text(f"{indent}{one_line(record.case)} on {one_line(record.backend)}: {outcome(record)}")
    message = excerpt(record.message, lines)
    # A soak's message ends with the host and the flipped bits, which the excerpt may have cut off.
    flipped = _flipped(record) if column.build.soak and "flipped bits" not in message else ""
    said = [*message.split("\n"), flipped, repeats]
    said.append("replay: " + printable(column.replay(record)[:4000]).replace("\n", r"\n"))
    for line in filter(None, said):
        yield Text(f"{indent}  {line}")


def _flipped(record: CaseRecord) -> str:
    if not (first := next((each for each in record.mismatches if each.flipped), None)):
        return ""
    host = next((rank.host for rank in record.ranks if rank.rank == first.rank), "")
    where = f"rank {first.rank}" + f" (host {host})" * bool(host)
    return one_line(f"flipped bits on {where} in {first.where}: {first.flipped}")


def _comparison(comparison: Comparison) -> Iterator[Text]:
    yield Text()
    yield Text.assemble((comparison.title, "bold"), f"\n{comparison.tally}")
    for heading, fails, lines in comparison.latencies.sections if comparison.latencies else ():
        yield Text(f"\n{heading} ({len(lines):,})", "bold red" if fails else "bold")
        yield from (Text(f"  {line}") for line in lines[:_MAX_LINES])
        if rest := lines[_MAX_LINES:]:
            yield Text(f"  … and {len(rest):,} more; --html lists all")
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
