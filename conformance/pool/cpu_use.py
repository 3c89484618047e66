"""Measuring whether ranks that are slow to answer were waiting for a core."""

from conformance.protocol.messages import Scheduling
from conformance.protocol.trace import CpuUse

#: For each process, its threads' counters as `Status.threads` has them.
Sample = list[dict[int, Scheduling]]
#: A thread that polls waits briefly and often on any busy machine. Only longer waits than this hold it up.
_LONG_WAIT_NS = 20e6


def cpu_use(before: Sample, after: Sample, window: float) -> CpuUse:
    start = {thread: counters for process in before for thread, counters in process.items()}
    total_ran = total_waited = 0
    for process in after:
        longest = 0
        for thread, now in process.items():
            then = start.get(thread, Scheduling())
            ran, waited, turns = now.ran - then.ran, now.waited - then.waited, now.turns - then.turns
            if then.runnable and now.sleeps == then.sleeps:
                # It never slept. The kernel's figure lacks the wait that it is still in, which may be all of it.
                waited = round(window * 1e9) - ran
            total_ran += ran
            if waited >= _LONG_WAIT_NS * turns:
                longest = max(longest, waited)
        total_waited += longest
    return CpuUse(window, total_ran / 1e9, total_waited / 1e9)
