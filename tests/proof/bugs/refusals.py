"""Refusals that are not clean, and misuse that is not noticed."""

import os

import numpy as np
import torch
from correct.calls import Calls
from correct.communicator import Communicator

from conformance import Refusal


class DeclaredDtypeRefused(Communicator):
    """Gather's type switch has no case for bfloat16."""

    breaks = "refusal.declared"

    def check(self, method, request):
        if method == "gather" and request.input.dtype == torch.bfloat16:
            raise TypeError("invalid scalar type")
        super().check(method, request)


class RefusingRankSendsZeros(Calls):
    """A rank that refuses a strided input still joins the allgather, with an empty staging buffer."""

    breaks = "refusal.no_wrong_data"

    def allgather(self):
        if self.request.input.is_contiguous():
            return super().allgather()
        self.via.allgather(np.zeros(self.request.input.nbytes, np.uint8))
        raise ValueError("tensors must be contiguous")


class RefusesAfterClearingOutput(Calls):
    """reduce_scatter clears its output before it finds that it has no kernel for int16."""

    breaks = "refusal.untouched"
    refuses = (Refusal(op=("reduce_scatter",), dtype=("int16",)),)

    def reduce_scatter(self):
        if self.request.output.dtype == torch.int16:
            self.fill([np.zeros(self.request.output.nbytes, np.uint8)])
            raise TypeError("invalid scalar type")
        super().reduce_scatter()


class RefusalClosesGroup(Communicator):
    """Any exception closes the group, even one for an operator that the dtype does not have."""

    breaks = "refusal.group_works"
    refuses = (Refusal(dtype=("bool",), operator=("avg", "bxor")),)

    def check(self, method, request):
        super().check(method, request)
        if request.operator in ("avg", "bxor") and request.input.dtype == torch.bool:
            self.channel.broken = f"there is no {request.operator} of bools"
            raise TypeError(self.channel.broken)


class SizeMismatchAborts(Communicator):
    """A message of the wrong length fails an assertion."""

    breaks = "misuse.size"

    def disagree(self, name, ours, theirs):
        if name == "size":
            os.abort()
        super().disagree(name, ours, theirs)


class _Unchecked(Communicator):
    def disagree(self, name, ours, theirs):
        if f"misuse.{name}" != self.breaks:
            super().disagree(name, ours, theirs)


class DtypeNotCompared(_Unchecked):
    """Ranks compare only their byte counts."""

    breaks = "misuse.dtype"


class OperatorNotCompared(_Unchecked):
    """Each rank applies its own operator."""

    breaks = "misuse.operator"


class RootNotCompared(_Unchecked):
    """Each rank builds the tree of its own root."""

    breaks = "misuse.root"


class RefusalByMissingTableEntry(Communicator):
    """Gather looks its kernel up by dtype, and the table has no entry for int16."""

    breaks = "refusal.clean"
    refuses = (Refusal(op=("gather",), dtype=("int16",)),)

    def check(self, method, request):
        if method == "gather" and request.input.dtype == torch.int16:
            raise KeyError(request.input.dtype)
        super().check(method, request)


class ScatterMisspelt(Communicator):
    """The adapter calls its scatter `skatter`."""

    breaks = "adapter.methods"
    scatter, skatter = None, Communicator.scatter
