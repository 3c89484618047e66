"""The interface between the suite and a library.

An adapter translates; it never repairs. It must not make tensors contiguous, cast them, add a timeout or
build a missing collective out of others, because the matrix would then describe the adapter.

Each process makes its own `Adapter`. None of them is the pytest process.
"""

from __future__ import annotations

import importlib
import re
import socket
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.adapter.capabilities import Capabilities
from reports.records import Library

if TYPE_CHECKING:
    import torch
    from torch.distributed import Store


@dataclass(frozen=True)
class Rendezvous:
    """What a rank needs to join a world."""

    rank: int
    world_size: int
    #: What `Adapter.open_rendezvous` returned for this world.
    address: str
    #: To be handed to the library as its own timeout.
    timeout: timedelta
    device: torch.device
    #: The address that this rank's own sockets should use: loopback, unless the run spans machines.
    host: str = "127.0.0.1"
    #: Unlike `rank`, this stays the same when a process joins another world.
    process: int = 0
    #: For `Adapter.reconfigure`: names this membership, and is normally new each time.
    uuid: int = 0
    #: For `Adapter.reconfigure` with handles: a list gives rank by position, a set lets the library choose.
    handles: list[str] | set[str] = field(default_factory=list)
    #: `Adapter.reconfigure` will be called on this world.
    reconfigurable: bool = False
    #: Under the promise `lazy_connect`: leave connecting to the first call. Otherwise connect now.
    lazy: bool = False
    #: Several ranks of this world are on one device, although the adapter declares `exclusive_devices`.
    shared_device: bool = False

    def store(self) -> Store:
        """An empty store shared by this world's ranks. Needs the default `open_rendezvous`."""
        from torch.distributed import PrefixStore, TCPStore

        server, prefix = self.address.split("/", 1)
        host, port = server.rsplit(":", 1)
        return PrefixStore(prefix, TCPStore(host, int(port), timeout=self.timeout))


@dataclass(frozen=True)
class GroupRequest:
    """A sub-group to create. Every rank of the world is asked, unless `members_only`."""

    #: Ranks of the world, perhaps unsorted: see `Capabilities.group_order`.
    ranks: tuple[int, ...]
    #: A group that contains all of `ranks`; the world unless the groups are nested.
    parent: Group
    timeout: timedelta
    members_only: bool = False


@dataclass(frozen=True)
class Transfer:
    """One message of `Group.sendrecv_batched`."""

    send: bool
    tensor: torch.Tensor
    peer: int
    global_peer: int
    tag: int


@dataclass
class Request:
    """The arguments of one call. In a call that works in place, `inputs` and `outputs` are the same."""

    #: The world rank of each member, in group order.
    members: tuple[int, ...]
    inputs: list[torch.Tensor] = field(default_factory=list)
    outputs: list[torch.Tensor] = field(default_factory=list)
    #: `sum`, `product`, `min`, `max`, `avg`, `band`, `bor`, `bxor`, or `premul` with `factor`.
    operator: str = ""
    factor: float = 1.0
    #: Group-local, like `peer`.
    root: int = 0
    #: None receives from any source.
    peer: int | None = None
    tag: int = 0
    #: Rows for each rank in `alltoall_single`; None for an even split.
    input_splits: list[int] | None = None
    output_splits: list[int] | None = None
    transfers: list[Transfer] = field(default_factory=list)
    #: What the `*_object` calls send.
    objects: list[Any] = field(default_factory=list)
    #: Return a `Handle` without waiting.
    asynchronous: bool = False
    #: Where the library has the choice: name roots and peers by `global` or by `local` rank, or leave the
    #: world group `implicit`.
    addressing: str = "global"
    #: For the `*_along` calls: the dimension to gather or scatter along, which may count from the end.
    dim: int = 0
    #: For a library whose functional results are lazy: apply this to each one before waiting for it.
    then: Callable[[torch.Tensor], torch.Tensor] | None = None
    #: For the `*_object` calls: also pass a `device`, send in a `batch`, or unpickle `weights` only.
    option: str = "none"

    @property
    def input(self) -> torch.Tensor:
        return self.inputs[0]

    @property
    def output(self) -> torch.Tensor:
        return self.outputs[0]

    @property
    def global_root(self) -> int:
        return self.members[self.root]

    @property
    def global_peer(self) -> int | None:
        return None if self.peer is None else self.members[self.peer]


