"""A backend that has been started, as every xdist worker is told of it."""

from msgspec import Struct

from conformance.adapter.capabilities import Capabilities
from conformance.known.failures import Entry
from conformance.pool.node import Node
from conformance.protocol.messages import Description


class Target(Struct):
    #: What `--backend` takes, and what results call it.
    spec: str
    description: Description
    nodes: list[Node]
    devices: list[str]
    known: list[Entry] = []

    @property
    def capabilities(self) -> Capabilities:
        return self.description.capabilities
