import pytest
import torch

from backends.hierarchy.calls import Level, TwoLevels
from conformance import Group, Request, load_adapter
from conformance.errors import UsageError


@pytest.mark.parametrize(
    ("suffix", "size", "rows", "columns"),
    [
        ("", 1, [(0,)], [(0,)]),
        ("", 2, [(0, 1)], [(0,), (1,)]),
        ("", 3, [(0,), (1,), (2,)], [(0, 1, 2)]),
        ("", 4, [(0, 1), (2, 3)], [(0, 2), (1, 3)]),
        ("@3", 6, [(0, 1, 2), (3, 4, 5)], [(0, 3), (1, 4), (2, 5)]),
    ],
)
def test_ranks_are_laid_out_outer_major(suffix, size, rows, columns):
    assert load_adapter(f"hierarchy:gloo+gloo{suffix}").splits(size) == (rows, columns)


@pytest.mark.parametrize("argument", ["gloo", "gloo+", "gloo+gloo+gloo", "gloo+glue", "gloo+gloo@0"])
def test_a_bad_argument_is_a_usage_error(argument):
    with pytest.raises(UsageError):
        load_adapter(f"hierarchy:{argument}")


def test_it_declares_only_what_both_levels_take_and_what_composes():
    declares = load_adapter("hierarchy:gloo+torchft-gloo").capabilities.declares
    assert declares({"op": "allreduce", "api": "plain", "dtype": "float16", "operator": "avg"})
    assert not declares({"op": "allreduce", "api": "plain", "dtype": "int32", "operator": "avg"})
    assert not declares({"op": "allgather", "api": "plain", "dtype": "complex64"})
    assert not declares({"op": "reduce_scatter"})
    assert load_adapter("hierarchy:nccl+gloo").capabilities.devices == ("cuda",)


def test_an_error_that_a_level_swallowed_is_raised():
    class Swallower(Group):
        def allreduce(self, request):
            pass

        def error(self):
            return ConnectionError("lost")

    level, tensor = Level(Swallower(), (0,)), torch.ones(1)
    with pytest.raises(ConnectionError, match="lost"):
        TwoLevels(level, level, 0, tensor.device).allreduce(Request((0,), [tensor], [tensor], "sum"))


@pytest.mark.parametrize("levels", ["gloo+gloo", "torchft-gloo+gloo", "gloo+c10d:gloo"])
def test_two_levels_give_one_groups_results(collconf, levels):
    calls = [
        "allreduce/sum-float32-random",
        "allreduce/object-product-flag",
        "broadcast/float32-root1",
        "gather/object-text-root1",
    ]
    cases = [f"{call}/cpu/w{size}" for call in calls for size in (3, 4)]
    run = collconf.run(f"--backend=hierarchy:{levels}", cases=cases)
    assert {case: record["verdict"] for case, record in run.cases.items()} == dict.fromkeys(cases, "pass")
