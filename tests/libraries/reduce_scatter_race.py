"""A race in Gloo's halving-doubling reduce_scatter, without the suite: python reduce_scatter_race.py jax|horovod

A rank copies its result over the block that it is still sending to rank 0. The ranks share a core here, and rank 0
is late and has the lower priority, so that it is slow to receive. It prints the first wrong result, and exits with 1.
It may take a few runs.
"""

import multiprocessing
import os
import socket
import sys
import threading
import time

import numpy as np

RANKS = 4

#: Gloo sizes a socket's buffer by one message, and then a message of twice that size only just fails to fit.
LENGTHS = [length for bits in range(16, 20) for length in [2 ** (bits - 1) + 64] + [2**bits] * 150]


def with_jax(rank, port):
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, RANKS, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    mesh, spec = jax.sharding.Mesh(jax.devices(), ("i",)), jax.P("i")
    mapped = jax.jit(
        jax.shard_map(
            lambda x: jax.lax.psum_scatter(x, "i", tiled=True), mesh=mesh, in_specs=spec, out_specs=spec
        )
    )
    return lambda mine: mapped(
        jax.make_array_from_process_local_data(jax.NamedSharding(mesh, spec), mine)
    ).addressable_data(0)


def with_horovod(rank, port):
    import horovod.torch as hvd
    import torch

    settings = f"""RANK={rank} SIZE={RANKS} LOCAL_RANK={rank} LOCAL_SIZE={RANKS} CROSS_RANK=0 CROSS_SIZE=1
    HOSTNAME=localhost CONTROLLER=gloo CPU_OPERATIONS=gloo GLOO_IFACE=lo
    GLOO_RENDEZVOUS_ADDR=127.0.0.1 GLOO_RENDEZVOUS_PORT={port}"""
    os.environ.update(f"HOROVOD_{each}".split("=") for each in settings.split())
    hvd.init()
    return lambda mine: hvd.reducescatter(torch.from_numpy(mine), op=hvd.Sum)


def port_for(library):
    if library == "jax":
        with socket.create_server(("127.0.0.1", 0)) as free:
            return free.getsockname()[1]
    from horovod.runner.http.http_server import RendezvousHandler, RendezvousHTTPServer

    server = RendezvousHTTPServer(("127.0.0.1", 0), RendezvousHandler, False)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_address[1]


def main(library, rank, port):
    reduce_scatter = {"jax": with_jax, "horovod": with_horovod}[library](rank, port)
    for thread in map(int, os.listdir("/proc/self/task")):
        os.sched_setaffinity(thread, {min(os.sched_getaffinity(0))})
        os.setpriority(os.PRIO_PROCESS, thread, 10 if rank == 0 else 0)
    for turn, length in enumerate(LENGTHS):
        time.sleep(0.01 if rank == 0 else 0)
        result = np.asarray(reduce_scatter(np.full(length, rank + 1, np.float32)))
        if len(wrong := result[result != 10]):
            print(
                f"call {turn}: 1 + 2 + 3 + 4 is {wrong[0]} in {len(wrong)} elements on rank {rank}",
                flush=True,
            )
            os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    port, spawn = port_for(sys.argv[1]), multiprocessing.get_context("spawn")
    ranks = [spawn.Process(target=main, args=(sys.argv[1], rank, port)) for rank in range(RANKS)]
    for each in ranks:
        each.start()
    ranks[0].join()
    for each in ranks:
        each.kill()
    sys.exit(ranks[0].exitcode)
