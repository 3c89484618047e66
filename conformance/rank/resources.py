"""Counting a rank's descriptors, threads, children and memory, to find leaks."""

import contextlib
import ctypes
import gc
import time

import psutil

from conformance.rank.guarded_tensor import ALLOCATIONS


def count_resources() -> dict[str, int]:
    gc.collect()
    with contextlib.suppress(AttributeError):
        # Memory that is free, but that glibc has kept, is no leak.
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    memory = process.memory_info()
    return {
        "descriptors": process.num_fds(),
        "threads": process.num_threads(),
        "child processes": len(process.children(recursive=True)),
        "MiB of memory": (memory.rss - memory.shared) >> 20,
        "pinned tensors": len(ALLOCATIONS),
    }


def settled_counts(limits: dict[str, int]) -> dict[str, int]:
    """A library may let go of things in the background, so give the counts time to fall to the limits."""
    deadline = time.monotonic() + 3
    while True:
        counts = count_resources()
        if all(counts[name] <= limit for name, limit in limits.items()) or time.monotonic() > deadline:
            return counts
        time.sleep(0.05)
