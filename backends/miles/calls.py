"""Each call of the suite, in miles' utilities. They all block, and their root is always the group's rank 0."""

from __future__ import annotations

from typing import Any

from backends.miles.checkout import utilities
from backends.native.functional import reduce_op
from conformance import Group, Request


class OneGroup(Group):
    """`GeneralPGUtil`, on the process group of another adapter's `Group`."""

    def __init__(self, beneath: Group, pg: Any) -> None:
        self.beneath, self.pg = beneath, pg
        self.util = utilities().GeneralPGUtil.create(pg)

    def rank(self) -> int | None:
        rank = self.util.get_rank(self.pg)
        return None if rank in (None, -1) else int(rank)

    def size(self) -> int:
        return int(self.util.get_size(self.pg))

    def allreduce(self, r: Request) -> None:
        self.util.all_reduce(r.input, self.pg, reduce_op(r))

    def reduce(self, r: Request) -> None:
        self.util.reduce(r.input, self.pg, reduce_op(r))

    def broadcast(self, r: Request) -> None:
        self.util.broadcast(r.input, self.pg)

    def barrier(self, r: Request) -> None:
        self.util.barrier(self.pg)

    def allgather(self, r: Request) -> None:
        self.util.all_gather(r.outputs, r.input, self.pg)

    def gather(self, r: Request) -> None:
        self.util.gather(r.input, r.outputs or None, self.pg)

    def gather_object(self, r: Request) -> list[Any] | None:
        gathered = [None] * len(r.members) if self.rank() == 0 else None
        self.util.gather_object(r.objects[0], gathered, self.pg)
        return gathered

    def allreduce_object(self, r: Request) -> Any:
        if r.operator != "product" or not isinstance(r.objects[0], bool):
            raise NotImplementedError("miles' only reduction of objects is the AND of booleans")
        return utilities().collective_bool_and(value=r.objects[0], group=self.pg)


class TwoGroups(Group):
    """`MultiPGUtil`, on an inner and an outer process group."""

    def __init__(self, inner: Any, outer: Any) -> None:
        self.pgs = [inner, outer]

    def _info(self) -> Any:
        miles = utilities()

        def info(pg: Any) -> Any:
            util = miles.GeneralPGUtil.create(pg)
            return miles.GroupInfo(util.get_rank(pg), util.get_size(pg), pg)

        inner, outer = map(info, self.pgs)
        return miles.GroupsInfo.from_pair(inner=inner, outer=outer)

    def rank(self) -> int:
        return int(self._info().rank)

    def size(self) -> int:
        return int(self._info().size)

    def allreduce(self, r: Request) -> None:
        utilities().MultiPGUtil.all_reduce(r.input, self.pgs, reduce_op(r))

    def gather_object(self, r: Request) -> Any:
        return utilities().MultiPGUtil.gather_object(r.objects[0], self.pgs)
