"""MPI's collectives, each held to having run in UCC.

When UCC turns a call down or fails in it, Open MPI quietly repeats the call in its next component. Only the
log of `coll/ucc` tells, so every call reads its own part of that log.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

from backends.mpi.calls import Collectives
from conformance import Handle, Request


class ComponentLog:
    """Open MPI's diagnostic output, in memory. Make it before MPI starts, which reads the variables once."""

    def __init__(self) -> None:
        self.descriptor = os.memfd_create("openmpi-log")
        # Level 3 names the component that runs each call, and 5 adds why UCC was passed over.
        os.environ.update(OPAL_OUTPUT_STDERR_FD=str(self.descriptor), OMPI_MCA_coll_ucc_verbose="5")

    def end(self) -> int:
        return os.fstat(self.descriptor).st_size

    def since(self, offset: int) -> str:
        return os.pread(self.descriptor, self.end() - offset, offset).decode(errors="replace")


def why_not_ucc(log: str) -> str:
    """From what one call logged: why its result is not UCC's, or an empty string if it is."""
    if "running ucc " not in log:
        return "Open MPI did not offer this call to UCC"
    if "running fallback " not in log:
        return ""
    reasons = re.findall(r"\(\) (.*(?:not supported|failed).*)", log)
    return f"Open MPI took this call back from UCC: {reasons[0] if reasons else 'UCC turned it down'}"


class _NotUcc(Handle):
    """A call that another component has begun. It still holds the buffers, so it is finished first."""

    def __init__(self, handle: Handle, why: str) -> None:
        self.handle, self.why = handle, why

    def wait(self) -> Any:
        self.handle.wait()
        raise NotImplementedError(self.why)

    def done(self) -> bool:
        return self.handle.done()


class UccGroup(Collectives):
    """UCC has no scans and no messages."""

    def __init__(self, comm: Any, log: ComponentLog) -> None:
        super().__init__(comm)
        self.log = log

    def _run(self, r: Request, name: str, *arguments: Any, result: Callable[[], Any] = lambda: None) -> Any:
        start = self.log.end()
        returned = super()._run(r, name, *arguments, result=result)
        if not (why := why_not_ucc(self.log.since(start))):
            return returned
        if r.asynchronous:
            return _NotUcc(returned, why)
        raise NotImplementedError(why)
