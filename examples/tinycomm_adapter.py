"""An adapter for tinycomm: collconf run --backend examples/tinycomm_adapter.py:Tiny"""

from typing import Any

from conformance import Adapter, Capabilities, Group, Rendezvous, Request, Support


class TinyGroup(Group):
    def __init__(self, comm: Any) -> None:
        self.comm = comm

    def rank(self) -> int:
        return int(self.comm.rank)

    def size(self) -> int:
        return int(self.comm.size)

    def allreduce(self, request: Request) -> None:
        self.comm.all_reduce(request.input, request.operator)

    def allgather(self, request: Request) -> Any:
        return self.comm.all_gather(request.input)  # The library allocates the results, so return them.

    def broadcast(self, request: Request) -> None:
        self.comm.broadcast(request.input, request.root)

    def send(self, request: Request) -> None:
        self.comm.send(request.input, request.peer)

    def recv(self, request: Request) -> None:
        self.comm.recv(request.output, request.peer)


class Tiny(Adapter):
    library = "tinycomm"
    capabilities = Capabilities(
        supports=(
            Support(
                op=("allreduce", "allgather", "broadcast", "sendrecv"),
                dtype=("float32", "float64"),
                operator=("sum", "max"),
            ),
        )
    )

    def connect(self, rendezvous: Rendezvous) -> Group:
        import tinycomm  # Not at the top: an adapter must load without its library.

        return TinyGroup(tinycomm.Communicator(rendezvous.store(), rendezvous.rank, rendezvous.world_size))

    def disconnect(self) -> None:
        """A communicator holds only its store, which closes when the group is dropped."""
