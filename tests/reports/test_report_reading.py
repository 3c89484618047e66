import codecs
import contextlib
import gzip
import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_results import case, encode, write

import reports
from reports.reading.files import ResultsError, read
from reports.reading.streams import MAX_RECORD_BYTES
from reports.rendering.publish import publish
from reports.rendering.terminal import summary

#: Never edit this file: it stands for the results that users have already stored.
SCHEMA_1 = Path(__file__).with_name("schema1.jsonl")
STORED = SCHEMA_1.read_bytes()
LINES = STORED.splitlines(keepends=True)
FIELDS = [json.loads(line) for line in LINES]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture
def stored(tmp_path):
    def store(content):
        (tmp_path / "given.jsonl").write_bytes(content)
        return tmp_path / "given.jsonl"

    return store


def test_a_schema_1_file_keeps_its_meaning(tmp_path):
    (run,) = read(SCHEMA_1)
    assert run.warnings == []
    assert [(record.verdict, record.unexpected) for record in run.cases] == [
        ("pass", False),
        ("fail", False),
        ("pass", True),
        ("unsupported", False),
        ("hang", True),
        ("crash", True),
        ("skipped", False),
    ]
    assert run.cases[1].mismatches[0].expected == "6.0"
    assert run.cases[4].timeline[1].rank is None
    assert run.end.loaded[0].library.settings == {"EXAMPLE_ALGO": "ring"}
    assert "example (ring)" in publish([SCHEMA_1], tmp_path).read_text()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(codecs.BOM_UTF8 + STORED, id="bom"),
        pytest.param(STORED.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(b"\n" + STORED.replace(b"\n", b"\n \n\n"), id="blank lines"),
        pytest.param(STORED.rstrip(), id="no last newline"),
        pytest.param(gzip.compress(codecs.BOM_UTF8 + STORED), id="gzip"),
        pytest.param(gzip.compress(LINES[0]) + gzip.compress(b"".join(LINES[1:])), id="gzip members"),
        pytest.param(jsonl({"later": [float("nan")], **fields} for fields in FIELDS), id="unknown fields"),
    ],
)
def test_the_way_a_file_was_stored_changes_nothing(stored, content):
    (run,), (plain,) = read(stored(content)), read(SCHEMA_1)
    assert (run.header, run.cases, run.end, run.warnings) == (plain.header, plain.cases, plain.end, [])


@pytest.mark.parametrize("first", [STORED, STORED.rstrip()], ids=["newline", "no newline"])
@pytest.mark.parametrize("bom", [b"", codecs.BOM_UTF8], ids=["plain", "bom"])
def test_concatenated_runs_are_separate(stored, first, bom):
    runs = read(stored(first + bom + STORED))
    assert [(len(run.cases), run.end.status, run.warnings) for run in runs] == [(7, "finished", [])] * 2


def test_records_of_an_unknown_type_are_passed_over_with_one_warning(stored):
    (run,) = read(stored(jsonl([FIELDS[0], {"type": "later"}, {"type": "later"}, *FIELDS[1:]])))
    assert len(run.cases) == 7
    assert run.warnings == [f"{run.path}: ignored records of the unknown type `later`."]


def test_a_file_cut_at_any_byte_keeps_every_whole_record(stored):
    for length in range(len(LINES[0]), len(STORED), 7):
        kept = STORED[:length]
        whole = sum(line.rstrip() in kept for line in LINES)
        (run,) = read(stored(kept))
        assert len(run.cases) == min(whole - 1, 7)
        assert bool(run.warnings) == (kept.rstrip() != b"".join(LINES[:whole]).rstrip())


@pytest.mark.parametrize("joint", [b"", b"\n"])
def test_a_cut_run_may_be_followed_by_another(stored, joint):
    cut, whole = read(stored(b"".join(LINES[:3])[:-20] + joint + STORED))
    assert (len(cut.cases), cut.end, len(whole.cases)) == (1, None, 7)
    assert "given.jsonl is cut off at line 3" in cut.warnings[0]


