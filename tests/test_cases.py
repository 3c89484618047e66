"""Ids, profiles and coverage. Nothing here starts a rank."""

import functools
import re
from itertools import combinations, product

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance import ANY, Capabilities, Support
from conformance.errors import UsageError
from conformance.generate.buffers import why_no_program
from conformance.generate.covering import Factor, Space
from conformance.generate.signatures import axes_of, largest_buffer, main_step
from conformance.generate.topic import DEFAULT, WORLD_SIZES, CallSpace, Tier, form_factor
from conformance.options import Options
from conformance.spec.axes import AXES, Call
from conformance.spec.case import Case, Fault
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.faults import FAULTS
from conformance.suite import catalog, faults, values


@functools.cache
def profile(name="default", **options):
    return {
        case.id: case
        for case in catalog.select(
            Options(name, **options), ["cpu"], Capabilities((Support(op=tuple(COLLECTIVES), dtype=ANY),))
        )
    }


def axes(case):
    return axes_of(case, main_step(case) if case.steps else None)


def test_every_id_builds_its_own_case_which_survives_json():
    for case_id, case in profile().items():
        assert re.fullmatch(r"[a-z0-9_./-]+", case_id)
        assert catalog.build(case_id) == case
        assert msgspec.json.decode(msgspec.json.encode(case), type=Case) == case
        assert set(axes(case)) <= {
            *AXES,
            "scenario",
            *(name for _, each in catalog.SCENARIOS.values() for name in each.axes),
        }


def test_each_profile_contains_the_one_before_whatever_the_seed():
    assert profile("smoke").keys() < profile().keys() < profile("nightly").keys()
    assert profile("smoke", seed=5).keys() == profile("smoke").keys()


def test_sizes_and_ranks_of_the_profiles():
    assert len(profile()) >= 4000
    assert {case.world_size for case in profile().values()} == set(range(1, 9))
    assert max(map(largest_buffer, profile().values())) // 2**20 == 128
    assert max(map(largest_buffer, profile("nightly").values())) == 256 * 2**20
    assert {case.world_size for case in profile("smoke", world_sizes=(5, 32)).values()} == {5, 32}


@pytest.mark.parametrize("op", [name for name, collective in COLLECTIVES.items() if collective.has_data])
def test_every_pair_is_in_a_case_that_nothing_else_masks(op):
    v = values
    listed = [
        form_factor(op),
        v.OPERATOR,
        v.DTYPE,
        v.SIZE,
        v.LAYOUT,
        v.SIDE,
        v.ON,
        v.KIND,
        v.ROOT,
        v.MODE,
        v.ADDRESSING,
    ]
    space = CallSpace(op, Tier(DEFAULT, "cpu", WORLD_SIZES[DEFAULT]), listed)
    covered = set()
    for case in profile().values():
        if case.op == op and catalog.topic_of(case) == "values":
            point = {axis.name: getattr(case.calls[0], axis.name, case.world_size) for axis in space.axes}
            covered.update(space.credited(point))
    for first, second in combinations(space.axes, 2):
        for pair in product(*([(axis.name, value) for value in axis.values] for axis in (first, second))):
            assert pair in covered or space.nearest(*pair) is None, pair


def test_widening_an_axis_adds_points_and_moves_none():
    def points(extra, added=()):
        space = Space(
            [Factor("a", (1, 2), (3, *extra)), Factor("b", (1, 2, 3), masking=(4,)), Factor("c", (1, 2))],
            bool,
        )
        return list(space.pairwise(added))

    before, after = points(()), points((9,), [("a", 9)])
    assert after[: len(before)] == before and len(after) > len(before)


@pytest.mark.parametrize(
    ("kind", "wanted"),
    [
        ("AVG on one rank", lambda a, c: a.get("operator") == "avg" and c.world_size == 1),
        ("AVG at small counts", lambda a, c: a.get("operator") == "avg" and a["size"] in ("n2", "n3", "n7")),
        ("unsigned MIN", lambda a, c: a.get("operator") == "min" and a.get("dtype") == "uint8"),
        ("bitwise", lambda a, c: a.get("operator") == "bxor" and a["dtype"] == "int32"),
        ("uneven reduce_scatter", lambda a, c: (c.op, a.get("form")) == ("reduce_scatter", "ragged")),
        ("zero splits", lambda a, c: (c.op, a.get("form")) == ("alltoall", "zerosplit")),
        ("empty", lambda a, c: a.get("shape") == "empty"),
        ("several MiB", lambda a, c: largest_buffer(c) > 8 * 2**20),
        ("in place from four ranks", lambda a, c: a.get("form") == "inplace" and c.world_size >= 4),
        ("dies before the first call", lambda a, c: (a.get("fault"), a.get("moment")) == ("kill", "first")),
    ],
)
def test_the_kinds_of_fault_reported_against_other_libraries_are_covered(kind, wanted):
    assert any(wanted(axes(case), case) for case in profile().values()), kind


