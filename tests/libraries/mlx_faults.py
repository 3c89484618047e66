"""MLX's known failures, with MLX alone: `python mlx_faults.py NAME` prints what rank 0 sees, a line a step."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile

import mlx.core as mx

#: Seconds after which a step that takes a millisecond counts as hung.
HUNG = 3


def step(function):
    signal.alarm(HUNG)
    try:
        print(function(), flush=True)
    except RuntimeError as error:
        print(error, flush=True)
    signal.alarm(0)


def join():
    return mx.distributed.init(strict=True, backend="ring")


def all_sum():
    return mx.distributed.all_sum(mx.ones(1)).tolist()


def nan_max(rank):
    join()
    nan = float("nan")
    print(mx.distributed.all_max(mx.array([[nan, 1, nan, 1], [1, nan, 1, nan]][rank])).tolist())


def lost_peer(rank):
    join()
    print(all_sum(), flush=True)
    if rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    for _ in range(3):
        step(all_sum)


def lost_in_flight(rank):
    """Two calls are pending when the peer dies. The later is read first, so that both have failed by then."""
    join()
    print(all_sum(), flush=True)
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    results = [mx.distributed.all_gather(mx.array([rank + 5.0])) for _ in range(2)]
    for result in results:
        mx.async_eval(result)
    for result in reversed(results):
        step(lambda result=result: "right" if result.tolist() == [5, 6] else "wrong data")


def absent_peer(rank):
    if rank == 0:
        step(join)


def scalar_alone(rank):
    print(mx.distributed.all_gather(mx.array(1.0)).shape)


SIZES = {nan_max: 2, lost_peer: 3, lost_in_flight: 2, absent_peer: 2, scalar_alone: 1}


def launch(name):
    size = SIZES[globals()[name]]
    with contextlib.ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(size)]
        hosts = [[f"127.0.0.1:{each.getsockname()[1]}"] for each in free]
    with tempfile.NamedTemporaryFile("w") as hostfile:
        json.dump(hosts, hostfile)
        hostfile.flush()
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, name, str(rank)],
                env=os.environ | ({"MLX_HOSTFILE": hostfile.name, "MLX_RANK": str(rank)} if size > 1 else {}),
                stdout=subprocess.DEVNULL if rank else None,
            )
            for rank in range(size)
        ]
        if ranks[0].wait() == -signal.SIGALRM:
            print("hung")
        for rank in ranks:
            rank.kill()
            rank.wait()


if __name__ == "__main__":
    if sys.argv[2:]:
        globals()[sys.argv[1]](int(sys.argv[2]))
    else:
        launch(sys.argv[1])
