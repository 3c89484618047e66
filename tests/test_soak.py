"""The soak: whom it names, from made-up evidence and from real ranks; and how it ends."""

import random
import signal
from itertools import combinations

import pytest

from conformance.errors import UsageError
from conformance.soak.evidence import Cause, Evidence
from conformance.soak.latencies import Latencies
from conformance.soak.settings import read_settings
from conformance.soak.suspects import suspects
from conformance.soak.world import FAILURE_LIMIT, WorldSoak, bus_factor
from conformance.spec.axes import Call
from conformance.suite import catalog
from conformance.suite.soak import pair_rounds, pairs_of_round
from conftest import FIXTURES, until

GIVEN = {
    "duration": "1s",
    "sizes": ["8"],
    "collectives": [],
    "dtypes": [],
    "operators": [],
    "max_latency": None,
    "min_bandwidth": None,
}


def bad(name):
    return f"{FIXTURES / 'bad_nodes.py'}:{name}"


def test_options_are_read_as_people_type_them():
    typed = {"duration": " 1h 30min", "sizes": ["3 KiB : 16k"], "collectives": ["All_Reduce, reducescatter"]}
    settings = read_settings(GIVEN | typed | {"dtypes": ["torch.bfloat16"], "min_bandwidth": "1.5 GB/s"})
    assert (settings.seconds, settings.sizes) == (5400, (3072, 6144, 12288, 16384))
    assert (settings.ops, settings.dtypes, settings.min_bandwidth) == (
        ("allreduce", "reduce_scatter"),
        ("bfloat16",),
        1.5e9,
    )


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("duration", t) for t in ("0", "-5s", "soon", "", "1e9")),
        *(("sizes", [t]) for t in ("1MiB:8", "8:", "0:8", "8:9:10")),
        ("min_bandwidth", "100Gb/s"),
    ],
)
def test_a_bad_value_names_its_option(name, text):
    with pytest.raises(UsageError, match=f"--{name.replace('_', '-')}: "):
        read_settings(GIVEN | {name: text})


@pytest.mark.parametrize("world", range(3, 10))
def test_the_rounds_have_every_pair_once_and_no_rank_twice(world):
    rounds = [pairs_of_round(world, number) for number in range(pair_rounds(world))]
    assert sorted(pair for each in rounds for pair in each) == list(combinations(range(world), 2))
    assert all(len({rank for pair in each for rank in pair}) == 2 * len(each) for each in rounds)


def test_quantiles_are_within_a_percent_in_bounded_memory():
    latencies = Latencies()
    for turn in range(1, 50_001):
        latencies.add(turn * 1e-6)
    assert [latencies.quantile(share) for share in (0.5, 0.99)] == pytest.approx([0.025, 0.0495], rel=0.01)
    assert len(latencies._buckets) < 1200 and latencies.worst == pytest.approx(0.05)


def test_bus_bandwidth_is_that_of_nccl_tests():
    ops = "allreduce", "allgather", "reduce_scatter", "alltoall", "broadcast", "sendrecv"
    assert [bus_factor(op, 4) for op in ops] == [1.5, 0.75, 0.75, 0.75, 1, 1]


def named(hosts, slowness, noise=0.3, rounds=6):
    """Pairs take a millisecond times their slowness, and some calls far longer, as on a busy machine."""
    evidence, dice = Evidence(len(hosts), 1), random.Random(0)
    evidence.hosts = list(hosts)
    for pair in combinations(range(len(hosts)), 2):
        timed = evidence.pairs[Call("allreduce")][pair]
        timed.rounds = rounds
        for _ in range(48):
            timed.latencies.add(0.001 * slowness(pair) + (dice.random() < noise) * dice.random() * 0.03)
    return [line.partition(":")[0] for line in suspects(evidence)[0]]


def test_slow_pairs_name_a_link_a_rank_or_a_host_and_noise_names_nobody():
    assert named("aaaa", lambda pair: 12 if pair == (1, 3) else 1) == ["link 1-3"]
    assert named("aaaa", lambda pair: 12 if 2 in pair else 1) == ["rank 2 (host a)"]
    assert named("abcabc", lambda pair: 12 if len({1, 4} & set(pair)) == 1 else 1) == ["host b"]
    assert named("aaaa", lambda pair: 1, noise=0.7) == []
    # Links between hosts are meant to be slower, and of two hosts neither can be told from the other.
    assert named("abab", lambda pair: 12 if sum(pair) % 2 else 1) == []


