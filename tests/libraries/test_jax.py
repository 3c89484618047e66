import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")


def test_jax_alone_has_the_known_failures():
    script = Path(__file__).with_name("jax_faults.py")
    seen = json.loads(subprocess.check_output([sys.executable, script], timeout=300).splitlines()[-1])
    assert 8192 in seen.pop("float16 psum_scatter of 8192 and 20480, both ways round")
    assert seen == {
        "float16 psum of 8192 and 20480": "8192.0",
        "float16 psum of 20480 and 8192": "28672.0",
        "float8_e5m2 psum of 8192 and 20480": "8192.0",
        "float16 pmax of 8192 and 28672": "8192.0",
        "pmax of 1 and nan": "1.0",
        "broadcast of -0.0, a denormal and a NaN": ["0x0", "0x0", "0x7fc00001"],
        "broadcast of float8_e8m0fnu": ["0xff", "0x7f"],
        **{f"{name} of NaNs": ["0x7fc0", "0x7f"] for name in ("all_gather", "all_to_all", "ppermute")},
    }


def test_the_suite_finds_them_and_holds_jax_to_its_result_dtypes(collconf):
    nan = "allreduce/max-float32-nan/cpu/w2"
    wrong = ["allreduce/sum-float8_e5m2-n1000/cpu/w2", "broadcast/float32-zeros/cpu/w2"]
    right = ["allreduce/sum-bool/cpu/w2", "allreduce/avg-int32/cpu/w2", "sendrecv/ring-float32-column/cpu/w2"]
    # JAX refuses only the empty one of its members.
    fused = "coalesced/allgather-fused-shape-blocking/cpu/w2"
    run = collconf.run("--backend=jax", cases=[nan, fused, *wrong, *right])
    verdicts = {case: record["verdict"] for case, record in run.cases.items()}
    assert verdicts.pop(fused) == "unsupported"
    assert verdicts == dict.fromkeys([nan, *right], "pass") | dict.fromkeys(wrong, "fail")
    assert run.cases[nan]["advisories"] == ["values.nan_minmax"]
    assert run.code == 0


def test_jax_alone_outlives_its_initialization_timeout():
    script = """
import socket, threading, jax
with socket.create_server(("127.0.0.1", 0)) as free:
    address = f"127.0.0.1:{free.getsockname()[1]}"
threading.Timer(4, print, ["still waiting"], {"flush": True}).start()
jax.distributed.initialize(
    address, 2, 0, cluster_detection_method="deactivate", coordinator_bind_address=address, initialization_timeout=1
)
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert finished.returncode and "still waiting" in finished.stdout
