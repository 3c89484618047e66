"""MPICH, Open MPI and UCC. Each test runs where mpi4py loads its library, and is skipped elsewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from backends.mpi.algorithms import COLUMNS, restricted_collectives
from backends.ucc.calls import why_not_ucc
from conformance import load_adapter

FAULTS = Path(__file__).with_name("mpi_faults.py")
UCC = "backends.ucc:Ucc"


def adapter_of(library):
    adapter = load_adapter(UCC if library == "ucc" else "mpi")
    try:
        loaded = adapter.describe().name
    except (ImportError, RuntimeError) as error:
        pytest.skip(f"no {library}: {error}")
    if loaded != library:
        pytest.skip(f"mpi4py loads {loaded}")
    return adapter


def script(library, ranks, *arguments, **variables):
    """What mpi_faults.py prints. The adapter only supplies the command that starts it."""
    launcher = adapter_of(library).launcher(ranks)
    return subprocess.run(
        [*launcher.command, sys.executable, FAULTS, *arguments],
        env=os.environ | launcher.environment | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
    ).stdout


def answers(output):
    return [answer for _, answer in sorted(re.findall(r"rank (\d+): (.*)", output))]


def test_only_columns_with_a_restricted_algorithm_declare_less():
    assert restricted_collectives(COLUMNS["mpich"]["set1"]) == {"allgather", "reduce_scatter"}
    assert not restricted_collectives(COLUMNS["mpich"]["set4"])
    assert not restricted_collectives({"MPIR_CVAR_ALLGATHER_INTRA_ALGORITHM": "recursive_doubling"})


def test_mpich_refuses_a_call_that_its_forced_algorithm_does_not_fit(collconf):
    adapter_of("mpich")
    fits, too_short = "allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-n1/cpu/w2"
    run = collconf.run("--backend=mpi", cases=[fits, too_short], env=COLUMNS["mpich"]["set3"])
    assert [run.cases[case]["verdict"] for case in (fits, too_short)] == ["pass", "unsupported"]
    assert "algorithm is not usable" in run.cases[too_short]["message"]


def test_open_mpi_knows_every_algorithm_of_the_sweep():
    program = Path(adapter_of("openmpi").launcher(1).command[0]).with_name("ompi_info")
    listed = subprocess.check_output([program, *"--param coll all --level 9 --parsable".split()], text=True)
    known = set(re.findall(r":param:(\w+):enumerator:value:\d+:(.+)", listed))
    chosen = {
        (variable.removeprefix("OMPI_MCA_"), value)
        for column in COLUMNS["openmpi"].values()
        for variable, value in column.items()
        if variable.endswith("_algorithm")
    }
    assert chosen and chosen <= known


def test_open_mpi_obeys_a_columns_variables():
    column = COLUMNS["openmpi"]["set1"]
    assert answers(script("openmpi", 3, "allgather", **column)) == ["[0, 1, 2]"] * 3
    two_ranks_only = column | {"OMPI_MCA_coll_tuned_allgather_algorithm": "two_proc"}
    assert script("openmpi", 3, "allgather", **two_ranks_only).count("MPI_ERR_UNSUPPORTED_OPERATION") == 3


@pytest.mark.parametrize("algorithm", ["tsp_scatterv_recexch_allgatherv", "tsp_scatterv_ring_allgatherv"])
def test_mpichs_scatterv_broadcasts_lose_the_roots_data(algorithm):
    forced = {"MPIR_CVAR_DEVICE_COLLECTIVES": "none", "MPIR_CVAR_IBCAST_INTRA_ALGORITHM": algorithm}
    assert answers(script("mpich", 3, "broadcast", "0", **forced)) == ["[0, 1, 2, 3, 4, 5]"] * 3
    assert answers(script("mpich", 3, "broadcast", "1", **forced)) == ["[-1, -1, 2, 3, 4, 5]"] * 3


@pytest.mark.parametrize(
    ("method", "algorithm"),
    [("Reduce_scatter", "noncommutative"), ("Ireduce_scatter", "sched_noncommutative")],
)
def test_mpichs_noncommutative_reduce_scatter_aborts_on_unequal_blocks(method, algorithm):
    forced = {
        "MPIR_CVAR_DEVICE_COLLECTIVES": "none",
        f"MPIR_CVAR_{method.upper()}_INTRA_ALGORITHM": algorithm,
    }
    assert "recvcounts[i] == recvcounts[i + 1]" in script(
        "mpich", 2, "ragged_reduce_scatter", method, **forced
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("reduction Allreduce float32 30", ["3.0", "3.0"]),
        ("reduction Allreduce float16 30", ["1.0", "2.0"]),
        ("reduction Reduce float16 30", ["0.0", "0.0"]),
        ("bfloat16_sum", ["inf", "inf"]),
        ("empty_requests", ["['allgather', 'alltoall', 'gather']"] * 2),
    ],
)
def test_what_ucc_answers(arguments, expected):
    assert answers(script("ucc", 2, *arguments.split())) == expected


@pytest.mark.parametrize(
    ("method", "count"), [("Allreduce", 2048), ("Reduce", 30000), ("Reduce_scatter_block", 30)]
)
def test_ucc_hangs_in_other_float16_reductions(method, count):
    assert "Alarm clock" in script("ucc", 2, "reduction", method, "float16", str(count), ALARM_SECONDS="2")


def test_ucc_reads_the_counts_that_mpi4py_has_freed():
    assert answers(script("ucc", 3, "ragged_in_flight", "Iallgatherv")) == [str([1.0] * 6)] * 3
    # What lies in freed memory decides whether that is a wrong result, a crash or a hang.
    output = script("ucc", 3, "ragged_in_flight", "Ireduce_scatter", ALARM_SECONDS="5")
    assert "Traceback" not in output and "rank 0: [1.0]" not in output


def test_a_call_is_uccs_only_if_it_was_offered_and_not_taken_back():
    offered = "[host:1] coll_ucc_bcast.c:1 - mca_coll_ucc_bcast() running ucc bcast\n"
    assert not why_not_ucc(offered)
    assert "did not offer" in why_not_ucc("")
    assert "took this call back" in why_not_ucc(offered + offered.replace("running ucc", "running fallback"))


def test_a_call_that_another_component_ran_is_no_pass_of_ucc(collconf):
    adapter_of("ucc")
    own = ["allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-async/cpu/w2"]
    others = [
        "allreduce/sum-bool/cpu/w2",
        "allreduce/sum-bool-async/cpu/w2",
        "broadcast/float32-empty/cpu/w2",
    ]
    run = collconf.run(f"--backend={UCC}", cases=own + others)
    verdicts = {case: record["verdict"] for case, record in run.cases.items()}
    assert verdicts == dict.fromkeys(own, "pass") | dict.fromkeys(others, "unsupported")


def test_ucc_does_not_start_without_its_component(collconf):
    adapter_of("ucc")
    off = {"OMPI_MCA_coll_ucc_enable": "0"}
    run = collconf.run(f"--backend={UCC}", cases=["allreduce/sum-float32/cpu/w2"], env=off)
    assert run.code == 4 and "UCC's component is not in use" in run.output


def test_ucc_does_not_start_on_another_mpi():
    adapter_of("mpich")
    with pytest.raises(ImportError, match="not an Open MPI with UCC"):
        load_adapter(UCC).describe()
