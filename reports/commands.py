"""`collconf report` and `collconf diff`. Heavy imports wait until one runs, to keep `--help` quick."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from reports.reading.files import ResultsError, has_results, read_all
from reports.text import printable

_PATH = click.Path(path_type=Path, readable=False)


class BadInput(click.ClickException):
    exit_code = 4


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except ResultsError as error:
        raise BadInput(str(error)) from None
    except OSError as error:
        raise BadInput(printable(f"cannot write {error.filename}: {error.strerror}")) from None


def _percent(text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%?", text.strip())):
        raise BadInput(f"--max-slowdown: {text!r} is not a percentage; write it like 25 or 25%")
    return float(found[1])


@click.command()
@click.argument("results", nargs=-1, required=True, type=_PATH)
@click.option(
    "-o",
    "--output",
    "directory",
    type=_PATH,
    default="conformance-report",
    show_default=True,
    metavar="DIR",
    help="Where to write index.html, summary.md, results.csv and badge.svg.",
)
def report(results: tuple[Path, ...], directory: Path) -> None:
    """Merge results files or report directories into one report.

    Each backend, version and label becomes a column. Shards are joined, and several runs of one backend
    give a trend and a list of flaky cases.

    \b
    Example: collconf report gloo-report/ nccl-report/ -o merged/
    """
    from reports.rendering.publish import publish

    with _plain_errors():
        page = publish(results, directory, warn=lambda warning: click.echo(f"Warning: {warning}", err=True))
    click.echo(printable(str(page)))


@click.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option("--markdown", type=_PATH, metavar="FILE", help="Also write the changes as Markdown.")
@click.option("--html", type=_PATH, metavar="FILE", help="Also write the changes as a web page.")
@click.option(
    "--missing-ok", is_flag=True, help="If OLD does not exist, as on a first night, say so and exit 0."
)
@click.option("--allow-known", is_flag=True, help="A case that has become a known failure is no regression.")
@click.option(
    "--strict",
    is_flag=True,
    help="Also exit 1 if a case disappeared, a new case fails, or torch has a new fault.",
)
@click.option(
    "--max-slowdown",
    metavar="PERCENT",
    help="Between two soaks, a median latency may grow by this much, or within the noise.  [default: 25]",
)
def diff(
    old: Path,
    new: Path,
    markdown: Path | None,
    html: Path | None,
    missing_ok: bool,
    allow_known: bool,
    strict: bool,
    max_slowdown: str | None,
) -> None:
    """List what changed between two results files or report directories.

    \b
    Example: collconf diff last-night/ tonight/ --markdown changes.md

    Exits with 1 if a case that did not fail now fails, if a call that worked is now refused, if a soak has
    become slower or names a new suspect, or if the new results are empty or were cut short.
    """
    from reports.analysis.changes import compare
    from reports.analysis.latencies import MAX_SLOWDOWN
    from reports.rendering.publish import publish_diff

    percent = MAX_SLOWDOWN if max_slowdown is None else _percent(max_slowdown)
    with _plain_errors():
        new_runs = read_all([new])
        old_runs = [] if missing_ok and not has_results(old) else read_all([old])
        changes = compare(old_runs, new_runs, allow_known=allow_known, strict=strict, max_slowdown=percent)
        if not old_runs:
            changes.warnings.insert(0, printable(f"There are no earlier results at {old}."))
        publish_diff(changes, markdown, html, keep=[old, new])
    if changes.fails:
        raise SystemExit(1)