def test_a_pair_that_was_slow_in_a_few_rounds_is_not_named():
    assert named("aaaa", lambda pair: 12 if pair == (1, 3) else 1, rounds=3) == []


@pytest.mark.parametrize(
    "causes", [{Cause(frozenset([r]), "output"): 9 for r in range(4)}, {Cause(frozenset([0, 2])): 30}]
)
def test_wrong_calls_that_point_to_several_ranks_name_nobody(causes):
    evidence = Evidence(4, 1)
    evidence.hosts, evidence.wrong = ["a"] * 4, 36
    evidence.causes.update(causes)
    lines, (remark,) = suspects(evidence)
    assert not lines and "do not single out" in remark


class Log(list):
    def enter(self, finished, loaded):
        self.append(finished.record)


def soak_until(runner, enough, op="allreduce", size="1KiB", rounds=400):
    """Rounds are counted, and not timed, so that a busy machine changes nothing."""
    settings, log = read_settings(GIVEN | {"sizes": [size], "collectives": [op]}), Log()
    soak = WorldSoak(runner.executor, settings, "cpu", 4, 10**6, log)
    for _ in zip(range(rounds), soak.rounds(), strict=False):
        if enough(soak):
            break
    return soak.finish(), log


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Late", "enters allreduce"),
        ("CorruptInput", "a corrupt contribution"),
        ("ScalesInputEverywhere", "a corrupt contribution"),
        ("CorruptOutput", "its result alone was wrong"),
        # This one fails in the trial call too, before the first round.
        ("AlwaysCorruptOutput", "its result alone was wrong"),
    ],
)
def test_the_bad_rank_is_named(runner_of, name, said):
    summary, records = soak_until(runner_of(bad(name)), lambda soak: suspects(soak.evidence)[0])
    (line,) = summary.suspects
    assert line.startswith("rank 2 (host ") and said in line
    failures = [record for record in records if record.unexpected]
    assert bool(failures) == (name != "Late")
    for record in failures:
        assert "flipped bits" in record.message and "on host" in record.message
        assert f"replay {catalog.build(record.case).id} " in record.replay


def test_it_goes_on_after_a_hang_and_a_crash_and_says_who_was_missing(runner_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = runner_of(bad("Stops"), timeout_scale=0.2)
    summary, records = soak_until(
        runner,
        lambda soak: (
            soak.evidence.stops["crash"] and any("blocking" in name for name in soak.evidence.series)
        ),
        "broadcast",
    )
    failures = [record for record in records if record.unexpected]
    assert [record.verdict for record in failures] == ["hang", "crash"] and summary.series[0].calls
    for record in failures:
        assert "missing: rank 2 (host " in record.message


def test_failures_beyond_the_limit_are_only_counted(runner_of):
    runner = runner_of("gloo")
    soak = WorldSoak(runner.executor, read_settings(GIVEN), "cpu", 2, 1, log := Log())
    record = runner.run(catalog.build("allreduce/sum-bool/cpu/w2"), 0).record
    for _ in range(FAILURE_LIMIT + 7):
        soak._failure(record)
    assert (len(log), soak.finish().left_out) == (FAILURE_LIMIT, 7)


def test_ctrl_c_writes_the_report_and_a_threshold_fails_it(collconf):
    arguments = (
        "soak",
        "--duration=1h",
        "--sizes=1KiB",
        "--collectives=allreduce",
        "--world-sizes=4",
        "--max-latency=1us",
    )
    process = collconf.start(
        *arguments, f"--backend={bad('CorruptOutput')}", prefix=["env", "--default-signal=INT"]
    )
    results = collconf.directory / "conformance-report" / "results.jsonl"
    until(lambda: process.poll() is not None or (results.exists() and "soak/" in results.read_text()))
    process.send_signal(signal.SIGINT)
    run = collconf.finish(process)
    summary, end = run.lines[-2:]
    assert (run.code, end["status"]) == (1, "interrupted") and (run.directory / "index.html").exists()
    assert "allreduce of 1,024 bytes" in summary["too_slow"][0] and summary["series"][0]["bus_bandwidth"] > 0
