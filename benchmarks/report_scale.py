"""How long `collconf report` takes on large results, and how soon its page can be used.

    python benchmarks/report_scale.py 100000 1000000

The results are made up, by the generator that the tests use. The browser figures need Playwright and
Chromium, and are left out without them.
"""

import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from reports.records import CaseRecord, EndRecord

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "reports"))
synthetic = importlib.import_module("synthetic_results")

#: For each shape: how many backends share the cases, and whether every case fails.
SHAPES = {"ten-backends": (10, False), "one-backend": (1, False), "all-failing": (1, True)}


def records(results: int, backends: int, all_fail: bool) -> Iterator[CaseRecord]:
    suite = list(synthetic.passing_suite(world_sizes=(2, 3, 4)))
    for backend in range(backends):
        variants = ((variant, record) for variant in itertools.count() for record in suite)
        for variant, record in itertools.islice(variants, results // backends):
            name, axes = (
                record.case.replace("/cpu", f"-v{variant}/cpu"),
                record.axes | {"values": f"v{variant}"},
            )
            own = replace(record, backend=f"backend{backend}", case=name, axes=axes)
            yield synthetic.failed(own) if all_fail else synthetic.with_faults(own)


def write(path: Path, results: int, shape: str) -> None:
    encoder = msgspec.json.Encoder()
    with path.open("wb") as file:
        for record in itertools.chain(
            [synthetic.header([])], records(results, *SHAPES[shape]), [EndRecord()]
        ):
            file.write(encoder.encode(record) + b"\n")


def render(source: Path, directory: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of the command, start-up included."""
    program = "from reports.commands import report; report()"
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-c", program, source, "-o", directory], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise click.ClickException("the report failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def browse(page_file: Path) -> str:
    """Seconds until the matrix is drawn, and from a click on a cell to its cases."""
    chromium = shutil.which("chromium")
    if not chromium or not importlib.util.find_spec("playwright"):
        return "- | -"
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        start = time.perf_counter()
        page.goto(f"{page_file.as_uri()}#view=matrix")
        page.wait_for_function("() => document.querySelector('#matrix .cell')")
        drawn = time.perf_counter()
        page.click("#matrix .cell a")
        page.wait_for_function("() => document.querySelector('#cases tbody tr')")
        return f"{drawn - start:.2f} s | {time.perf_counter() - drawn:.2f} s"


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=int)
@click.option("--shape", "shapes", multiple=True, type=click.Choice(list(SHAPES)), default=list(SHAPES))
def main(sizes: tuple[int, ...], shapes: tuple[str, ...]) -> None:
    click.echo("| Results | Shape | File | Wall | CPU | Memory | Page | Usable | Click |")
    click.echo("|---" * 9 + "|")
    for results, shape in itertools.product(sizes or (100_000,), shapes):
        with tempfile.TemporaryDirectory() as scratch:
            source, page = Path(scratch, "results.jsonl"), Path(scratch, "index.html")
            write(source, results, shape)
            wall, cpu, memory = render(source, Path(scratch))
            source_mb, page_mb = (path.stat().st_size / 1e6 for path in (source, page))
            click.echo(
                f"| {results:,} | {shape} | {source_mb:.0f} MB | {wall:.1f} s | {cpu:.1f} s "
                f"| {memory:.0f} MB | {page_mb:.1f} MB | {browse(page)} |"
            )


if __name__ == "__main__":
    main()
