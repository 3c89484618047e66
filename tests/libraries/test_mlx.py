import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("mlx"), reason="needs MLX")

SEEN = {
    "nan_max": ["[1.0, nan, nan, 1.0]"],
    "lost_peer": ["[3.0]", "[ring] connection to a peer was lost", "hung"],
    "lost_in_flight": ["[2.0]", "[ring] connection to a peer was lost", "wrong data"],
    "absent_peer": ["hung"],
    "scalar_alone": ["()"],
}


@pytest.mark.parametrize("name", SEEN)
def test_mlx_alone_has_the_known_failures(name):
    script = Path(__file__).with_name("mlx_faults.py")
    output = subprocess.check_output([sys.executable, script, name], text=True, timeout=300)
    assert output.splitlines() == SEEN[name]


def test_the_suite_finds_them_and_knows_the_ring(collconf):
    nan = "allreduce/max-float32-nan/cpu/w2"
    expected = {
        nan: "pass",
        "fault/allreduce-kill-between-leaf/cpu/w3": "hang",
        "sendrecv/ring-bfloat16-column/cpu/w4": "pass",
        "allreduce/min-int32-scalar-offset/cpu/w2": "pass",
        "allreduce/min-bfloat16-scalar-offset/cpu/w2": "pass",
        "sendrecv/mesh-float32/cpu/w4": "unsupported",
    }
    run = collconf.run("--backend=mlx", cases=expected)
    assert {case: record["verdict"] for case, record in run.cases.items()} == expected
    assert run.cases[nan]["advisories"] == ["values.nan_minmax"]
    assert run.code == 0
