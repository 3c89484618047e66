"""What every standalone script has around its steps."""

FRAME = '''\
{header}
import contextlib
import os
import pickle
import sys
import tempfile
import time
from math import inf, nan

import torch
import torch.multiprocessing as mp
{imports}

WORLD_SIZE = {world}
TIMEOUT = {timeout}
wrong, buffers = [], {{}}


def tensor(values, dtype, shape, strides=None, offset=0):
    """The values, repeated to fill the shape, as a view of a larger storage that is otherwise `filler`."""
    dense = torch.empty(shape, dtype=dtype)
    strides = strides or dense.stride()
    cells = offset + dense.numel() + sum(n * s for n, s in zip(shape, strides)) + 8
    view = filler(cells, dtype).as_strided(shape, strides, offset).detach()
    if dense.numel():
        flat = torch.tensor(values, dtype=dtype).repeat(-(-dense.numel() // len(values)))[: dense.numel()]
        once = tuple(slice(None) if stride else slice(1) for stride in strides)
        view[once] = flat.view(shape)[once].to(device)
    return view


def filler(cells, dtype):
    return ((torch.arange(cells) * (rank + 2) + rank) % 13 + 1).to(device=device, dtype=dtype)


def memory(size):
    return torch.zeros(size + -size % 16, dtype=torch.uint8, device=device)


def placed(buffer, tensors, starts):
    """Copies of the tensors, as views of one buffer."""
    return [
        buffer.view(t.dtype).as_strided(t.shape, t.stride(), start + t.storage_offset()).copy_(t)
        for t, start in zip(tensors, starts)
    ]


def listed(results):
    return [results] if torch.is_tensor(results) else list(results)


def check(what, actual, expected, tolerance=0):
    a, e = (t.detach().cpu() for t in (actual, expected))
    if a.dtype == torch.bool:
        a, e = a.view(torch.uint8), e.view(torch.uint8)
    elif a.is_floating_point() or a.is_complex():
        a, e = (t.to(torch.complex128 if t.is_complex() else torch.float64) for t in (a, e))
    close = (a - e).abs() <= tolerance if a.shape == e.shape and torch.is_tensor(tolerance) else False
    if a.shape != e.shape or not ((a == e) | (a != a) & (e != e) | close).all():
        wrong.append(f"rank {{rank}} {{what}}:\\n  expected {{e}}\\n  actual   {{a}}")


def check_outside(what, view):
    if hasattr(view, "returned"):
        return
    storage = torch.empty(0, dtype=view.dtype, device=device).set_(view.untyped_storage())
    outside = torch.ones(len(storage), dtype=torch.bool)
    outside[torch.arange(len(storage)).as_strided(view.shape, view.stride(), view.storage_offset())] = False
    check(f"storage outside {{what}}", storage[outside], filler(len(storage), view.dtype)[outside])


def main(index, directory, meet):
    global rank, device
    rank, device = index, {device}
{body}
    if wrong:
        print("\\n".join(wrong), flush=True)
    meet.wait()
    os._exit(1 if wrong else 0)


{start}'''

FORKED_START = """\
if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        arguments = directory, mp.get_context("fork").Barrier(WORLD_SIZE)
        ranks = mp.start_processes(main, arguments, WORLD_SIZE, join=False, start_method="fork")
        deadline = time.monotonic() + 120
        try:
            while not ranks.join(1):
                if time.monotonic() > deadline:
                    sys.exit("no answer within 120 s")
        except (mp.ProcessExitedException, mp.ProcessRaisedException) as error:
            sys.exit(str(error))
        finally:
            for process in ranks.processes:
                process.kill()
    print("right on every rank")
"""
