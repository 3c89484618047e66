"""Shows each known failure of torchcomms' Gloo backend, with only torch and torchcomms.

    python torchcomms_faults.py [NAME ...]

For each fault it prints one line: the name, `SHOWN` or `absent`, and what every rank saw. The library's
own log goes to stderr.
"""

import multiprocessing
import os
import socket
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torchcomms

SUM = torchcomms.ReduceOp.SUM
HINTS = {"hostname": "127.0.0.1"}
TIMEOUT = timedelta(seconds=60)
#: Each fault's function, and what it should return on each rank.
FAULTS = {}


def right_is(*right):
    def register(function):
        FAULTS[function.__name__] = function, list(right)
        return function

    return register


def new_comm(store, **options):
    hints = HINTS if options else HINTS | {"persistent_store": "true"}
    cpu = torch.device("cpu")
    return torchcomms.new_comm(
        "gloo", cpu, name="world", timeout=TIMEOUT, store=store, hints=hints, **options
    )


@right_is([1, 1], [2, 2])
def reduce_scatter_single_overwrites_input(rank, store):
    data = torch.full((2,), rank + 1)
    new_comm(store).reduce_scatter_single(torch.zeros(1, dtype=data.dtype), data, SUM, async_op=False)
    return data.tolist()


@right_is([1] * 5, [2] * 5)
def reduce_scatter_v_overwrites_input(rank, store):
    data = torch.full((5,), rank + 1)
    blocks = list(data.split([2, 3]))
    new_comm(store).reduce_scatter_v(torch.zeros_like(blocks[rank]), blocks, SUM, async_op=False)
    return data.tolist()


@right_is([3, 1], [2, 3])
def reduce_scatter_in_place_overwrites_other_blocks(rank, store):
    data = torch.full((2,), rank + 1)
    new_comm(store).reduce_scatter_single(data[rank : rank + 1], data, SUM, async_op=False)
    return data.tolist()


def matrices(count):
    return [torch.ones(2, 3) for _ in range(count)]


@right_is(None, None)
def all_gather_of_matrices(rank, store):
    new_comm(store).all_gather(matrices(2), torch.ones(2, 3), async_op=False)


@right_is(None, None)
def gather_of_matrices(rank, store):
    new_comm(store).gather(matrices(2 if rank == 0 else 0), torch.ones(2, 3), 0, async_op=False)


@right_is(None, None)
def all_to_all_of_matrices(rank, store):
    new_comm(store).all_to_all(matrices(2), matrices(2), async_op=False)


@right_is(None, None)
def reduce_scatter_of_matrices(rank, store):
    new_comm(store).reduce_scatter(torch.ones(2, 3), matrices(2), SUM, async_op=False)


@right_is(1, 1)
def sum_of_bools(rank, store):
    flag = torch.tensor([True])
    new_comm(store).all_reduce(flag, SUM, async_op=False)
    return flag.view(torch.uint8).item()


@right_is([1.0], [1.0])
def negation_is_ignored(rank, store):
    # The imaginary part of a conjugate is a view that is negated only when it is read.
    data = torch.tensor([-1j]).conj().imag if rank == 0 else torch.zeros(1)
    new_comm(store).broadcast(data, 0, async_op=False)
    return data.tolist()


@right_is(2, 2)
def split_after_sitting_one_out(rank, store):
    world = new_comm(store)
    world.split([0] if rank == 0 else [], "first", HINTS, TIMEOUT)
    world.barrier(async_op=False)
    return world.split([0, 1], "second", HINTS, timedelta(seconds=2)).get_size()


@right_is(0, 1)
def reconfigure_ignores_order(rank, store):
    comm = new_comm(store, enable_reconfigure=True)
    store.set(f"handle{rank}", comm.get_init_handle())
    handles = [store.get(f"handle{each}").decode() for each in range(2)]
    # The first in the list arrives last: it waits until the other has written to the store.
    keys = store.num_keys()
    if rank == 0:
        store.set("go", "")
        while store.num_keys() <= keys + 1:
            time.sleep(0.01)
    else:
        store.wait(["go"])
    comm.reconfigure(1, handles, TIMEOUT).wait_blocking()
    return comm.get_rank()


def run_rank(function, rank, size, listener, seen):
    os.environ.update(TORCHCOMM_RANK=str(rank), TORCHCOMM_SIZE=str(size))
    # Left to bind by itself, a TCPStore listens on every interface.
    serving = {"is_master": True, "master_listen_fd": listener.fileno()} if rank == 0 else {}
    store = dist.TCPStore(*listener.getsockname(), timeout=TIMEOUT, wait_for_workers=False, **serving)
    try:
        seen.send(function(rank, store))
    except Exception as error:
        seen.send(f"{type(error).__name__}: {str(error).splitlines()[0]}")
    # Rank 0's store must outlive the others' calls.
    seen.recv()


def show(name):
    function, right = FAULTS[name]
    forked = multiprocessing.get_context("fork")
    pipes = [forked.Pipe() for _ in right]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for rank, (_, theirs) in enumerate(pipes):
            arguments = function, rank, len(right), listener, theirs
            forked.Process(target=run_rank, args=arguments, daemon=True).start()
            theirs.close()
    seen = [ours.recv() for ours, _ in pipes]
    for process in forked.active_children():
        process.kill()
        process.join()
    print(name, "absent" if seen == right else "SHOWN", f"expected {right}, got {seen}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or FAULTS:
        show(name)
