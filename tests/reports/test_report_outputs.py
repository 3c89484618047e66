import csv
import gc
import json
import random
import re
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt
from msgspec.structs import replace
from synthetic_results import HOSTILE, case, encode, failed, faulty_suite, hostile_results, write

from reports.commands import diff, report
from reports.records import RankEvidence
from reports.rendering import markdown, payload
from reports.rendering.publish import publish
from reports.rendering.terminal import summary
from reports.states import STATES
from reports.text import printable

OUTPUTS = {"index.html", "summary.md", "results.csv", "badge.svg"}
UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def invoke(command, *arguments):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def names(directory):
    return {path.name for path in directory.iterdir()}


def test_a_report_directory_can_be_rendered_in_place(tmp_path):
    source = write(tmp_path / "results.jsonl", [case()])
    result = invoke(report, tmp_path, "-o", tmp_path)
    assert (result.exit_code, result.output.strip()) == (0, str(tmp_path / "index.html"))
    assert names(tmp_path) == OUTPUTS | {"results.jsonl"}
    assert source.read_bytes() == encode([case()])
    assert gc.isenabled()


def test_bad_input_or_output_is_one_message_and_exit_4(tmp_path):
    source = write(tmp_path / "results.csv", [case()])
    (tmp_path / "empty").touch()
    for arguments, words in [
        ((source, "-o", tmp_path), "results.csv: this is an input"),
        ((source, tmp_path / "empty", "-o", tmp_path / "out"), "empty: the file is empty"),
        ((source, "-o", tmp_path / "empty" / "out"), "cannot write"),
    ]:
        result = invoke(report, *arguments)
        assert (result.exit_code, result.output.count("\n")) == (4, 1)
        assert words in result.output
    assert names(tmp_path) == {"results.csv", "empty"}


def test_a_cut_file_is_reported_on_the_terminal_and_on_the_page(tmp_path):
    (tmp_path / "cut").write_bytes(encode([case()])[:-9])
    assert "cut off at line 3" in invoke(report, tmp_path / "cut", "-o", tmp_path).output
    assert "cut off at line 3" in (tmp_path / "index.html").read_text()


def test_a_run_without_results_still_gets_a_report(tmp_path):
    source = write(tmp_path / "results.jsonl", [], end="interrupted")
    assert "holds no results" in publish([source], tmp_path / "out").read_text()
    assert names(tmp_path / "out") == OUTPUTS
    assert "interrupted" in summary([source], width=80, colour=False)


def test_a_file_with_only_the_public_fields_renders(tmp_path):
    public = {"type": "case", "backend": "mine", "op": "allreduce", "device": "cpu", "world_size": 2}
    public |= {"known": False, "advisories": [], "message": "", "seconds": 1}
    lines = [
        {"type": "run", "schema": 1},
        public | {"case": "allreduce/sum-int8/cpu/w2", "verdict": "fail", "clause": ""},
        public | {"case": "allreduce/sum-bool/cpu/w2", "verdict": "pass", "clause": None},
        {"type": "end"},
    ]
    (tmp_path / "results.jsonl").write_text("\n".join(map(json.dumps, lines)))
    page = publish([tmp_path], tmp_path).read_text()
    assert 'aria-label="1 failed (unexpected)"' in page
    assert "collconf replay allreduce/sum-int8/cpu/w2 --backend mine --seed 0" in page


@pytest.mark.parametrize(
    ("records", "end", "words", "green"),
    [
        ([case()], "finished", "1 pass", True),
        ([case()], "interrupted", "1 pass (partial run)", False),
        ([failed(case(), known=True)], "finished", "silent wrong answers, 1 failed (0 unexpected)", False),
        ([failed(case())], "finished", "silent wrong answers, 1 failed (1 unexpected)", False),
        ([failed(case(), None, "hang", known=True)], "finished", "1 failed (0 unexpected)", False),
        ([case(verdict="unsupported")], "finished", "1 unsupported", False),
    ],
)
def test_the_badge_is_green_only_for_a_whole_clean_run(tmp_path, records, end, words, green):
    publish([write(tmp_path / "results.jsonl", records, end=end)], tmp_path)
    assert (
        ElementTree.parse(tmp_path / "badge.svg").getroot().get("aria-label") == f"gloo conformance: {words}"
    )
    assert ("#1a7f37" in (tmp_path / "badge.svg").read_text()) == green


def test_a_run_that_left_cases_out_is_partial_in_every_rendering(tmp_path):
    publish([write(tmp_path / "results.jsonl", [case()], left_out=7)], tmp_path)
    texts = [(tmp_path / name).read_text() for name in ("index.html", "summary.md")]
    assert all("left out 7 cases" in text for text in [*texts, summary([tmp_path], width=80, colour=False)])
    assert "partial run" in (tmp_path / "badge.svg").read_text()


