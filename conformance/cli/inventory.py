"""Which backends can run on this machine."""

import contextlib
from collections.abc import Iterator

from conformance.adapter.registry import locate, registered
from conformance.errors import UsageError
from conformance.execute.startup import describe
from conformance.pool.node import ForkserverProcess
from conformance.protocol.messages import RankSettings


def inventory() -> Iterator[str]:
    names = registered()
    width = max(map(len, names), default=0) + 2
    # One forkserver does for all, since each adapter is loaded in a child of its own.
    with contextlib.closing(ForkserverProcess(RankSettings(("", "", "")))) as server:
        node = server.node()
        for name in names:
            try:
                library = describe(node, [], 60, locate(name)).library
                status = f"{library.name} {library.version}".strip() or "installed"
            except UsageError as error:
                _, needs, parameter = str(error).partition("it needs an argument: add ")
                status = f"use as {name}{parameter}" if needs else f"not available: {error}"
            yield name.ljust(width) + status.replace("\n", "\n" + " " * width)
