"""A soak in the terminal, the Markdown and the badge; and the diff of two."""

import re

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from msgspec.structs import replace
from synthetic_results import case, failed, hostile_additions, series, write, write_soak

from reports.commands import diff
from reports.records import Mismatch
from reports.rendering.publish import publish
from reports.rendering.terminal import summary

LATE = "rank 2 (host b): enters allreduce 20 ms after the others in 98% of 1,400 calls"
NOBODY = "the evidence singles out no rank, host or link"


def outputs(*sources):
    directory = publish(sources, sources[0].parent / "report").parent
    markdown = MarkdownIt("commonmark").enable("table").render((directory / "summary.md").read_text())
    return summary(sources, width=60, colour=False), markdown, (directory / "badge.svg").read_text()


def compare(tmp_path, old, new, *options, **fields):
    paths = write_soak(tmp_path / "old", old), write_soak(tmp_path / "new", new, **fields)
    return CliRunner().invoke(diff, [*map(str, paths), *options], catch_exceptions=False)


def test_every_collective_and_size_has_its_figures_whole(tmp_path):
    timed = [series(op, size, 0.002) for op in ("allreduce", "broadcast") for size in (8, 2**10, 2**27)]
    terminal, markdown, _ = outputs(write_soak(tmp_path / "soak", timed))
    rows = [re.split(" {2,}", line) for line in terminal.splitlines()]
    cells = [re.findall("<td.*?>(.*?)</td>", row) for row in markdown.split("<tr>")]
    for op in ("allreduce", "broadcast"):
        for size, algorithm, bus in (
            ("8 B", "4 kB/s", "6 kB/s"),
            ("1 KiB", "512 kB/s", "768 kB/s"),
            ("128 MiB", "67.1 GB/s", "101 GB/s"),
        ):
            row = [op, size, "640", "0", "2 ms", "3 ms", "6 ms", algorithm, bus]
            assert row in rows and row in cells


def test_suspects_are_shown_as_recorded(tmp_path):
    terminal, markdown, badge = outputs(write_soak(tmp_path / "soak", [series()], suspects=[LATE]))
    assert f"suspect: {LATE}" in terminal.splitlines()
    assert f"<strong>suspect:</strong> {LATE}" in markdown
    assert "1 suspect" in badge and "#1a7f37" not in badge


def test_a_healthy_soak_names_nobody(tmp_path):
    terminal, markdown, badge = outputs(write_soak(tmp_path / "soak", [series()], remarks=[NOBODY]))
    for text in (terminal, markdown):
        assert "No wrong data, hang or crash in 640 checked calls." in text
        assert NOBODY in text and "suspect" not in text and "right?" not in text
    assert "640 calls right" in badge and "#1a7f37" in badge


def test_a_wrong_call_shows_its_host_its_bits_and_its_replay(tmp_path):
    timed = series(wrong=3)
    flip = Mismatch(0, "output[1]", "1.0", "3.0", "0x00100000")
    record = failed(case(timed.case, op="allreduce", topic="soak"), mismatches=[flip])
    terminal, _, badge = outputs(write_soak(tmp_path / "soak", [timed], [record], wrong=3))
    assert "Failed: 3 wrong calls" in terminal and "3 wrong calls" in badge
    assert "flipped bits on rank 0 (host node-a) in output[1]: 0x00100000" in terminal
    assert f"replay: collconf replay {timed.case}" in terminal


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"end": "interrupted"}, "Incomplete: it was interrupted"),
        ({"calls": 0}, "Incomplete: it made no call"),
        ({"too_slow": ["allreduce of 8 bytes: median 2 ms, above 1 ms"]}, "Failed: 1 missed threshold"),
        ({"hangs": 1}, "Failed: 1 hang"),
    ],
)
def test_a_soak_that_failed_or_was_cut_short_is_never_green(tmp_path, fields, words):
    terminal, markdown, badge = outputs(write_soak(tmp_path / "soak", [series()], **fields))
    assert words in terminal and words in markdown and "#1a7f37" not in badge