def test_the_default_profile_has_every_fault_moment_victim_and_collective():
    seen = [axes(case) for case in profile().values() if case.id.startswith("fault/")]
    for axis, all_values in (
        ("fault", FAULTS),
        ("moment", faults.MOMENTS),
        ("victim", faults.VICTIMS),
        ("op", faults.OPS),
    ):
        assert {each[axis] for each in seen} == set(all_values)


def test_shards_split_a_profile_and_filters_narrow_it():
    shards = [profile("smoke", shard=(index, 3)).keys() for index in (1, 2, 3)]
    assert set().union(*shards) == profile("smoke").keys() and sum(map(len, shards)) == len(profile("smoke"))
    assert not any(
        isinstance(s, Fault) for case in profile("smoke", no_faults=True).values() for s in case.steps
    )
    chosen = profile("smoke", cases=("barrier/*", "gather/int8-n77/cpu/w6"), exclude=("*/w2",))
    assert (
        "gather/int8-n77/cpu/w6" in chosen
        and "barrier/plain/cpu/w3" in chosen
        and "barrier/plain/cpu/w2" not in chosen
    )
    assert {axes(case)["size"] for case in profile(sizes=(1024, 2**32)).values()} == {"1kib", "4gib"}


@pytest.mark.parametrize(
    ("case_id", "hint"),
    [
        ("allreduce/float32/cpu/w2", "did you mean allreduce/sum-float32/cpu/w2"),
        ("allreduce/sum-float33/cpu/w2", "'float33' is not the value of any axis"),
        ("broadcast/float32-root2/cpu/w2", "no root 2"),
        ("allreduce/min-complex64/cpu/w2", "no meaning"),
        ("fault/allreduce-zap-first-leaf/cpu/w3", "'zap' is no fault"),
        ("allreduce", "an id looks like"),
    ],
)
def test_a_wrong_id_says_what_is_wrong(case_id, hint):
    with pytest.raises(UsageError, match=re.escape(hint)):
        catalog.build(case_id)


@given(st.data())
def test_any_mix_of_words_is_a_case_or_a_clear_error(data):
    ids = st.sampled_from(sorted(profile("smoke")))
    first, second = (data.draw(ids).split("/") for _ in range(2))
    words = data.draw(
        st.lists(st.sampled_from(first[1].split("-") + second[1].split("-")), min_size=1, max_size=5)
    )
    case_id = f"{first[0]}/{'-'.join(words)}/cpu/{second[3]}"
    try:
        assert catalog.build(case_id).id == case_id
    except UsageError as error:
        assert case_id in str(error)


def test_every_program_uses_its_buffers_rightly():
    assert [case.id for case in profile().values() if why_no_program(case)] == []


def test_the_common_calls_have_every_octave_on_every_world():
    sums = {
        (case.world_size, largest_buffer(case), call.dtype)
        for case in profile().values()
        for call in case.calls
        if case.steps == (Call("allreduce", dtype=call.dtype, size=call.size),)
    }
    for world, octave, (dtype, width) in product(
        range(2, 9), range(6, 23), [("bfloat16", 2), ("float32", 4)]
    ):
        assert {(world, 2**octave, dtype), (world, 2**octave + width, dtype)} <= sums
    assert (8, 2**26 + 4, "float32") in sums or (8, 2**26 + 2, "bfloat16") in sums


def test_an_undeclared_dtype_is_sampled_by_default_and_whole_at_night():
    def int16(name):
        return {
            case.id for case in catalog.select(Options(name), ["cpu"], Capabilities()) if "-int16" in case.id
        }

    # These capabilities do not name scan and exscan, which therefore get only their plainest call.
    whole = {case_id for case_id in profile() if "-int16" in case_id and "scan/" not in case_id}
    assert len(whole) / 8 < len(int16("default")) < len(whole) / 2
    assert whole <= int16("nightly")
