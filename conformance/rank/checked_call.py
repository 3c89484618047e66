"""One rank's part in one call: allocate its buffers, make the call, and check them afterwards."""

import time
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from conformance.adapter.interface import Group, Handle
from conformance.data.elements import Array, identical
from conformance.data.reference import Reference
from conformance.generate.calls import layout_of
from conformance.protocol.messages import Violation
from conformance.rank.check_results import ResultChecker
from conformance.rank.guarded_tensor import GuardedTensor, bits_of, guard_salt, synchronize
from conformance.rank.invoke import RankCall, invoke
from conformance.rank.library import library
from conformance.rank.references import REFERENCES
from conformance.spec.apis import RETURNING_APIS
from conformance.spec.collectives.plan import Buffer, Plan, Shape


@dataclass
class Allocation:
    """A buffer that we allocated."""

    name: str
    guarded: GuardedTensor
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


class CheckedCall:
    def __init__(self, part: RankCall) -> None:
        self.part = part
        self.plan = part.plan
        self.reference = REFERENCES.take(part.call, len(part.members), part.key)
        if self.plan.contributors:
            self.reference = Reference(self.reference.streams, self.plan.contributors)
        self.dtype = self.reference.streams.dtype
        self.checker = ResultChecker(part.call, part.members, part.rank, self.reference, part.clause)
        self.allocations: list[Allocation] = []
        self.digest = 0
        #: The library returned its results, instead of filling our outputs.
        self.allocated = False
        self._returned: list[tuple[torch.Tensor, Array]] = []
        self.request = part.request(*self._allocate(self.plan))
        self.size = sum(ours.before.nbytes for ours in self.allocations)
        synchronize(part.device)

    def allocate(
        self, name: str, shape: tuple[int, ...], layout: str, before: Array, **role: Any
    ) -> torch.Tensor:
        salt = guard_salt(self.part.world_rank, len(self.allocations))
        guarded = GuardedTensor(self.dtype, shape, layout, before, salt, self.part.device)
        self.allocations.append(Allocation(name, guarded, before, **role))
        return guarded.tensor

    def _allocate(self, plan: Plan) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        part = self.part
        layouts = {
            side: layout_of(part.call, side, part.rank, len(part.members)) for side in ("inputs", "outputs")
        }
        if plan.aliasing == "block":
            return self._allocate_nested(plan.inputs[0], plan.outputs[0], layouts["inputs"])
        in_place = plan.aliasing == "same" and bool(plan.outputs)
        inputs = [
            self.allocate(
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
            self.allocate(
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
        rank, size = self.part.rank, len(self.part.members)
        gathers = len(output.pieces) >= len(input.pieces)
        whole, part = (output, input) if gathers else (input, output)
        before = self.reference.content(input)
        result = output
        if gathers:
            own, before = before, _poison(self.reference.content(output), self.dtype.kind == "bool")
            before[rank * len(own) : (rank + 1) * len(own)] = own
        else:
            result = Buffer(input.shape, (*input.pieces[:rank], *output.pieces, *input.pieces[rank + 1 :]))
        tensor = self.allocate("output", whole.shape, layout, before, result=result, in_place=not gathers)
        rows = whole.shape[0] // size
        block = tensor.narrow(0, rank * rows, rows).view(part.shape)
        return ([block], [tensor]) if gathers else ([tensor], [block])

    def start(self, group: Group) -> Any:
        """Make the call. It returns what the library did: a `Handle`, if the call is async."""
        return invoke(group, self.part, self.request)

    def snapshot(self) -> list[Array]:
        """A copy of the outputs as they are now."""
        return [ours.guarded.read().copy() for ours in self.allocations if ours.result]

    def finish(self, returned: Any) -> list[Violation]:
        """Judge the buffers of a call that is over, and then overwrite them."""
        synchronize(self.part.device)
        violations = self.check(returned)
        for ours in self.allocations:
            ours.guarded.overwrite()
        # A result may share memory with an input, so what it holds now is what it must keep.
        self._returned = [(tensor, bits_of(tensor, self.dtype)) for tensor, _ in self._returned]
        return violations

    def check(self, returned: Any) -> list[Violation]:
        violations: list[Violation] = []
        filled = returned is None and self.part.call.api not in RETURNING_APIS
        if self.plan.messages:
            filled = True
            violations += self._match_sources(returned)
        for ours in self.allocations:
            actual = ours.guarded.read()
            if ours.result is None:
                violations += self.checker.kept(ours.name, ours.guarded.shape, ours.before, actual)
            elif filled:
                violations += self._check_output(ours, ours.result, actual)
            violations += self.check_guards(ours, actual)
        if not filled and self.plan.outputs:
            self.allocated = True
            violations += self._check_returned(returned)
        return violations

    def check_guards(self, ours: Allocation, actual: Array) -> list[Violation]:
        out_of_bounds = ours.guarded.out_of_bounds(actual)
        return [self.checker.out_of_bounds(ours.name, out_of_bounds)] if out_of_bounds else []

    def _match_sources(self, sources: list[Any]) -> list[Violation]:
        """A receive from any source must hold the message of the rank that it names."""
        if not any(message.peer is None for message in self.plan.messages):
            return []
        by_sender = {buffer.pieces[0].source: buffer for buffer in self.plan.outputs}
        if not all(isinstance(each, int) for each in sources) or sorted(sources) != sorted(by_sender):
            self.allocations = []
            text = f"rank {self.part.world_rank} was told that the senders were {sources!a:.200}"
            return [Violation("p2p.source", f"{text}, expected {sorted(by_sender)} in any order")]
        for ours, source in zip(self.allocations, sources, strict=True):
            ours.result = by_sender[source]
        return []

    def _check_output(self, ours: Allocation, result: Buffer, actual: Array) -> list[Violation]:
        expected = self.reference.content(result)
        if identical(expected, actual):
            return []
        actual = actual.copy()
        violations = self._compare(ours.name, result, actual, ours.guarded.placement.strides, ours)
        wrong = any(violation.mismatches for violation in violations) or identical(expected, actual)
        # Look again, to tell a result that is late from one that is wrong.
        for pause in (0, 0.01, 0.04) if wrong and not self.checker.strided else ():
            time.sleep(pause)
            if identical(expected, ours.guarded.read()):
                text = f"rank {self.part.world_rank} {ours.name} was right only after the call had returned"
                return [Violation("async.result", text)]
        return violations

    def _compare(
        self, name: str, result: Buffer, actual: Array, strides: Shape, ours: Allocation | None
    ) -> list[Violation]:
        self.digest = zlib.crc32(actual.tobytes(), zlib.crc32(name.encode(), self.digest))
        return self.checker.result(
            name, result, actual, ours.before if ours else None, bool(ours and ours.in_place), strides
        )

    def _check_returned(self, returned: Any) -> list[Violation]:
        tensors = as_list(returned)
        if problem := self._misshapen(tensors):
            return [
                Violation(
                    "values.shape",
                    f"rank {self.part.world_rank} {problem}",
                    diagnosis=problem.partition(" [")[0],
                )
            ]
        violations = []
        for index, (tensor, buffer) in enumerate(zip(tensors, self.plan.outputs, strict=True)):
            # Reading a lazy result may be what runs the collective.
            actual = library(bits_of, tensor, self.dtype)
            self._returned.append((tensor, actual))
            if not identical(self.reference.content(buffer), actual):
                name = _name("output", index, self.plan.outputs)
                violations += self._compare(name, buffer, actual, tensor.stride(), None)
        return violations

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

    def touched(self, clause: str) -> list[Violation]:
        """For a call that should have done nothing. A write outside the buffers is wrong in any case."""
        violations = []
        for ours in self.allocations:
            actual = ours.guarded.read()
            if not identical(ours.before, actual):
                violations.append(Violation(clause, f"rank {self.part.world_rank} {ours.name} was changed"))
            violations += self.check_guards(ours, actual)
        return violations

    def written_since(self) -> list[Violation]:
        """Whether the library has written to anything since `finish`."""
        names = [ours.name for ours in self.allocations if not ours.guarded.still_overwritten()]
        names += [
            "result" for tensor, bits in self._returned if not identical(bits, bits_of(tensor, self.dtype))
        ]
        text = f"rank {self.part.world_rank} {{}} was written to after the call was over"
        return [Violation("buffers.released", text.format(name)) for name in names[:1]]


def as_list(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [] if returned is None else [returned]


def _name(side: str, index: int, buffers: tuple[Buffer, ...]) -> str:
    return side if len(buffers) == 1 else f"{side}s[{index}]"