def test_a_soak_takes_nothing_from_the_coverage_of_a_run_beside_it(tmp_path):
    terminal, _, _ = outputs(write(tmp_path / "run", [case()]), write_soak(tmp_path / "soak", [series()]))
    assert "Is gloo right?" in terminal and "Soak of gloo\n" in terminal and "ran only" not in terminal


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(series(), series(median=0.002), id="above the old p99"),
        pytest.param(
            series(p99=0.02), series(median=0.0014, p99=0.02), id="a long tail, but slower throughout"
        ),
        pytest.param(series(calls=4, means=[1e-3]), series(median=0.1, calls=4, means=[0.1]), id="few calls"),
    ],
)
def test_a_slower_soak_fails_the_diff_and_a_faster_one_does_not(tmp_path, old, new):
    result = compare(tmp_path, [old], [new])
    assert result.exit_code == 1 and "1 latency compared: 1 got slower." in result.output
    assert "allreduce SUM float32, 1 KiB, 4 ranks: median 1 ms → " in result.output
    result = compare(tmp_path, [new], [old])
    assert result.exit_code == 0 and "Faster (1)" in result.output


@pytest.mark.parametrize(
    ("old", "new"),
    [
        # Two healthy soaks of Gloo, seconds apart on a busy machine.
        (
            series(median=304e-6, p99=7.26e-3, calls=320, means=[3e-4, 8e-4, 7e-4, 29e-4, 18e-4]),
            series(median=1.43e-3, p99=9.79e-3, calls=320, means=[24e-4, 39e-4, 8e-4, 6e-4, 30e-4]),
        ),
        (series(p99=0.01, means=[1e-3, 3e-3] * 30), series(median=2e-3, p99=0.01, means=[2e-3, 4e-3] * 30)),
        (series(calls=32, means=[1e-3]), series(median=3e-3, calls=32, means=[3e-3])),
    ],
)
def test_noise_is_shown_and_fails_nothing(tmp_path, old, new):
    result = compare(tmp_path, [old], [new])
    assert result.exit_code == 0 and "1 rose within the noise" in result.output


def test_the_allowed_slowdown_can_be_chosen(tmp_path):
    old, new = [series()], [series(median=0.0012)]
    codes = [
        compare(tmp_path, old, new, *options).exit_code
        for options in ([], ["--max-slowdown=10%"], ["--max-slowdown=much"], ["--max-slowdown=-5"])
    ]
    assert codes == [0, 1, 4, 4]


def test_only_a_new_suspect_fails_the_diff(tmp_path):
    result = compare(tmp_path, [series()], [series()], suspects=[LATE])
    assert result.exit_code == 1 and f"suspect: {LATE}" in result.output
    again = write_soak(tmp_path / "again", [series()], suspects=[LATE.replace("98%", "91%")])
    assert CliRunner().invoke(diff, [str(tmp_path / "new"), str(again)]).exit_code == 0


def test_a_size_that_one_soak_did_not_reach_is_not_compared_unless_it_failed(tmp_path):
    larger = series(size=2048)
    result = compare(tmp_path, [series(), larger], [series(), replace(larger, calls=0, median=0.0)])
    assert result.exit_code == 0 and "Not compared: 1 latency." in result.output
    wrong = failed(case(larger.case, op="allreduce", topic="soak"))
    assert compare(tmp_path, [series()], [series(), larger], failures=[wrong]).exit_code == 1


def test_text_in_soaks_sweeps_and_workloads_is_never_markup(tmp_path):
    old, new, sweep = hostile_additions(tmp_path)
    terminal, markdown, _ = outputs(old, new, sweep)
    changes = CliRunner().invoke(diff, [str(old), str(new), "--markdown", str(tmp_path / "diff.md")])
    assert changes.exit_code == 1
    for text in (terminal, changes.output):
        assert "[bold]" in text and not re.search("[\x00-\x08\x0b-\x1f\u202e]", text)
    own = {"h1", "h2", "h3", "p", "strong", "blockquote", "ul", "li", "pre", "code"}
    for html in (markdown, MarkdownIt("commonmark").render((tmp_path / "diff.md").read_text())):
        assert set(re.findall(r"<(\w+)", html)) <= own | {"table", "thead", "tbody", "tr", "th", "td"}
        assert "&lt;img src=x onerror=" in html and "<h1>heading" not in html
