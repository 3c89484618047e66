"""A backend that has been started, as every xdist worker is told of it."""

from msgspec import Struct

from conformance.adapter.capabilities import Capabilities
from conformance.known.failures import Entry
from conformance.pool.node import Node
from conformance.protocol.messages import Description


class Target(Struct):
    #: What `--backend` takes.
    spec: str
    description: Description
    nodes: list[Node]
    devices: list[str]
    known: list[Entry] = []
    #: The label of its column of a sweep, if it is one.
    swept: str = ""
    #: The adapter that its processes load, if that is not their forkserver's own.
    adapter: tuple[str, str, str] | None = None
    #: A warning, if the known failures were not made for this release of the library.
    not_covered: str = ""

    @property
    def name(self) -> str:
        """What results call it."""
        variants = ", ".join(filter(None, (self.description.library.implementation, self.swept)))
        return f"{self.spec} ({variants})" if variants else self.spec

    @property
    def capabilities(self) -> Capabilities:
        return self.description.capabilities
