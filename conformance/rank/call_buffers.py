"""Laying out and filling the buffers of one call, in new memory or in a case's live buffers."""

from dataclasses import dataclass

import numpy as np
import torch

from conformance.data.elements import Array
from conformance.data.reference import Reference
from conformance.generate.buffers import Cells, slots
from conformance.generate.calls import layout_of
from conformance.rank.guarded_tensor import BorrowedTensor, GuardedTensor, guard_salt
from conformance.rank.invoke import RankCall
from conformance.rank.memory import Storage
from conformance.spec.collectives.plan import Buffer, Plan, Shape


@dataclass
class Allocation:
    """A tensor that we gave to the library."""

    name: str
    guarded: GuardedTensor | BorrowedTensor
    before: Array
    #: What it must hold afterwards; None if it must keep what it held.
    result: Buffer | None = None
    #: What it held before is the rank's own input.
    in_place: bool = False


def buffer_name(side: str, index: int, buffers: tuple[Buffer, ...]) -> str:
    return side if len(buffers) == 1 else f"{side}s[{index}]"


class CallBuffers:
    def __init__(self, part: RankCall, reference: Reference) -> None:
        self.part, self.reference, self.dtype = part, reference, reference.streams.dtype
        self.allocations: list[Allocation] = []
        lay_out = {
            "none": self._apart,
            "same": self._in_place,
            "block": self._nested,
            "entry": self._as_entry,
        }
        self.inputs, self.outputs = lay_out[part.plan.aliasing](part.plan)

    def add(
        self, name: str, shape: Shape, layout: str, before: Array, where: tuple[Storage, Cells] | None = None
    ) -> Allocation:
        """By default in new memory of its own."""
        if where is None:
            (slot,) = slots((shape,), layout, "separate", self.dtype.itemsize)
            where = Storage(slot.length * self.dtype.itemsize, self.part.device), slot
        salt = guard_salt(self.part.world_rank, len(self.allocations))
        self.allocations.append(
            Allocation(name, GuardedTensor(self.dtype, shape, layout, before, salt, *where), before)
        )
        return self.allocations[-1]

    def _side(
        self, side: str, name: str, buffers: tuple[Buffer, ...], contents: list[Array]
    ) -> list[Allocation]:
        part, call = self.part, self.part.call
        if side == "inputs" and call.chained:
            self.allocations.append(
                Allocation(name, BorrowedTensor(self.dtype, buffers[0].shape), contents[0])
            )
            return self.allocations[-1:]
        layout, memory = (
            layout_of(call, side, part.rank, len(part.members)),
            part.live.get(getattr(call, side)),
        )
        places: list[tuple[Storage, Cells] | None] = [None] * len(buffers)
        if buffers and (memory or call.views != "separate"):
            found = slots(tuple(each.shape for each in buffers), layout, call.views, self.dtype.itemsize)
            memory = memory or Storage(
                max(s.start + s.length for s in found) * self.dtype.itemsize, part.device
            )
            places = [(memory, slot) for slot in found]
        return [
            self.add(buffer_name(name, index, buffers), buffer.shape, layout, contents[index], places[index])
            for index, buffer in enumerate(buffers)
        ]

    def _inputs(self, plan: Plan, name: str = "input") -> list[Allocation]:
        return self._side("inputs", name, plan.inputs, [self.reference.content(each) for each in plan.inputs])

    def _poison(self, output: Buffer) -> Array:
        """Differs from the right result in every element."""
        expected = self.reference.content(output)
        if self.dtype.kind == "bool":
            return expected ^ np.uint8(1)
        return (~np.ascontiguousarray(expected).view(np.uint8)).view(expected.dtype)

    def _outputs(self, plan: Plan, contents: list[Array]) -> list[Allocation]:
        outputs = self._side("outputs", "output", plan.outputs, contents)
        for ours, buffer in zip(outputs, plan.outputs, strict=True):
            ours.result = buffer
        return outputs

    def _apart(self, plan: Plan) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        return _tensors(self._inputs(plan)), _tensors(
            self._outputs(plan, list(map(self._poison, plan.outputs)))
        )

    def _in_place(self, plan: Plan) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        inputs = self._inputs(plan, "output" if plan.outputs else "input")
        for ours, buffer in zip(inputs, plan.outputs, strict=False):
            ours.result, ours.in_place = buffer, True
        tensors = _tensors(inputs)
        return tensors, tensors if plan.outputs else []

    def _as_entry(self, plan: Plan) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """The single tensor is this rank's own entry of the list."""
        rank = self.part.rank
        if len(plan.inputs) > len(plan.outputs):
            inputs = self._inputs(plan)
            inputs[rank].result, inputs[rank].in_place = plan.outputs[0], True
            return _tensors(inputs), _tensors([inputs[rank]])
        contents = list(map(self._poison, plan.outputs))
        contents[rank] = self.reference.content(plan.inputs[0])
        outputs = self._outputs(plan, contents)
        return _tensors([outputs[rank]]), _tensors(outputs)

    def _nested(self, plan: Plan) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """One tensor: the smaller buffer is this rank's own block of the larger."""
        (input,), (output,), rank = plan.inputs, plan.outputs, self.part.rank
        gathers, own = len(output.pieces) >= len(input.pieces), self.reference.content(input)
        if gathers:
            before = self._poison(output)
            before[rank * len(own) : (rank + 1) * len(own)] = own
            (ours,) = self._outputs(plan, [before])
        else:
            (ours,) = self._inputs(plan, "output")
            pieces = (*input.pieces[:rank], *output.pieces, *input.pieces[rank + 1 :])
            ours.result, ours.in_place = Buffer(input.shape, pieces), True
        whole = ours.guarded.tensor
        rows = len(whole) // len(self.part.members)
        block = whole.narrow(0, rank * rows, rows).view((input if gathers else output).shape)
        return ([block], [whole]) if gathers else ([whole], [block])


def _tensors(allocations: list[Allocation]) -> list[torch.Tensor]:
    return [ours.guarded.tensor for ours in allocations]
