"""Whom a 30 s soak on 4 ranks names: python benchmarks/soak_culprits.py healthy Late CorruptInput CorruptOutput link host

The capitalised ones are adapters of tests/fixtures/bad_nodes.py. `link` and `host` slow a path between four network
namespaces down to 20 Mbit/s, which needs root and iproute2.
"""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

BAD_NODES = Path(__file__).parent.parent / "tests" / "fixtures" / "bad_nodes.py"
SOAK = [sys.executable, "-m", "conformance", "soak", "--duration=30s", "--sizes=8:1MiB", "--world-sizes=4"]
#: From the range that is set aside for tests.
ADDRESS = "192.0.2.{}"


@contextlib.contextmanager
def hosts(slow: str) -> Iterator[list[str]]:
    """Four namespaces, with a wire between each two."""
    names = [f"collconf-{secrets.token_hex(4)}" for _ in range(4)]
    commands = [f"ip netns add {name}" for name in names]
    for a, name in enumerate(names):
        commands += [f"ip -n {name} link set lo up"]
        commands += [
            f"ip -n {name} link add to{b} type veth peer name to{a} netns {names[b]}" for b in range(a + 1, 4)
        ]
    for a, name in enumerate(names):
        for b in set(range(4)) - {a}:
            commands += [
                f"ip -n {name} addr add {ADDRESS.format(a + 1)} peer {ADDRESS.format(b + 1)} dev to{b}",
                f"ip -n {name} link set to{b} up",
            ]
            if {a, b} == {1, 3} if slow == "link" else 2 in (a, b):
                commands += [f"tc -n {name} qdisc add dev to{b} root tbf rate 20mbit burst 4kb latency 1s"]
    try:
        for command in commands:
            subprocess.run(command.split(), check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


def across_hosts(slow: str, command: list[str]) -> None:
    job = {
        "SLURM_STEP_NUM_TASKS": "4",
        "COLLCONF_ADDRESS": ADDRESS.format(1),
        "COLLCONF_SECRET": secrets.token_hex(),
    }
    with hosts(slow) as names:
        nodes = [
            subprocess.Popen(
                ["ip", "netns", "exec", name, *command],
                env=os.environ | job | {"SLURM_PROCID": str(place)},
                stdout=subprocess.DEVNULL,
            )
            for place, name in enumerate(names)
        ]
        for node in nodes:
            node.wait()


if __name__ == "__main__":
    for what in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as directory:
            command = [
                *SOAK,
                f"--report-dir={directory}",
                *[f"--backend={BAD_NODES}:{what}"] * what[0].isupper(),
            ]
            if what in ("link", "host"):
                across_hosts(what, command)
            else:
                subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
            *_, summary, end = map(json.loads, Path(directory, "results.jsonl").read_text().splitlines())
        said = "; ".join([*summary.get("suspects", ()), *summary.get("remarks", ())])
        print(
            f"{what}: exit {end['exit_code']}, {summary['calls']} calls, load {os.getloadavg()[0]:.0f}: {said}",
            flush=True,
        )
