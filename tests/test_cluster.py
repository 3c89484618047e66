"""Several machines: real torchrun across two network namespaces, and what goes wrong between nodes."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
import uuid

import pytest

from conftest import until

PASSES, DIGS_IN = "allreduce/sum-float32/cpu/w2", "allreduce/sum-float32-n112/cpu/w3"
SECRET = "0123456789abcdef"
#: From the range that is set aside for tests; they exist only inside the namespaces made below.
ADDRESSES = ("192.0.2.1", "192.0.2.2")


@pytest.fixture
def namespaces():
    names = [f"collconf-{uuid.uuid4().hex[:8]}" for _ in ADDRESSES]
    if (
        not shutil.which("ip")
        or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode
    ):
        pytest.skip("making network namespaces needs root and iproute2")
    commands = [
        f"netns add {names[1]}",
        f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}",
    ]
    for name, address in zip(names, ADDRESSES, strict=True):
        commands += [
            f"-n {name} {each}"
            for each in (f"addr add {address}/24 dev wire", "link set wire up", "link set lo up")
        ]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def test_torchrun_across_two_namespaces_with_faults(collconf, namespaces):
    cases = [
        "alltoall/uneven-int64/cpu/w4",
        "late/barrier-blocking-world/cpu/w2",
        "fault/allreduce-kill-between-root/cpu/w3",
        "fault/allgather-partition-between-root/cpu/w2",
        "recovery/recreate-kill-replaced/cpu/w3",
    ]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        f"--master-addr={ADDRESSES[0]}",
        "--no-python",
    ]
    nodes = [
        collconf.start(
            "run",
            *(f"--case={case}" for case in cases),
            prefix=["ip", "netns", "exec", name, *torchrun, f"--node-rank={place}"],
            env={"COLLCONF_SECRET": SECRET},
        )
        for place, name in enumerate(namespaces)
    ]
    first, second = map(collconf.finish, nodes)
    assert (first.code, second.code) == (0, 0), first.output + second.output
    assert {case: record["verdict"] for case, record in first.cases.items()} == dict.fromkeys(cases, "pass")
    hosts = first.lines[0]["machine"]["nodes"]
    assert [rank["host"] for rank in first.cases[cases[2]]["ranks"]] == [
        hosts[0],
        hosts[1],
        hosts[0],
    ] and hosts[0] != hosts[1]
    assert first.cases[cases[3]]["detection_seconds"] > 0.9


@pytest.fixture
def srun(collconf):
    """Starts one node on loopback, with the variables that srun sets."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"

    def start(place, *arguments, **environment):
        launcher = {"SLURM_PROCID": str(place), "SLURM_STEP_NUM_TASKS": "2"}
        return collconf.start(
            "run",
            *arguments,
            env=launcher | {"COLLCONF_ADDRESS": address, "COLLCONF_SECRET": SECRET} | environment,
        )

    return start


def test_world_sizes_all_uses_every_slot_and_unused_nodes_are_named(collconf, srun):
    def run(sizes):
        nodes = [
            srun(place, "-n0", "--profile=smoke", "--case=barrier/plain/*", f"--world-sizes={sizes}")
            for place in (0, 1)
        ]
        first, second = map(collconf.finish, nodes)
        assert (first.code, second.code) == (0, 0)
        return first

    assert [record["world_size"] for record in run("all").records] == [2 * len(os.sched_getaffinity(0))]
    assert "no rank ran on" in run("1").output


def test_a_node_with_another_secret_never_joins(collconf, srun):
    first = srun(0, COLLCONF_JOIN_SECONDS="5")
    second = srun(1, COLLCONF_SECRET=SECRET[::-1], COLLCONF_JOIN_SECONDS="5")
    first, second = collconf.finish(first), collconf.finish(second)
    assert (first.code, second.code) == (4, 4) and "node 1 of 2 did not join" in first.output
    assert "COLLCONF_SECRET" in collconf.finish(srun(0, COLLCONF_SECRET="short")).output


def test_a_node_on_another_version_is_named(collconf, srun):
    other = collconf.directory / "other" / "collective_conformance-0.0.1.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: collective-conformance\nVersion: 0.0.1\n")
    nodes = [srun(0), srun(1, PYTHONPATH=str(other.parent))]
    first, _ = map(collconf.finish, nodes)
    assert first.code == 4 and "has collconf 0.0.1" in first.output


def test_a_lost_node_ends_the_run_and_keeps_its_results(collconf, srun, quirk):
    arguments = [
        f"--backend={quirk('Moody')}",
        f"--case={PASSES}",
        f"--case={DIGS_IN}",
        "--timeout-scale=100",
    ]
    nodes = [srun(place, *arguments) for place in (0, 1)]
    until(lambda: len(list(collconf.directory.glob("dug-in-*"))) == 3)
    nodes[1].kill()
    first, _ = map(collconf.finish, nodes)
    assert first.code == 3 and "was lost" in first.output and list(first.cases) == [PASSES]


def test_shards_merge_into_the_report_of_one_run(collconf):
    selection = ["--profile=smoke", "--case=barrier/*"]
    whole = collconf.run(*selection, report="whole")
    shards = [collconf.run(*selection, f"--shard={index}/2", report=f"shard{index}") for index in (1, 2)]
    assert (
        all(shard.records for shard in shards)
        and collconf("report", "shard1", "shard2", "-o", "merged").code == 0
    )
    assert (collconf.directory / "merged" / "badge.svg").read_text() == (
        whole.directory / "badge.svg"
    ).read_text()
    assert sorted([*shards[0].cases, *shards[1].cases]) == sorted(whole.cases)


@pytest.mark.parametrize("how", ["shell", "no secret", "flag"])
def test_variables_that_were_only_inherited_are_no_launch(collconf, how):
    inherited = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4", "COLLCONF_JOIN_SECONDS": "1"}
    inherited |= {} if how == "no secret" else {"COLLCONF_SECRET": SECRET, "COLLCONF_ADDRESS": "127.0.0.1:0"}
    arguments = ["run", f"--case={PASSES}", *["--local"] * (how == "flag")]
    if how == "shell":
        typed, collconf.command = shlex.join([*collconf.command, *arguments]), ["bash", "--norc", "-i"]
        shell = collconf.start(env=inherited, stdin=subprocess.PIPE, start_new_session=True)
        run = collconf.finish(shell, f"{typed}\n".encode())
    else:
        run = collconf(*arguments, env=inherited)
    assert run.code == 0 and list(run.cases) == [PASSES]
    assert ("on this machine alone" in run.output) == (how != "flag")