def test_the_terminal_shows_the_matrix_then_the_findings(tmp_path):
    records = [replace(r, known=r.verdict == "hang", reason="no timeout") for r in faulty_suite()]
    text = summary([write(tmp_path / "results.jsonl", records)], width=80, colour=False)
    assert re.search(r"2 ranks +3 ranks\nallreduce .*\nallgather +✓89 +✓89\n", text)
    assert re.search(r"\nfault +◆4 ✓68 +One rank fails", text)
    counts = {"unexpected": 416, "known": 4, "advisory": 56, "pass": 2104, "unsupported": 162}
    for name, count in counts.items():
        state = STATES[name]
        assert f"{state.mark} {count:,} {state.word}: {state.meaning}" in " ".join(text.split())
    assert re.search(
        r"  (alltoall/\S+/w2) on gloo: crash\n    rank 0 died\n"
        r"    replay: collconf replay \1 --backend gloo --seed 0",
        text,
    )
    assert text.index("silent wrong answer") < text.index("crash in") < text.index("4 cases\n  no timeout")
    assert "\x1b" not in text
    assert "\x1b[" in summary([tmp_path], width=80, colour=True)


def test_the_terminal_gives_a_long_reason_whole(tmp_path):
    reason = "The library does the wrong thing for a long time. " * 9 + "And that is all."
    source = write(tmp_path / "results.jsonl", [failed(case(), known=True, reason=reason)])
    assert reason in " ".join(summary([source], width=60, colour=False).split())


def test_the_terminal_counts_repeats_by_rank_and_host(tmp_path):
    records = [case(seed=seed) for seed in range(20)]
    records[3] = failed(records[3])
    records[8] = failed(
        records[8], ranks=[RankEvidence(0, "wrong", "node-a"), RankEvidence(1, "wrong", "node-b")]
    )
    text = summary([write(tmp_path / "results.jsonl", records)], width=60, colour=False)
    assert (
        "failed 2 of 20 repeats; by rank: rank 0 (2) and rank 1 (1); by host: node-a (2) and node-b (1)"
        in text
    )
    assert "--seed 3" in text


def test_a_wide_matrix_is_folded_to_fit(tmp_path):
    records = [case(f"allreduce/sum/cpu/w{size}") for size in range(1, 13)]
    text = summary([write(tmp_path / "results.jsonl", records)], width=50, colour=False)
    assert max(map(len, text.splitlines())) <= 50
    assert text.count("✓1") == 12


def test_summaries_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(markdown, "MAX_BYTES", 20_000)
    message = ("x" * 900 + "\n") * 30
    records = [failed(case(f"op{n}/a/cpu/w2"), f"topic{n}.rule", message=message) for n in range(150)]
    publish([write(tmp_path / "results.jsonl", records)], tmp_path)
    assert len(summary([tmp_path], width=80, colour=False).splitlines()) < 250
    assert (tmp_path / "summary.md").stat().st_size <= 20_000
    assert "more findings" in (tmp_path / "summary.md").read_text()


def test_evidence_is_left_out_to_keep_the_page_small(tmp_path, monkeypatch):
    monkeypatch.setattr(payload, "BUDGET", 400_000)
    noise = random.Random(0).randbytes
    ranks = ([RankEvidence(0, "wrong", output=noise(1000).hex())] for _ in range(1000))
    records = [failed(case(f"allreduce/n{n}/cpu/w2"), ranks=each) for n, each in enumerate(ranks)]
    page = publish([write(tmp_path / "results.jsonl", records)], tmp_path)
    assert page.stat().st_size < 500_000
    assert "evidence for 800 results is only in the results files" in page.read_text()


def test_printable_shows_what_it_replaces():
    assert printable("a\x1b[2J\r\x9b\u202e\ud800\0\n\té") == "a\\x1b[2J\\r\\x9b\\u202e\\ud800\\x00\n\té"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hostile")
    old, new = hostile_results(directory)
    publish([old, new], directory)
    terminal = invoke(
        diff, old, new, "--markdown", directory / "diff.md", "--html", directory / "diff.html"
    ).output
    (directory / "terminal.txt").write_text(terminal + summary([new], width=80, colour=False))
    return directory


@pytest.mark.parametrize("name", [*sorted(OUTPUTS), "diff.md", "diff.html", "terminal.txt"])
def test_no_control_character_reaches_any_output(hostile, name):
    assert not UNSAFE.search((hostile / name).read_bytes().decode())


def test_backend_text_is_not_terminal_markup(hostile):
    assert "[bold]" in (hostile / "terminal.txt").read_text()


@pytest.mark.parametrize("name", ["summary.md", "diff.md"])
def test_backend_text_is_not_markdown(hostile, name):
    html = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render((hostile / name).read_text())
    own = {"h1", "h2", "h3", "p", "strong", "blockquote", "ul", "li", "pre", "code"}
    assert set(re.findall(r"<(\w+)", html)) <= own | {"table", "thead", "tbody", "tr", "th", "td"}
    assert "&lt;img src=x onerror=" in html
    assert "<h1>heading" not in html


def test_backend_text_is_not_a_formula_or_svg(hostile, tmp_path):
    with (hostile / "results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows[-1]["message"] == "'" + printable(HOSTILE)
    assert not [cell for row in rows for cell in (*row, *row.values()) if cell.startswith(tuple("=+-@"))]
    publish([write(tmp_path / "results.jsonl", [case(backend='"><a>&\x1b')])], tmp_path)
    assert ElementTree.parse(tmp_path / "badge.svg").getroot()[0].text.startswith('"><a>&\\x1b')
