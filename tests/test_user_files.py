"""Known failures, capabilities and options, as people really type them."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from conformance import Capabilities
from conformance.adapter.registry import normalise
from conformance.errors import UsageError
from conformance.flags import FLAGS, backend_specs, destination, read_options
from conformance.judge.judgement import Judgement, Problem
from conformance.known.capability_files import measured, read_capabilities, signature_of
from conformance.known.failure_files import applicable, read_entries
from conformance.known.failures import Entry, KnownFailures
from conformance.spec.axes import Call
from conformance.spec.case import Case, MakeGroup
from conformance.suite import catalog

KNOWN = """\
# Größe
[[failure]]
reason = "Ignores strides."
where = { op = "allreduce", layout = ["column"], world_size = 2 }
verdicts = ["fail"]
clauses = ["buffers.bounds"]

[[failure]]
reason = "Hangs."
cases = ["barrier/*"]
run = false
"""
CAPABILITIES = 'promises = ["async"]\n[[supports]]\nop = "allreduce"\ndtype = ["float32", "int64"]\n'


def entries(path, data):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return [replace(entry, origin="") for entry in read_entries(path)]


@pytest.mark.parametrize(
    "variant",
    [
        KNOWN.encode("utf-8-sig"),
        KNOWN.encode("utf-16"),
        KNOWN.replace("\n", "\r\n"),
        KNOWN.replace("\n", "\r"),
        KNOWN.replace('["fail"]', '"fail"').replace('["column"]', '[" column",]').rstrip(),
    ],
)
def test_other_spellings_of_a_file_mean_the_same(tmp_path, variant):
    assert entries(tmp_path / "a.toml", variant) == entries(tmp_path / "b.toml", KNOWN)


@pytest.mark.parametrize(
    ("old", "new", "line", "hint"),
    [
        ('"Hangs."', '"Hangs.', 9, ""),
        ("buffers.bounds", "buffers.bound", 6, "did you mean buffers.bounds"),
        ("verdicts", "verdict", 5, "did you mean verdicts"),
        ('["fail"]', '["failed"]', 5, "fail, crash, hang, error"),
        ("layout =", "layuot =", 4, "did you mean layout"),
        ('["column"]', '["colum"]', 4, "did you mean column"),
        ("run = false", "", 8, "needs the `verdicts`"),
        ("run = false", 'run = "no"', 11, "bool"),
        ("run = false", "run = false\nrun = true", 12, "run"),
        ('cases = ["barrier/*"]', "", 8, "needs `cases` or `where`"),
        ('reason = "Hangs."', 'reason = "x"\nversions = "2.13"', 10, "version range"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, old, new, line, hint):
    with pytest.raises(UsageError, match=rf"known\.toml, line {line}: .*{re.escape(hint)}"):
        entries(tmp_path / "known.toml", KNOWN.replace(old, new))


@given(st.sampled_from([(KNOWN, read_entries), (CAPABILITIES, read_capabilities)]), st.data())
def test_a_damaged_file_is_read_or_clearly_refused(tmp_path_factory, sample, data):
    raw, path = sample[0].encode(), tmp_path_factory.getbasetemp() / "fuzzed.toml"
    start = data.draw(st.integers(0, len(raw)))
    piece = data.draw(
        st.one_of(st.binary(max_size=4), st.sampled_from([b"[", b"{}", b"= 1", b'"', b"[[x]]\n", b"1.5"]))
    )
    path.write_bytes(raw[:start] + piece + raw[start + data.draw(st.integers(0, 25)) :])
    try:
        assert sample[1](path) is not None
    except UsageError as error:
        assert re.match(r".*fuzzed\.toml, line \d+: .", str(error))


def test_an_entry_excuses_only_its_own_verdicts_and_clauses(tmp_path):
    known = KnownFailures(entries(tmp_path / "known.toml", KNOWN))

    def excused(case_id, *problems):
        return known.excuses(
            catalog.build(case_id), Judgement([Problem(*each, 0, 0, "") for each in problems])
        )

    column, bounds = "allreduce/sum-float32-column/cpu/w2", ("fail", "buffers.bounds")
    assert excused(column, bounds) == [0]
    assert not excused(column, bounds, ("fail", "buffers.inputs"))
    assert not excused(column, ("crash", "buffers.bounds"))
    assert not excused(column.replace("w2", "w3"), bounds)
    assert not excused(column.replace("column", "stepped"), bounds)


def test_an_entry_can_require_an_earlier_call_on_a_subgroup(tmp_path):
    text = KNOWN.replace(
        'op = "allreduce", layout = ["column"], world_size = 2', 'after_subgroup = "allgather"'
    )
    known = KnownFailures(entries(tmp_path / "known.toml", text))
    steps = (
        *(MakeGroup(1, (0, 1)), Call("allgather"), Call("allreduce", group=1), Call("broadcast")),
        *(Call("allgather", group=1), Call("barrier")),
    )
    case = Case("program", "programs", 3, steps)
    excused = [
        step
        for step in range(6)
        if known.excuses(case, Judgement([Problem("fail", "buffers.bounds", step, 0, "")]))
    ]
    assert excused == [5]


@pytest.mark.parametrize(
    ("version", "applies"), [("2.13.0+cpu", True), ("2.14.1", False), ("2.14.0a0+git1", True), ("?", False)]
)
def test_an_entry_applies_within_its_version_range(version, applies):
    assert bool(applicable([Entry("r", versions=">=2.13,<2.14.1")], "gloo", {"torch": version})) == applies


calls = st.fixed_dictionaries(
    {
        axis: st.sampled_from(values)
        for axis, values in {
            "op": ("allreduce", "gather"),
            "dtype": ("int8", "bool", "int64"),
            "layout": ("contiguous", "column"),
            "mode": ("async", "blocking"),
        }.items()
    }
)


@given(st.lists(calls), st.lists(calls))
def test_measured_capabilities_declare_what_passed_and_nothing_refused(passed, refused):
    supports, refusals = measured(set(map(signature_of, passed)), set(map(signature_of, refused)))
    declared = Capabilities(tuple(supports), tuple(refusals))
    assert not any(map(declared.declares, refused))
    assert all(declared.declares(call) for call in passed if call not in refused)


def test_options_as_people_type_them():
    typed = {
        "world_sizes": ["2, 3,4,", "2"],
        "profile": " Smoke",
        "sizes": ["1KiB, 1.5 m,4GiB"],
        "devices": ["CPU"],
    }
    options = read_options(typed)
    assert (options.world_sizes, options.profile, options.devices) == ((2, 3, 4), "smoke", ("cpu",))
    assert options.sizes == (1024, 3 * 2**19, 2**32)
    assert [normalise(spec) for spec in backend_specs({"backend": ["Gloo, C10d:Mine,"]})] == [
        "gloo",
        "c10d:Mine",
    ]


@given(
    st.sampled_from([name for name, flag in FLAGS.items() if flag.metavar]),
    st.text("0123456789,/ .-+eabkKMi'²", max_size=8),
)
def test_any_text_for_an_option_is_taken_or_refused_by_name(flag, text):
    try:
        options = read_options({destination(flag): [text] if FLAGS[flag].repeatable else text})
    except UsageError as error:
        assert flag in str(error)
    else:
        assert (
            options.timeout_scale > 0
            and options.repeat > 0
            and all(options.world_sizes)
            and all(options.sizes)
        )
