from itertools import count

import pytest
from msgspec.structs import replace
from synthetic_results import case, failed, faulty_suite, write

from reports.analysis.changes import compare
from reports.analysis.model import assess
from reports.reading.files import read_all
from reports.rendering.markdown import report_markdown

A, B, C = (case(f"allreduce/{name}/cpu/w2") for name in "abc")


@pytest.fixture
def run(tmp_path):
    numbers = count(1)

    def stored(records, day=None, **fields):
        number = next(numbers)
        started = f"2026-03-{day or number:02}T02:00:00Z"
        return write(tmp_path / f"{number}.jsonl", records, started=started, **fields)

    return stored


def report_of(*paths):
    return assess(read_all(paths))


@pytest.mark.parametrize(
    ("first", "second", "titles"),
    [
        ({"version": "2.13.0"}, {"version": "2.9.1"}, ["gloo 2.9.1", "gloo 2.13.0"]),
        ({"label": "before"}, {"label": "after"}, ["gloo (before)", "gloo (after)"]),
        (
            {"settings": {"ALGO": "ring"}},
            {"settings": {"ALGO": "tree"}},
            ["gloo ALGO=ring", "gloo ALGO=tree"],
        ),
        (
            {"machine": {"accelerators": ["A100", "A100"]}},
            {"machine": {"accelerators": ["H100"]}},
            ["gloo on A100", "gloo on H100"],
        ),
        (
            {"backends": [], "versions": {"torch": "2.13.0"}},
            {"backends": [], "versions": {"torch": "2.14.1"}},
            ["gloo 2.13.0", "gloo 2.14.1"],
        ),
        ({"machine": {"host": "runner-1"}}, {"machine": {"host": "runner-2"}}, ["gloo"]),
    ],
)
def test_each_build_is_a_column(run, first, second, titles):
    assert [column.title for column in report_of(run([A], **first), run([A], **second)).columns] == titles


def test_shards_merge_into_the_same_report_as_one_run(run):
    records = faulty_suite(world_sizes=(2,))
    shards = [run(records[i::3], day=1, shard=[i + 1, 3], machine={"host": f"runner-{i}"}) for i in (2, 0, 1)]
    merged = report_of(*shards)
    assert report_markdown(merged) == report_markdown(report_of(run(records)))
    assert (merged.notices, merged.trends) == ([], {})


@pytest.mark.parametrize(
    ("first", "second", "joined"),
    [
        ({"day": 2}, {"day": 3}, False),
        ({"day": 2, "job": "41"}, {"day": 2, "job": "42"}, False),
        ({"day": 2, "job": "41"}, {"day": 3, "job": "41"}, True),
    ],
)
def test_only_the_shards_of_one_run_are_joined(run, first, second, joined):
    report = report_of(run([A], shard=[1, 2], **first), run([B], shard=[2, 2], **second))
    said = " ".join(notice.text for notice in report.notices if notice.partial)
    assert (len(report.columns[0].nights) == 1, report.assessments[0].partial) == (joined, not joined)
    assert ("lacks shard 1 of 2" in said) == ("do not make a whole one" in said) == (not joined)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"end": None, "planned": 9}, "interrupted or is still going: it has 1 of 9 planned"),
        ({"end": "interrupted"}, "was interrupted"),
        ({"end": "stopped"}, "stopped early"),
        ({"end": "aborted"}, "aborted"),
        ({"planned": 9}, "incomplete"),
        ({"left_out": 7}, "gave up on a backend and left out 7 cases"),
        ({"filters": ["-k", "allreduce"]}, "filtered, so it covers only part of its profile: -k allreduce"),
        ({"shard": [2, 4]}, "lacks shards 1, 3 and 4 of 4"),
    ],
)
def test_a_partial_run_says_so(run, fields, words):
    (notice,) = report_of(run([A], **fields)).notices
    assert notice.partial
    assert words in notice.text


def test_a_case_that_only_another_column_has_is_not_run(run):
    report = report_of(run([A, B]), run([replace(A, backend="other")], end="interrupted"))
    assert [each.counts["absent"] for each in report.assessments] == [0, 1]
    assert report.notices[0].text.startswith("other: ")


def test_the_latest_night_is_shown_whatever_the_order_given(run):
    report = report_of(run([A], day=9), run([failed(A), B], day=8))
    assert report.assessments[0].counts["unexpected"] == 0
    assert "lacks 1 case, shown from the run of 2026-03-08" in report.notices[0].text


def test_nights_give_a_trend_and_the_flaky_cases(run):
    report = report_of(run([A, B, failed(C)]), run([failed(A), B, failed(C)]), run([A, failed(B), failed(C)]))
    points = report.trends["gloo"]
    assert [(p.failures, len(p.regressed or []), p.fixed) for p in points] == [
        (1, 0, 0),
        (2, 1, 0),
        (2, 1, 1),
    ]
    assert [(each.case, each.flaky) for each in report.assessments[0].unsteady] == [
        (A.case, True),
        (B.case, False),
    ]


def test_a_trend_follows_a_backend_across_versions_and_a_fix_is_not_flaky(run):
    report = report_of(run([failed(A)], version="3.0.dev1"), run([A], version="3.0.dev2"))
    assert [point.fixed for point in report.trends["gloo"]] == [0, 1]
    assert not any(each.unsteady for each in report.assessments)


def test_versions_that_are_tested_side_by_side_have_a_trend_each(run):
    paths = [run([record], version=version) for record, version in [(failed(A), "1"), (A, "2")] * 2]
    found = report_of(*paths).trends
    assert {title: [point.regressed for point in points] for title, points in found.items()} == {
        "gloo 1": [None, []],
        "gloo 2": [None, []],
    }


def test_one_failing_repeat_fails_the_case(run):
    (each,) = report_of(run([A, failed(replace(A, seed=1)), replace(A, seed=2)])).assessments
    assert (each.counts["unexpected"], each.counts["pass"]) == (1, 0)
    assert each.findings[0].smallest.seed == 1
    assert [(found.failures, found.tries, found.flaky) for found in each.unsteady] == [(1, 3, True)]


def test_a_run_given_twice_is_one_night(run):
    path = run([A])
    assert report_of(path, path).trends == {}


def test_a_case_is_flaky_although_every_night_has_a_new_version(run):
    report = report_of(*(run([record], version=f"3.0.dev{n}") for n, record in enumerate([A, failed(A), A])))
    (found,) = report.assessments[-1].unsteady
    assert (found.flaky, found.builds, found.failed_in.column.title) == (True, 3, "gloo 3.0.dev1")


def test_the_trend_counts_regressions_as_the_diff_does(run):
    refused, lost = (replace(record, verdict="unsupported") for record in (A, B))
    old = run([refused, B, failed(C, known=True)])
    new = run([failed(A), lost, failed(C, None, "crash")])
    regressed = report_of(old, new).trends["gloo"][-1].regressed
    assert len(regressed) == compare(read_all([old]), read_all([new])).regressions == 3


def test_the_note_of_a_run_of_several_backends_is_not_pinned_on_each(run):
    both = run([A, replace(A, backend="other")], notes=["other resets its library"])
    report = report_of(both, run([replace(A, backend="third")]))
    assert [notice.text for notice in report.notices] == ["other resets its library"]
