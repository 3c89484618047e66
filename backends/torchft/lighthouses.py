"""A Lighthouse for each world: replicas that share one are put into the same quorum."""

from datetime import timedelta
from typing import Any

import psutil

#: How long the next quorum waits for a replica that has gone silent.
_HEARTBEAT_TIMEOUT_MS = 500
#: And for one that is alive but does not join. A Manager must wait longer than this for its quorum.
JOIN_TIMEOUT = timedelta(seconds=1)
#: The replicas of this many of the newest worlds may still be starting.
_RECENT = 16


class Lighthouses:
    def __init__(self) -> None:
        self._by_port: dict[int, Any] = {}

    def open(self, host: str) -> int:
        """Start one, and return its port."""
        from torchft.coordination import LighthouseServer

        self._close_deserted()
        server = LighthouseServer(
            bind=f"{host}:0",
            min_replicas=1,
            join_timeout_ms=JOIN_TIMEOUT // timedelta(milliseconds=1),
            heartbeat_timeout_ms=_HEARTBEAT_TIMEOUT_MS,
        )
        # Its address has the machine's name, whatever it is bound to.
        port = int(server.address().rpartition(":")[2])
        self._by_port[port] = server
        return port

    def _close_deserted(self) -> None:
        """Each holds threads and descriptors, and a run makes hundreds. A live Manager stays connected."""
        used = {each.laddr.port for each in psutil.Process().net_connections("tcp") if each.raddr}
        for port in set(list(self._by_port)[:-_RECENT]) - used:
            self._by_port.pop(port).shutdown()
