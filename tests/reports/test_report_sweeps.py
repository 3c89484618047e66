"""The columns of a sweep, of several NCCLs, and of shared GPUs."""

from click.testing import CliRunner
from msgspec.structs import replace
from synthetic_results import case, failed, torchs_fault, workload, write

from reports.analysis.model import assess
from reports.commands import diff
from reports.reading.files import read_all
from reports.records import Library
from reports.rendering.markdown import report_markdown
from reports.rendering.terminal import summary

SUM, COPY = case(), case("broadcast/float32/cpu/w2")


def sweep(path, **columns):
    return write(
        path, [replace(r, backend=f"mpi (ALGO={name})") for name, own in columns.items() for r in own]
    )


def nccl(path, day=1, implementation="legacy", nccl="2.27.5", driver="580", shared=False):
    details = {"nccl": nccl, "cuda": "13.0", "driver": driver}
    return write(
        path,
        [case(backend="nccl")],
        library=Library("torch", "2.13.0", "/torch", {}, implementation, details),
        started=f"2026-03-0{day}T02:00:00Z",
        machine={"accelerators": ["H100"]},
        options={"share_devices": shared},
    )


def texts(*paths):
    return summary(paths, width=200, colour=False), report_markdown(assess(read_all(paths))).replace("**", "")


def titles(*paths):
    return [column.title for column in assess(read_all(paths)).columns]


def test_a_sweep_has_a_column_for_each_value_and_says_where_they_differ(tmp_path):
    refused = replace(COPY, verdict="unsupported")
    path = sweep(tmp_path / "run", ring=[SUM, COPY], tree=[failed(SUM), COPY], flat=[SUM, refused])
    assert titles(path) == ["mpi (ALGO=flat)", "mpi (ALGO=ring)", "mpi (ALGO=tree)"]
    for text in texts(path):
        assert "The 3 columns of mpi differ in 2 of the 2 cases compared." in text
        assert "✗ 1 case of allreduce fails only with ALGO=tree" in text
        assert "⊘ 1 case of broadcast is refused only with ALGO=flat" in text


def test_a_known_failure_does_not_hide_a_new_one_in_one_column(tmp_path):
    path = sweep(tmp_path / "run", ring=[failed(SUM, known=True)], tree=[failed(SUM, None, "crash")])
    assert "fails everywhere, but unexpectedly only with ALGO=tree" in texts(path)[0]


def test_skips_and_torchs_faults_are_no_difference(tmp_path):
    ring = [SUM, COPY, workload("dtensor", variant="uneven")]
    path = sweep(tmp_path / "run", ring=ring, tree=[SUM, replace(COPY, verdict="skipped"), torchs_fault()])
    assert "The 2 columns of mpi fail and refuse the same cases, of 1 compared." in texts(path)[0]


def test_the_terminal_gives_like_columns_once(tmp_path):
    terminal, _ = texts(sweep(tmp_path / "run", a=[SUM], b=[SUM], c=[failed(SUM)]))
    assert terminal.count("right?") == 2 and "mpi (ALGO=a), with 1 column like it" in terminal


def test_each_nccl_has_a_column_and_another_driver_does_not(tmp_path):
    first = nccl(tmp_path / "first")
    assert titles(first, nccl(tmp_path / "b", 2, implementation="nccl2")) == ["nccl (legacy)", "nccl (nccl2)"]
    newer = nccl(tmp_path / "newer", 2, nccl="2.28.3")
    assert titles(first, newer) == ["nccl with nccl 2.27.5", "nccl with nccl 2.28.3"]
    assert [len(points) for points in assess(read_all([first, newer])).trends.values()] == [2]
    assert titles(first, nccl(tmp_path / "d", 2, driver="590")) == ["nccl"]
    for text in texts(first):
        assert "implementation legacy, nccl 2.27.5, cuda 13.0, driver 580" in text


def test_shared_gpus_are_shown_and_kept_apart(tmp_path):
    own, shared = nccl(tmp_path / "own"), nccl(tmp_path / "shared", 2, shared=True)
    assert titles(own, shared) == ["nccl", "nccl with shared GPUs"]
    assert not assess(read_all([own, shared])).trends
    assert all("with shared GPUs" in text for text in texts(shared))
    assert not any("shared" in text for text in texts(own))
    assert (
        "ranks shared GPUs only in the new results"
        in CliRunner().invoke(diff, [str(own), str(shared)]).output
    )
