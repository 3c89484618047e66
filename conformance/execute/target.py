"""A backend that has been started, as every xdist worker is told of it."""

from msgspec import Struct

from conformance.capabilities import Capabilities
from conformance.execute.messages import Description
from conformance.execute.node import Node
from conformance.record.known import Entry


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
