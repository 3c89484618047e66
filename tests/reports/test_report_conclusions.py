"""The sentences that open the page and the Markdown, and end the terminal's summary."""

import html
import random
import re

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace
from synthetic_results import case, failed, faulty_suite, passing_suite, write

from reports.analysis.model import assess
from reports.reading.files import read_all
from reports.rendering.publish import publish
from reports.rendering.terminal import summary

PASSING = list(passing_suite(world_sizes=(2,)))


@pytest.fixture
def report_of(tmp_path):
    def assessed(*runs, **fields):
        return assess(read_all([write(tmp_path / str(n), each, **fields) for n, each in enumerate(runs)]))

    return assessed


def test_known_failures_do_not_change_whether_a_backend_is_right(report_of):
    def wrong(**how):
        records = [failed(r, **how) if r.axes.get("dtype") == "bool" else r for r in PASSING]
        return report_of(records).assessments[0].conclusion

    new, known = wrong(), wrong(known=True, reason="Bools overflow.")
    assert (new.wrong, new.safe) == (known.wrong, known.safe)
    assert known.wrong.startswith("Gives wrong answers without an error: with dtype bool (allreduce, ")
    assert known.safe.startswith("Apart from bool, ordinary calls")
    assert new.news == "135 cases failed unexpectedly, from 1 fault not listed as known."
    assert known.news.startswith("No unexpected failure: its 135 failing cases")


def test_a_collective_that_is_wrong_now_and_then_is_not_called_safe(report_of):
    chance = random.Random(0).random
    records = [
        failed(r) if (r.op, r.topic) == ("allreduce", "values") and chance() < 0.02 else r for r in PASSING
    ]
    said = report_of(records).assessments[0].conclusion
    assert re.fullmatch(
        r"Gives wrong answers .*: in \d+ cases with no clear pattern \(allreduce\)\.", said.wrong
    )
    assert said.safe.startswith("Apart from allreduce, ")


def test_refusing_everything_is_not_being_right(report_of):
    said = report_of([replace(record, verdict="unsupported") for record in PASSING]).assessments[0].conclusion
    assert "nothing is known" in said.wrong and "No ordinary call" in said.safe and "100%" in said.coverage


def test_a_partial_run_says_so_in_its_conclusion(report_of):
    assert "in this partial run" in report_of(PASSING, end="interrupted").assessments[0].conclusion.wrong


def test_unequal_runs_say_so_and_are_compared_on_what_they_share(report_of):
    a, b, c, d = (case(f"allreduce/{name}/cpu/w2") for name in "abcd")
    small = [replace(r, backend="small") for r in (a, replace(b, verdict="unsupported"))]
    report = report_of([a, failed(b), failed(c), d], small)
    assert [each.conclusion.coverage for each in report.assessments] == [
        "",
        "It ran only 2 of this report's 4 cases (default profile) and refused 50% of the cases that it ran; "
        "a fault cannot show in the rest.",
    ]
    assert [(each.name, each.counts) for each in report.shared] == [
        ("ran", [{"pass": 1, "unexpected": 1}, {"pass": 1, "unsupported": 1}]),
        ("accepted", [{"pass": 1}, {"pass": 1}]),
    ]


def test_a_filtered_run_does_not_shrink_the_comparison_of_the_others(tmp_path):
    a, b = (case(f"allreduce/{name}/cpu/w2") for name in "ab")
    runs = {"x": ([a, b], []), "y": ([a], []), "z": ([b], ["--case b"])}
    paths = [write(tmp_path / name, cases, label=name, filters=why) for name, (cases, why) in runs.items()]
    report = assess(read_all(paths))
    assert (report.shared[0].cases, report.uncompared) == ({a.case}, "gloo (z)")


def test_runs_without_a_case_in_common_are_not_said_to_have_no_regressions(report_of):
    (each,) = report_of([case()], [case("barrier/plain/cpu/w2")]).assessments
    assert "No case could be compared" in each.conclusion.news and "regressed" not in each.conclusion.news


def test_a_flaky_wrong_answer_is_not_forgotten_on_a_night_when_it_passes(tmp_path):
    nights = [case(), failed(case()), case()]
    paths = [write(tmp_path / str(n), [record], id=str(n)) for n, record in enumerate(nights)]
    said = assess(read_all(paths)).assessments[0].conclusion
    assert said.wrong.endswith("now and then, as earlier runs showed (allreduce).")
    assert said.safe == "No ordinary call was shown to be safe."


def test_lost_support_is_news(report_of):
    (each,) = report_of([case()], [case(verdict="unsupported")]).assessments
    assert each.has_news and each.conclusion.news.startswith("1 case regressed since the run of")


def test_every_rendering_draws_the_same_conclusion(tmp_path):
    source = write(tmp_path / "results.jsonl", faulty_suite(world_sizes=(2,), known=True))
    page = html.unescape(re.sub("</?b>", "", publish([source], tmp_path).read_text()))
    markdown = html.unescape(MarkdownIt().render((tmp_path / "summary.md").read_text()))
    terminal = " ".join(summary([source], width=70, colour=False).split())
    said = assess(read_all([source])).assessments[0].conclusion
    for text in (page, markdown, terminal):
        places = [text.index(sentence) for sentence in (said.wrong, said.otherwise, said.safe, said.news)]
        assert places == sorted(set(places))
    assert terminal.endswith(said.news)
    assert "silent wrong answers" in (tmp_path / "badge.svg").read_text()


def test_a_call_on_a_tensor_that_requires_grad_is_not_an_ordinary_one(tmp_path):
    axes = {"dtype": "float32", "form": "single"}
    records = [
        case("allgather/single-float32/cpu/w2", topic="values", axes=axes),
        case(
            "allgather/single-float32-in_leaf/cpu/w2",
            "error",
            topic="values",
            axes=axes | {"context": "leaf"},
        ),
    ]
    (assessment,) = assess(read_all([write(tmp_path / "run", records)])).assessments
    assert assessment.conclusion.safe.startswith("Ordinary calls")
    assert "were right in the 1 case that it accepted" in assessment.conclusion.safe
    assert "raises errors that it should not in 1 case (allgather)" in assessment.conclusion.otherwise
