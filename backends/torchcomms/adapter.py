"""torchcomms' Gloo backend, through `new_comm`."""

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path
from typing import Any

from backends.declaring import BITWISE_OPERATORS, COMMON_OPERATORS, FLOATS, INTEGERS, contiguous
from backends.reconfigure import connect_by_handles
from backends.torchcomms.calls import CommGroup
from conformance import ANY, Adapter, Capabilities, Group, GroupRequest, Library, Refusal, Rendezvous, Support

_SCOPES = ("world", "sub", "duplicate", "split")


class TorchComms(Adapter):
    library = "torchcomms"
    install = "install torchcomms from PyTorch's wheel index, or build it; its PyPI package is a stub"
    settings = ("TORCHCOMM_*", "TORCHCOMMS_*")
    imports = ("torchcomms", "backends.torchcomms")
    known_failures = Path(__file__).with_name("torchcomms.toml")
    capabilities = Capabilities(
        supports=(
            *(
                contiguous(dtypes, (*COMMON_OPERATORS, *more), shape=("ordinary",), scope=_SCOPES)
                for dtypes, more in (
                    (FLOATS, ("avg", "premul")),
                    (INTEGERS, ("avg", *BITWISE_OPERATORS)),
                    (("bool",), ()),
                )
            ),
            Support(op=("gather",), form=("into",), mode=ANY, scope=_SCOPES),
            Support(op=ANY, api=("object",), scope=_SCOPES),
        ),
        refuses=(
            Refusal(form=("coalesced", "single_coalesced", "self")),
            Refusal(op=("allreduce",), api=("object",)),
            Refusal(op=("data_parallel",)),
            # Its list form of all_to_all wants tensors of one size.
            Refusal(op=("alltoall",), form=("ragged",)),
        ),
        promises=("async", "concurrent_groups", "isolated_groups", "recreate", "every_form"),
        devices=("cpu", "cuda"),
        fault_model="raises",
        reconfigure="handles",
        non_members_may_call=False,
    )

    def __init__(self, argument: str = "") -> None:
        super().__init__(argument)
        self._groups: list[CommGroup] = []
        self._splits = 0
        #: The splits of the world that this rank was no member of, since the last case began.
        self._sat_out = 0

    def describe(self) -> Library:
        import torchcomms

        return Library(self.library, importlib.metadata.version(self.library), torchcomms.__file__)

    def _new_comm(self, rendezvous: Rendezvous, hints: dict[str, str], **options: Any) -> Group:
        import torchcomms

        self._hints, self._timeout = {"hostname": rendezvous.host}, rendezvous.timeout
        comm = torchcomms.new_comm(
            "gloo",
            rendezvous.device,
            # Some of its keys bypass the store's prefix and start with this name instead.
            name=rendezvous.address.rpartition("/")[2],
            abort_process_on_timeout_or_error=False,
            timeout=rendezvous.timeout,
            store=rendezvous.store(),
            hints=self._hints | hints,
            **options,
        )
        self._groups, self._splits, self._sat_out = [CommGroup(comm)], 0, 0
        return self._groups[0]

    def connect(self, rendezvous: Rendezvous) -> Group:
        if rendezvous.reconfigurable:
            return connect_by_handles(self, rendezvous)
        os.environ.update(TORCHCOMM_RANK=str(rendezvous.rank), TORCHCOMM_SIZE=str(rendezvous.world_size))
        # Without this hint rank 0 serves a second store, on every interface.
        return self._new_comm(rendezvous, {"persistent_store": "true"})

    def prepare(self, rendezvous: Rendezvous) -> Group:
        return self._new_comm(rendezvous, {}, enable_reconfigure=True)

    def handle(self) -> str:
        return str(self._groups[0].comm.get_init_handle())

    def reconfigure(self, rendezvous: Rendezvous) -> Group:
        world = self._groups[0]
        world.comm.reconfigure(rendezvous.uuid, rendezvous.handles, rendezvous.timeout).wait_blocking()
        return world

    def disconnect(self) -> None:
        while self._groups:
            self._groups.pop().finalize()

    def begin_case(self) -> None:
        """It evens out the ranks' counts of splits; otherwise one sub-group hangs the splits of later cases.

        The ranks of a split meet under that count, which a rank outside the new group does not raise.
        Such a rank catches up by splitting off a group of its own.
        """
        while self._sat_out:
            self._sat_out -= 1
            world = self._groups[0].comm
            world.split([world.get_rank()], "alone", self._hints, self._timeout).finalize()

    def new_group(self, request: GroupRequest) -> Group:
        if request.members_only:
            raise NotImplementedError("every rank of a communicator takes part in its split")
        parent = request.parent
        assert isinstance(parent, CommGroup)
        self._splits += 1
        group = parent.split(request.ranks, f"split{self._splits}", self._hints, request.timeout)
        self._sat_out += parent is self._groups[0] and group.rank() is None
        self._groups.append(group)
        return group

    split_group = new_group

    def free_group(self, group: Group) -> None:
        assert isinstance(group, CommGroup)
        self._groups.remove(group)
        group.finalize()
