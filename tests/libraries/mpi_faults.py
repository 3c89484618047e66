"""The faults in mpi.toml and ucc.toml that need a tuning variable or UCC, shown with mpi4py and numpy alone.

    mpiexec -n 3 python mpi_faults.py broadcast 1

Each rank prints what it got. test_mpi.py has the variables and the number of ranks for each fault.
"""

import os
import signal
import sys
import time

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size


def broadcast(root):
    """Right: 0 to 5, on every rank."""
    data = np.arange(6) if rank == int(root) else np.full(6, -1)
    world.Ibcast(data, int(root)).Wait()
    return data.tolist()


def ragged_reduce_scatter(method):
    """Rank r gets r + 1 sums. Right: each is the number of ranks."""
    counts, result = list(range(1, size + 1)), np.zeros(rank + 1)
    data = np.ones(sum(counts))
    if request := getattr(world, method)(data, result, counts):
        request.Wait()
    return result.tolist()


def ragged_in_flight(method):
    """Rank r's block is r + 1 ones, and rank 0's call returns before the others begin. Right: all ones."""
    counts = list(range(1, size + 1))
    whole, own = np.zeros(sum(counts)), np.ones((rank + 1) * size)
    arguments = {
        "Iallgatherv": (own[: rank + 1], [whole, counts]),
        "Ialltoallv": ([own, [rank + 1] * size], [whole, counts]),
        "Ireduce_scatter": (np.ones(sum(counts)), whole[: rank + 1], counts, MPI.MAX),
    }[method]
    if rank:
        world.recv(source=0)
    request = getattr(world, method)(*arguments)
    for peer in () if rank else range(1, size):
        world.send("posted", peer)
    request.Wait()
    return (whole[: rank + 1] if method == "Ireduce_scatter" else whole).tolist()


def allgather():
    """Right: the ranks, in order."""
    result = np.zeros(size, int)
    world.Allgather(np.array([rank]), result)
    return result.tolist()


def reduction(method, dtype, count):
    """A sum of r + 1. Right, on two ranks: 3, but for rank 1 of a reduce."""
    data, result = np.full(int(count), rank + 1, dtype), np.zeros(int(count), dtype)
    if method == "Allreduce":
        world.Allreduce(MPI.IN_PLACE, result := data)
    else:
        getattr(world, method)(data, result if method == "Reduce" else result[: int(count) // size])
    return float(result[0])


def bfloat16_sum():
    """1 + 2 in the bytes of bfloat16, as mpi4py passes such a tensor. Right: 3."""
    data = np.array([rank + 1], "float32")
    world.Allreduce(MPI.IN_PLACE, [data.view("uint16")[1:], MPI.BYTE])
    return float(data[0])


def empty_requests():
    """Right: none of the requests is left, once a later collective has come and gone."""
    data = np.zeros(0)
    requests = {
        "allreduce": world.Iallreduce(MPI.IN_PLACE, data, MPI.SUM),
        "allgather": world.Iallgather(data, data),
        "alltoall": world.Ialltoall(data, data),
        "broadcast": world.Ibcast(data),
        "gather": world.Igather(data, data),
        "reduce": world.Ireduce(data, data),
        "scatter": world.Iscatter(data, data),
    }
    world.Barrier()
    end = time.monotonic() + 1
    while time.monotonic() < end and not MPI.Request.Testall(list(requests.values())):
        pass
    return [name for name, request in requests.items() if not request.Test()]


if __name__ == "__main__":
    world.Barrier()
    # A rank that hangs is ended by the alarm.
    signal.alarm(int(os.environ.get("ALARM_SECONDS", "30")))
    try:
        got = globals()[sys.argv[1]](*sys.argv[2:])
    except MPI.Exception as error:
        got = " ".join(str(error).split())
    os.write(1, f"rank {rank}: {got}\n".encode())