class Handle:
    """An operation in flight. Only `wait` is needed."""

    def wait(self) -> Any:
        """Block until it is over, and return what the blocking call would have returned."""
        raise NotImplementedError

    def done(self) -> bool:
        """Whether the library says that it is over. Must not block."""
        raise NotImplementedError

    def wait_for(self, timeout: timedelta) -> bool:
        """The library's wait with a timeout: whether the operation is over. It may also raise."""
        raise NotImplementedError

    def future(self) -> Any:
        """The library's future for it: an object with `wait()` and `add_done_callback(function)`."""
        raise NotImplementedError


class Group:
    """A set of ranks that communicate, as one rank sees it, member or not.

    Add a method for each call that the library has, and leave out the rest. Each takes one `Request`:

    - `allreduce`, `allreduce_coalesced`, `broadcast`, `reduce`: in place.
    - `allgather`, `allgather_ragged`, `gather`: one input, an output for each rank.
    - `reduce_scatter`, `reduce_scatter_ragged`, `scatter`: an input for each rank, one output.
    - `alltoall`, `alltoall_ragged`: an input and an output for each rank.
    - `allgather_single`, `reduce_scatter_single`, `alltoall_single`: one input, one output.
    - `scan`, `exscan`: one input, one output. Rank 0 of an `exscan` has no output.
    - `allgather_single_coalesced`, `reduce_scatter_single_coalesced`: several such pairs.
    - `allgather_coalesced`: k inputs, and k outputs for rank 0, then k for rank 1, and so on.
    - `send`, `recv`, `sendrecv_batched`, `barrier`.

    From any source, `recv` returns the sender's local rank; or that and the tensor, as a pair.

    Only the root has the per-rank list of `gather` and `scatter`, and an output in `reduce`. A method fills
    `request.outputs` and returns None; or, if the library allocates results itself, returns them as a tensor
    or a list in the order of `request.outputs`.

    These suffixes name a library's other APIs, which always return their results:

    - `_functional`: out of place.
    - `_autograd`, `_autograd_functional`: two differentiable APIs whose backward is the full adjoint.
    - `_autograd_local`: its backward does not communicate. All three return a differentiable tensor even on
      a rank that has no result, so that every rank can run backward.
    - `_object`: sends `request.objects`; for `allgather`, `allreduce`, `broadcast`, `gather`, `scatter`,
      `send` and `recv`. The two gathers return a list, and the rest one object.

    `allgather_along` and `reduce_scatter_along`, on `request.dim`, exist only as functional calls.
    `barrier_monitored` is a barrier that names the ranks that are missing.

    `block(request, body)` calls `body()` inside the library's coalescing block, and returns like any call.
    `data_parallel(module)` returns the module wrapped for data-parallel training on this group.

    Under the promise `heals`, `state` is a dict that the library copies to a replica that joins, and
    `commit_step(gradient)` averages a tensor in place over the live replicas, and says whether the step counts.
    """

    def rank(self) -> int | None:
        """This rank's place in the group as the library reports it; None if it is not a member."""
        raise NotImplementedError

    def size(self) -> int:
        """The number of members as the library reports it. Only members are asked."""
        raise NotImplementedError

    def error(self) -> BaseException | None:
        """Under the `swallows` fault model, asked after each finished call: the error that it hid."""
        return None


@dataclass(frozen=True)
class Launcher:
    """How to start ranks, for a library that must start them itself."""

    #: The rank's own command line is appended to this.
    command: tuple[str, ...]
    #: The environment variables, one of which tells a started process its rank.
    rank_variables: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)


_DISCONNECTED = re.compile(
    r"timed? out|(?<!['\w])time-?out\b(?!')|broken pipe|socket closed"
    r"|connection (was |has been )?(closed|reset|refused|lost|aborted|broken)|lost (the )?connection",
    re.IGNORECASE,
)