def test_cut_gzip_keeps_the_records_before_the_cut(stored):
    packed = gzip.compress(encode([case(f"allreduce/n{n}/cpu/w2") for n in range(3000)]))
    (run,) = read(stored(packed[: len(packed) // 2]))
    assert 1000 < len(run.cases) < 2000
    assert "cut off" in run.warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n\r\n", "empty"),
        (b"<!doctype html>\n<p>", "not a results file"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a results file"),
        (b"[1, 2]\n", "not a results"),
        (b"[" * 100_000, "not a results file"),
        (b"PK\x03\x04rest", "zip archive"),
        (b"\x1f\x8b not really gzip", "damaged gzip"),
        (STORED.decode().encode("utf-16"), "UTF-16"),
        (b"".join(LINES[1:]), "does not start with"),
        (b'{"type": "run"}', "no whole number as `schema`"),
        (b'{"type": "run", "schema": 2}', "schema 2.*upgrade"),
        (b'{"type": "run", "schema": 2, "backends": 7}', "schema 2.*upgrade"),
        (b"".join([LINES[0], b"{oops\n", *LINES[1:]]), "line 2 is not valid JSON"),
        (jsonl([FIELDS[0], FIELDS[1] | {"verdict": "great"}]), "line 2.*'great'"),
        (jsonl([FIELDS[0], FIELDS[1] | {"known": "yes"}]), "line 2.*known"),
        (jsonl([FIELDS[0], FIELDS[1] | {"world_size": 10**30}]), "line 2.*world_size"),
        (jsonl([FIELDS[0], {"type": "case", "verdict": "pass"}]), "line 2.*backend"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(stored, content, cause):
    with pytest.raises(ResultsError, match=f"given.jsonl: .*{cause}"):
        read(stored(content))


def test_a_missing_file_and_a_directory_without_results_are_named(tmp_path):
    with pytest.raises(ResultsError, match="absent: no such file"):
        read(tmp_path / "absent")
    with pytest.raises(ResultsError, match="holds no results"):
        read(tmp_path)


def test_an_oversized_record_is_refused_before_it_is_unpacked(stored):
    gigabytes = gzip.compress(b"x" * 2**20) * 8000
    with pytest.raises(ResultsError, match=f"line 2 is over the limit of {MAX_RECORD_BYTES >> 20} MiB"):
        read(stored(gzip.compress(LINES[0]) + gigabytes))


CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (300 << 20, 300 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import reports.reading.files as files
try:
    print(len(files.read("/dev/stdin")[0].cases), "cases")
except files.ResultsError as error:
    print(error)
"""


def read_capped(blocks):
    """What a reader with 300 MiB and 30 CPU seconds says about `blocks`, given through a pipe."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-c", CAPPED], bufsize=0, **pipes) as reader:
        with contextlib.suppress(BrokenPipeError):
            reader.stdin.writelines(blocks)
        return reader.communicate()[0].decode()


@pytest.mark.parametrize(
    ("block", "limit"),
    [
        pytest.param(b"\n" * 2**20, "2,000,000 lines", id="newlines"),
        pytest.param((b" " * 2**20 + b"\n") * 4, "200 times its size", id="spaces"),
        pytest.param(b'{"type": "later"}\n' * 50_000, "200 times its size", id="unknown records"),
        pytest.param(b'{"type":"run","schema":1}\n' * 50_000, "200 times its size", id="runs"),
        pytest.param(LINES[1] * 20_000, "200 times its size", id="one record"),
        pytest.param(
            jsonl(FIELDS[1] | {"case": str(n**19), "message": "x" * 2000} for n in range(2000)),
            "1 GiB",
            id="records that differ",
        ),
    ],
)
def test_a_gzip_that_expands_without_end_is_refused(block, limit):
    endless = itertools.chain([gzip.compress(LINES[0])], itertools.repeat(gzip.compress(block)))
    assert f"/dev/stdin: this gzip unpacks to more than {limit}" in read_capped(endless)


def test_a_gzip_can_come_through_a_pipe():
    assert read_capped([gzip.compress(STORED)]) == "7 cases\n"


def test_another_writers_habits_are_tolerated(stored):
    header = {
        "type": "run",
        "schema": 1,
        "versions": {"torch": 2.13, "x": None},
        "machine": "box",
        "options": [],
    }
    record = FIELDS[1] | {"message": "\ud800 MARK", "ranks": 2, "note": None, "seconds": float("nan")}
    (run,) = read(stored(jsonl([header, record]).replace(b"MARK", b"\xff")))
    assert run.header.versions == {"torch": "2.13"}
    assert run.cases[0].message == "\\ud800 \ufffd"
    assert len(run.warnings) == 1
    assert "`ranks`" in run.warnings[0]


def test_load_gives_a_row_for_each_record(tmp_path):
    other = write(tmp_path / "results.jsonl", [case(seed=1), case(seed=2)])
    frame = reports.load(str(SCHEMA_1), tmp_path, other)
    assert frame.groupby("column").size().to_dict() == {"example (ring)": 7, "gloo": 2}
    assert frame[frame.unexpected].verdict.tolist() == ["pass", "hang", "crash"]
    assert frame.loc[1, ["clause", "layout", "state", "version", "host", "world_size"]].tolist() == [
        "buffers.bounds",
        "column",
        "known",
        "1.2.0",
        "node-a",
        2,
    ]
    assert frame.dtype[0] == "float32", "read from the id of a record that has no axes"
    assert frame.detection_seconds.max() == 6.0
    assert frame.started[0].year == 2026


def test_load_warns_about_a_cut_and_keeps_its_columns_when_empty(stored):
    with pytest.warns(UserWarning, match="cut off"):
        frame = reports.load(stored(LINES[0] + b'{"type":"ca'))
    assert frame.empty
    assert {"case", "verdict", "dtype", "column"} <= set(frame.columns)


def test_ranks_and_help_import_nothing_heavy():
    program = "import sys, reports.commands, reports.records, reports.text; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"pandas", "numpy", "jinja2", "rich", "torch", "conformance"} & set(loaded.stdout.split())


@settings(max_examples=300, derandomize=True, database=None, deadline=None)
@given(st.integers(0, len(STORED)), st.integers(0, 40), st.binary(max_size=6), st.booleans())
def test_damaged_bytes_load_or_are_refused(tmp_path_factory, at, removed, added, packed):
    content = gzip.compress(STORED, mtime=0) if packed else STORED
    at %= len(content)
    path = tmp_path_factory.getbasetemp() / "damaged.jsonl"
    path.write_bytes(content[:at] + added + content[at + removed :])
    try:
        assert sum(len(run.cases) for run in read(path)) <= 7
    except ResultsError as error:
        assert str(error).startswith(f"{path}: ")


def places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.text(max_size=3), SCALARS, max_size=2)


@settings(max_examples=25, derandomize=True, database=None, deadline=None)
@given(st.sampled_from(list(places(FIELDS))), VALUES)
def test_whatever_loads_also_renders(tmp_path_factory, place, value):
    records = parent = json.loads(json.dumps(FIELDS))
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    path = tmp_path_factory.getbasetemp() / "odd.jsonl"
    path.write_bytes(jsonl(records))
    try:
        read(path)
    except ResultsError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert publish([path], path.with_suffix("")).read_text().endswith("</html>\n")
        assert "\x1b" not in summary([path], width=80, colour=False)
