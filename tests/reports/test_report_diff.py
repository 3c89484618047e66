import pytest
from click.testing import CliRunner
from msgspec.structs import replace
from synthetic_results import case, encode, failed, faulty_suite, passing_suite, write

from reports.commands import diff

PASS = case()
FAIL, KNOWN, CRASH = failed(PASS), failed(PASS, known=True), failed(PASS, None, "crash")
REFUSED, SKIPPED = case(verdict="unsupported"), case(verdict="skipped")
ADVISORY = case(advisories=["values.nan"])
STEADY = case("barrier/plain/cpu/w2")


def invoke(*arguments):
    return CliRunner().invoke(diff, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def compare(tmp_path):
    def compared(old, new, *options, **fields):
        sides = write(tmp_path / "old", old), write(tmp_path / "new", new, **{"version": "2.14.1"} | fields)
        return invoke(*sides, *options)

    return compared


@pytest.mark.parametrize(
    ("old", "new", "options", "heading", "status"),
    [
        (PASS, FAIL, [], "Regressions", 1),
        (REFUSED, CRASH, [], "Regressions", 1),
        (PASS, KNOWN, [], "Regressions", 1),
        (KNOWN, CRASH, [], "Regressions", 1),
        (replace(KNOWN, diagnoses=["own input"]), replace(FAIL, diagnoses=["zeros"]), [], "Regressions", 1),
        (PASS, FAIL, ["--allow-known"], "Regressions", 1),
        (PASS, KNOWN, ["--allow-known"], "Now known failures", 0),
        (PASS, REFUSED, [], "Lost support", 1),
        (FAIL, CRASH, [], "Failing in another way", 0),
        (KNOWN, PASS, [], "Fixes", 0),
        (CRASH, REFUSED, [], "Fixes", 0),
        (REFUSED, PASS, [], "Gained support", 0),
        (PASS, None, [], "Disappeared", 0),
        (FAIL, SKIPPED, [], "Disappeared", 0),
        (PASS, None, ["--strict"], "Disappeared", 1),
        (None, FAIL, [], "Failures in cases that did not run before", 0),
        (None, FAIL, ["--strict"], "Failures in cases that did not run before", 1),
        (PASS, ADVISORY, [], "New advisories", 0),
        (ADVISORY, PASS, [], "Cleared advisories", 0),
    ],
)
def test_each_kind_of_change(compare, old, new, options, heading, status):
    result = compare(*([STEADY, *filter(None, [side])] for side in (old, new)), *options)
    assert f"{heading} (1)" in result.output
    assert PASS.case in result.output
    assert result.exit_code == status


@pytest.mark.parametrize(("old", "new"), [(PASS, PASS), (FAIL, FAIL), (FAIL, KNOWN), (SKIPPED, SKIPPED)])
def test_the_same_behaviour_is_no_change(compare, old, new):
    result = compare([STEADY, old], [STEADY, new])
    assert "2 of them unchanged" in result.output
    assert result.exit_code == 0


def test_changes_are_grouped_in_every_rendering(compare, tmp_path):
    files = tmp_path / "out" / "diff.md", tmp_path / "out" / "diff.html"
    old, new = list(passing_suite(world_sizes=(2,))), faulty_suite(world_sizes=(2,))
    result = compare(old, new, "--markdown", files[0], "--html", files[1])
    for text in (result.output, *(path.read_text() for path in files)):
        assert "Regressions (210)" in text
        assert "with dtype uint8 and operator MIN" in text
        assert "collconf replay alltoall/" in text
    assert len(result.output.splitlines()) < 100


@pytest.mark.parametrize(
    ("fields", "warned"),
    [
        ({"version": "2.13.0"}, True),
        ({"version": "2.13.0", "label": "after"}, True),
        ({"version": "2.13.0", "settings": {"ALGO": "tree"}}, False),
        ({}, False),
    ],
)
def test_the_same_build_on_both_sides_is_pointed_out(compare, fields, warned):
    assert ("same build" in compare([PASS], [PASS], **fields).output) == warned


def test_labels_and_backends_are_keys(tmp_path):
    other = replace(FAIL, backend="other")
    (tmp_path / "old").write_bytes(encode([PASS, other], label="ring") + encode([FAIL], label="tree"))
    (tmp_path / "new").write_bytes(encode([FAIL], label="tree") + encode([PASS], label="ring"))
    result = invoke(tmp_path / "old", tmp_path / "new")
    assert result.exit_code == 0
    assert "Fixes" not in result.output
    assert "other (ring), torch 2.13.0 → not run" in result.output


def test_an_interrupted_side_is_pointed_out(compare):
    assert "New results: The run was interrupted" in compare([PASS, STEADY], [PASS], end="interrupted").output


@pytest.mark.parametrize(
    ("new", "fields", "why"),
    [
        ([], {}, "holds no results"),
        ([SKIPPED], {}, "No case was run"),
        ([SKIPPED], {"filters": ["--case x"]}, "No case was run"),
        ([PASS], {"end": None}, "no end record"),
        ([PASS], {"end": "interrupted"}, "was interrupted"),
        ([PASS], {"end": "interrupted", "filters": ["--case x"]}, "was interrupted"),
        ([PASS], {"end": "stopped"}, "stopped early"),
        ([PASS], {"end": "aborted"}, "aborted"),
        ([PASS], {"planned": 2}, "1 of 2 planned"),
        ([PASS], {"left_out": 1}, "left out 1 case"),
    ],
)
def test_new_results_that_are_empty_or_cut_short_fail(compare, tmp_path, new, fields, why):
    compared = compare([PASS, STEADY], new, **fields)
    for result in (compared, invoke(tmp_path / "absent", tmp_path / "new", "--missing-ok")):
        conclusion = result.output.splitlines()[-1]
        assert result.exit_code == 1
        assert conclusion.startswith("The new results are incomplete.") and why in conclusion


def test_a_new_file_that_is_cut_off_fails(tmp_path):
    (tmp_path / "new").write_bytes(encode([PASS, STEADY])[:-200])
    result = invoke(write(tmp_path / "old", [PASS, STEADY]), tmp_path / "new")
    assert result.exit_code == 1
    assert "cut off at line 3" in result.output


def test_a_shard_that_is_missing_among_others_fails(tmp_path):
    (tmp_path / "new").write_bytes(encode([PASS], shard=[1, 3]) + encode([STEADY], shard=[3, 3]))
    assert invoke(write(tmp_path / "old", [PASS, STEADY]), tmp_path / "new").exit_code == 1


@pytest.mark.parametrize("fields", [{"filters": ["--case allreduce/*"]}, {"shard": [1, 2]}])
def test_a_selection_is_compared_on_what_it_selected(compare, tmp_path, fields):
    files = tmp_path / "diff.md", tmp_path / "diff.html"
    result = compare([PASS, STEADY], [PASS], "--strict", "--markdown", files[0], "--html", files[1], **fields)
    assert result.exit_code == 0
    for text in (result.output, *(path.read_text() for path in files)):
        assert "Not compared: 1 of the 2 earlier cases" in text
        assert "No regressions" not in text and "Disappeared" not in text
    assert compare([PASS, STEADY], [FAIL], **fields).exit_code == 1


@pytest.mark.parametrize("old", ["absent", "."])
def test_a_first_night_has_nothing_to_compare_with(tmp_path, old):
    new = write(tmp_path / "new", [FAIL])
    assert invoke(tmp_path / old, new).exit_code == 4
    result = invoke(tmp_path / old, new, "--missing-ok", "--markdown", tmp_path / "diff.md")
    assert result.exit_code == 0
    assert "no earlier results" in (tmp_path / "diff.md").read_text()


def test_a_first_night_excuses_neither_a_damaged_old_nor_a_missing_new(tmp_path):
    (tmp_path / "old").write_text("rubbish")
    assert invoke(tmp_path / "old", write(tmp_path / "new", [PASS]), "--missing-ok").exit_code == 4
    assert invoke(tmp_path / "absent", tmp_path / "absent", "--missing-ok").exit_code == 4


def test_output_goes_through_a_link(compare, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "summary.md")
    compare([PASS], [PASS], "--markdown", tmp_path / "link")
    assert "No regressions" in (tmp_path / "summary.md").read_text()


def test_an_input_is_never_overwritten(compare, tmp_path):
    assert compare([PASS], [PASS], "--html", tmp_path / "old").exit_code == 4
    assert (tmp_path / "old").read_bytes() == encode([PASS])