class Adapter:
    """Starts and stops one library. `connect` and `disconnect` are needed; the rest is optional.

    Importing or constructing an adapter must not need its library: import that inside the methods.
    """

    capabilities: Capabilities = Capabilities()
    #: The module whose `__version__` and path describe the library.
    library: str = ""
    #: Shown when the library cannot be imported.
    install: str = ""
    #: A TOML file of known failures. With several files, only the first belongs to this adapter. Entries in
    #: the others are not reported as stale when their cases pass.
    known_failures: Path | tuple[Path, ...] = ()
    #: Globs for the environment variables that tune the library; their values go into the results.
    settings: tuple[str, ...] = ()
    #: Modules to import once, before ranks are forked. They must start no thread and touch no device.
    imports: tuple[str, ...] = ()
    #: The same, for what functional, gradient and data-parallel calls import on first use.
    lazy_imports: tuple[str, ...] = ()
    #: What follows the colon in `--backend NAME:ARGUMENT`, in words, for an adapter that needs it.
    parameter: str = ""

    def __init__(self, argument: str = "") -> None:
        self.argument = argument

    def describe(self) -> Library:
        """Import the library and say which build it is. Raise if it cannot be used here."""
        if not self.library:
            return Library()
        module = importlib.import_module(self.library)
        return Library(self.library, str(getattr(module, "__version__", "")), module.__file__ or "")

    def launcher(self, world_size: int) -> Launcher | None:
        """None, if ranks may be forked. It is called in the process that runs `open_rendezvous`."""
        return None

    def open_rendezvous(self, world_size: int, host: str) -> str:
        """Serve, on `host`, whatever the ranks of one new world meet through, and return its address.

        This runs in a process of its own, which outlives any rank. By default it is a `TCPStore` with a new
        prefix for each world, as `HOST:PORT/PREFIX`.
        """
        from torch.distributed import TCPStore

        if not hasattr(self, "_rendezvous_store"):
            # Left to bind by itself, a TCPStore listens on every interface.
            listener = socket.create_server((host, 0), backlog=1024)
            port = listener.getsockname()[1]
            serve = partial(
                TCPStore,
                host,
                port,
                is_master=True,
                wait_for_workers=False,
                master_listen_fd=listener.detach(),
            )
            try:
                self._rendezvous_store = serve()
            except NotImplementedError:
                # In torch 2.6 only the older of its two servers takes a socket.
                self._rendezvous_store = serve(use_libuv=False)
        return f"{host}:{self._rendezvous_store.port}/{uuid.uuid4().hex}"

    def connect(self, rendezvous: Rendezvous) -> Group:
        """Form a world and return it. It may be called again after `disconnect`."""
        raise NotImplementedError

    def disconnect(self) -> None:
        """Shut the world and its sub-groups down, also after a fault or a `connect` that raised."""
        raise NotImplementedError

    def begin_case(self) -> None:
        """Called on every rank before a case: a chance to reset state that earlier cases left in the library."""

    def init_default_group(self) -> None:
        """Under the promise `torch_group`: make the world torch's default process group, if `connect` has not."""
        raise NotImplementedError("the adapter has no init_default_group")

    def abort(self) -> None:
        """The library's own way for one rank to give up on a world."""
        raise NotImplementedError("the adapter has no abort")

    def new_group(self, request: GroupRequest) -> Group:
        """Create a sub-group. A non-member gets a `Group` too, whose `rank()` is None."""
        raise NotImplementedError("the adapter has no new_group")

    def split_group(self, request: GroupRequest) -> Group:
        """Like `new_group`, by splitting `request.parent`. Every member of the parent is asked."""
        raise NotImplementedError("the adapter has no split_group")

    def shrink_group(self, request: GroupRequest) -> Group:
        """Like `new_group`, by removing the other ranks from `request.parent`. Only those that stay are asked."""
        raise NotImplementedError("the adapter has no shrink_group")

    def free_group(self, group: Group) -> None:
        """Destroy a sub-group. It is called on every rank that `new_group` was called on."""
        raise NotImplementedError("the adapter has no free_group")

    def prepare(self, rendezvous: Rendezvous) -> Group:
        """Instead of `connect`, make a reconfigurable world that has no members yet. Must not wait.

        Its address is that of the first world, which the processes that it will join were made with.
        """
        raise NotImplementedError

    def handle(self) -> str:
        """What the others need in order to include this process in their next `reconfigure`."""
        raise NotImplementedError

    def reconfigure(self, rendezvous: Rendezvous) -> Group:
        """Give the world from `connect` or `prepare` a new membership, in place."""
        raise NotImplementedError

    def script(self) -> dict[str, str]:
        """For `collconf replay --script`: the source text of the library's calls, as format strings.

        The keys are the methods of `Group`, and a few more; `backends.native_script` has them all.
        """
        return {}

    def sweeps(self) -> dict[str, dict[str, dict[str, str]]]:
        """For `--sweep NAME`: by that name, the label of each column, and its environment variables."""
        return {}

    def is_disconnection(self, error: BaseException) -> bool:
        """Whether this is a timeout or a lost connection, which never counts as a refusal."""
        if isinstance(error, TimeoutError | ConnectionError | EOFError):
            return True
        return _DISCONNECTED.search(str(error)) is not None
