"""One rank's part in one call: its buffers, the call itself, and a look at the buffers afterwards."""

import time
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from conformance.adapter.interface import Group, Handle
from conformance.data.elements import Array, identical
from conformance.generate.calls import layout_of
from conformance.protocol.messages import Finding
from conformance.rank.check_results import BufferJudge
from conformance.rank.guarded_tensor import Slab, bits_of, synchronize
from conformance.rank.invoke import Seat, invoke
from conformance.rank.library import library
from conformance.rank.references import REFERENCES
from conformance.spec.collectives.plan import RETURNING_APIS, Buffer, Plan


@dataclass
class Held:
    """A buffer that we allocated."""

    name: str
    slab: Slab
    before: Array
    #: What it must hold afterwards; None if it must keep what it held.
    result: Buffer | None = None
    #: What it held before is the rank's own input.
    in_place: bool = False


def _poison(expected: Array, is_bool: bool) -> Array:
    """Differs from the right result in every element."""
    if is_bool:
        return expected ^ np.uint8(1)
    return (~np.ascontiguousarray(expected).view(np.uint8)).view(expected.dtype)


class Exchange:
    def __init__(self, seat: Seat) -> None:
        self.seat = seat
        self.plan = seat.plan
        self.reference = REFERENCES.take(seat.call, len(seat.members), seat.key)
        self.dtype = self.reference.streams.dtype
        self.judge = BufferJudge(seat.call, seat.members, seat.rank, self.reference, seat.clause)
        self.held: list[Held] = []
        self.digest = 0
        self._returned: list[tuple[torch.Tensor, Array]] = []
        self.request = seat.request(*self._allocate(self.plan))
        synchronize(seat.device)

    def hold(
        self, name: str, shape: tuple[int, ...], layout: str, before: Array, **role: Any
    ) -> torch.Tensor:
        salt = self.seat.world_rank * 61 + len(self.held)
        slab = Slab(self.dtype, shape, layout, before, salt, self.seat.device)
        self.held.append(Held(name, slab, before, **role))
        return slab.tensor

    def _allocate(self, plan: Plan) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        seat = self.seat
        layouts = {
            side: layout_of(seat.call, side, seat.rank, len(seat.members)) for side in ("inputs", "outputs")
        }
        if plan.aliasing == "block":
            return self._allocate_nested(plan.inputs[0], plan.outputs[0], layouts["inputs"])
        in_place = plan.aliasing == "same" and bool(plan.outputs)
        inputs = [
            self.hold(
                _name("output" if in_place else "input", index, plan.inputs),
                buffer.shape,
                layouts["inputs"],
                self.reference.content(buffer),
                result=plan.outputs[index] if in_place else None,
                in_place=in_place,
            )
            for index, buffer in enumerate(plan.inputs)
        ]
        if plan.aliasing == "same":
            return inputs, inputs if in_place else []
        outputs = [
            self.hold(
                _name("output", index, plan.outputs),
                buffer.shape,
                layouts["outputs"],
                _poison(self.reference.content(buffer), self.dtype.kind == "bool"),
                result=buffer,
            )
            for index, buffer in enumerate(plan.outputs)
        ]
        return inputs, outputs

    def _allocate_nested(
        self, input: Buffer, output: Buffer, layout: str
    ) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """One allocation: the smaller buffer is this rank's own block of the larger."""
        rank, size = self.seat.rank, len(self.seat.members)
        gathers = len(output.pieces) >= len(input.pieces)
        whole, part = (output, input) if gathers else (input, output)
        before = self.reference.content(input)
        result = output
        if gathers:
            own, before = before, _poison(self.reference.content(output), self.dtype.kind == "bool")
            before[rank * len(own) : (rank + 1) * len(own)] = own
        else:
            result = Buffer(input.shape, (*input.pieces[:rank], *output.pieces, *input.pieces[rank + 1 :]))
        tensor = self.hold("output", whole.shape, layout, before, result=result, in_place=not gathers)
        rows = whole.shape[0] // size
        block = tensor.narrow(0, rank * rows, rows).view(part.shape)
        return ([block], [tensor]) if gathers else ([tensor], [block])

    def start(self, group: Group) -> Any:
        """Make the call. It returns what the library did: a `Handle`, if the call is async."""
        return invoke(group, self.seat, self.request)

    def glimpse(self) -> list[Array]:
        """A copy of the outputs as they are now."""
        return [held.slab.read().copy() for held in self.held if held.result]

    def finish(self, returned: Any) -> list[Finding]:
        """Judge the buffers of a call that is over, and then overwrite them."""
        synchronize(self.seat.device)
        findings = self.check(returned)
        for held in self.held:
            held.slab.scribble()
        # A result may share memory with an input, so what it holds now is what it must keep.
        self._returned = [(tensor, bits_of(tensor, self.dtype)) for tensor, _ in self._returned]
        return findings

    def check(self, returned: Any) -> list[Finding]:
        findings: list[Finding] = []
        filled = returned is None and self.seat.call.api not in RETURNING_APIS
        if self.plan.messages:
            filled = True
            findings += self._match_sources(returned)
        for held in self.held:
            actual = held.slab.read()
            if held.result is None:
                findings += self.judge.kept(held.name, held.slab.shape, held.before, actual)
            elif filled:
                findings += self._check_output(held, held.result, actual)
            findings += self.check_guards(held, actual)
        if not filled and self.plan.outputs:
            findings += self._check_returned(returned)
        return findings

    def check_guards(self, held: Held, actual: Array) -> list[Finding]:
        trespass = held.slab.trespass(actual)
        return [self.judge.trespass(held.name, *trespass)] if trespass else []

    def _match_sources(self, sources: list[Any]) -> list[Finding]:
        """A receive from any source must hold the message of the rank that it names."""
        if not any(message.peer is None for message in self.plan.messages):
            return []
        by_sender = {buffer.pieces[0].source: buffer for buffer in self.plan.outputs}
        if not all(isinstance(each, int) for each in sources) or sorted(sources) != sorted(by_sender):
            self.held = []
            text = f"rank {self.seat.world_rank} was told that the senders were {sources!a:.200}"
            return [Finding("p2p.source", f"{text}, expected {sorted(by_sender)} in any order")]
        for held, source in zip(self.held, sources, strict=True):
            held.result = by_sender[source]
        return []

    def _check_output(self, held: Held, result: Buffer, actual: Array) -> list[Finding]:
        expected = self.reference.content(result)
        if identical(expected, actual):
            return []
        actual = actual.copy()
        findings = self._compare(held.name, result, actual, held)
        wrong = any(finding.mismatches for finding in findings) or identical(expected, actual)
        # Look again, to tell a result that is late from one that is wrong.
        for pause in (0, 0.01, 0.04) if wrong and not self.judge.strided else ():
            time.sleep(pause)
            if identical(expected, held.slab.read()):
                text = f"rank {self.seat.world_rank} {held.name} was right only after the call had returned"
                return [Finding("async.result", text)]
        return findings

    def _compare(self, name: str, result: Buffer, actual: Array, held: Held | None) -> list[Finding]:
        self.digest = zlib.crc32(actual.tobytes(), zlib.crc32(name.encode(), self.digest))
        before = held.before if held else None
        return self.judge.result(name, result, actual, before, in_place=bool(held and held.in_place))

    def _check_returned(self, returned: Any) -> list[Finding]:
        tensors = as_list(returned)
        if problem := self._misshapen(tensors):
            return [Finding("values.shape", f"rank {self.seat.world_rank} {problem}")]
        findings = []
        for index, (tensor, buffer) in enumerate(zip(tensors, self.plan.outputs, strict=True)):
            # Reading a lazy result may be what runs the collective.
            actual = library(bits_of, tensor, self.dtype)
            self._returned.append((tensor, actual))
            if not identical(self.reference.content(buffer), actual):
                findings += self._compare(_name("output", index, self.plan.outputs), buffer, actual, None)
        return findings

    def _misshapen(self, tensors: list[Any]) -> str | None:
        if len(tensors) != len(self.plan.outputs):
            return f"got {len(tensors)} results, expected {len(self.plan.outputs)}"
        for tensor, buffer in zip(tensors, self.plan.outputs, strict=True):
            if not isinstance(tensor, torch.Tensor):
                hint = ", which only an async call may return" if isinstance(tensor, Handle) else ""
                return f"got a {type(tensor).__name__} instead of a tensor{hint}"
            got = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
            if got != (wanted := f"{self.dtype.name} {list(buffer.shape)}"):
                return f"got a result of {got}, expected {wanted}"
        return None

    def touched(self, clause: str) -> list[Finding]:
        """For a call that should have done nothing. A write outside the buffers is wrong in any case."""
        findings = []
        for held in self.held:
            actual = held.slab.read()
            if not identical(held.before, actual):
                findings.append(Finding(clause, f"rank {self.seat.world_rank} {held.name} was changed"))
            findings += self.check_guards(held, actual)
        return findings

    def written_since(self) -> list[Finding]:
        """Whether the library has written to anything since `finish`."""
        names = [held.name for held in self.held if not held.slab.still_scribbled()]
        names += [
            "result" for tensor, bits in self._returned if not identical(bits, bits_of(tensor, self.dtype))
        ]
        text = f"rank {self.seat.world_rank} {{}} was written to after the call was over"
        return [Finding("buffers.released", text.format(name)) for name in names[:1]]


def as_list(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [] if returned is None else [returned]


def _name(side: str, index: int, buffers: tuple[Buffer, ...]) -> str:
    return side if len(buffers) == 1 else f"{side}s[{index}]"
