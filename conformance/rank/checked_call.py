"""One rank's part in one call: make the call on its buffers, and check them afterwards."""

import contextlib
import time
import zlib
from typing import Any

import torch

from conformance.adapter.interface import Group, Handle
from conformance.data.elements import Array, identical
from conformance.data.reference import Reference
from conformance.generate.calls import form_of, method_of
from conformance.protocol.messages import Violation
from conformance.rank.call_buffers import Allocation, CallBuffers, buffer_name
from conformance.rank.check_results import ResultChecker
from conformance.rank.guarded_tensor import bits_of
from conformance.rank.invoke import RankCall, invoke
from conformance.rank.library import library, mistake
from conformance.rank.references import REFERENCES
from conformance.spec.apis import RETURNING_APIS
from conformance.spec.collectives.plan import Buffer, Shape
from conformance.spec.dtypes import DTYPES


class CheckedCall:
    def __init__(self, part: RankCall) -> None:
        self.part, self.plan = part, part.plan
        self.reference = (
            Reference(part.streams)
            if part.streams
            else REFERENCES.take(part.call, len(part.members), part.key)
        )
        if self.plan.contributors:
            self.reference = Reference(self.reference.streams, self.plan.contributors)
        self.dtype = self.reference.streams.dtype
        self.checker = ResultChecker(part.call, part.members, part.rank, self.reference, part.clause)
        #: Judges the results that the library returns.
        self._results = (
            self.checker.for_results_of(DTYPES[part.result_dtype]) if part.result_dtype else self.checker
        )
        self.digest = 0
        #: The library returned its results, instead of filling our outputs.
        self.allocated = False
        #: A later call has worked in place on its result, which can therefore be checked only through that one.
        self.superseded = False
        self._returned: list[tuple[torch.Tensor, Array]] = []
        self.buffers = CallBuffers(part, self.reference)
        self.allocations = self.buffers.allocations
        self.request = part.request(self.buffers.inputs, self.buffers.outputs)
        self.size = sum(ours.before.nbytes for ours in self.allocations)

    def feed(self, tensor: torch.Tensor) -> None:
        """Give a chained call its input."""
        borrowed = self.allocations[0].guarded
        # The list is also that of the outputs, if the call works in place.
        borrowed.tensor = self.request.inputs[0] = (
            tensor if tensor.shape == borrowed.shape else tensor.reshape(borrowed.shape)
        )

    def result(self, returned: Any) -> torch.Tensor:
        """The tensor that holds its first result, whoever allocated it."""
        tensors = [each for each in as_list(returned) if isinstance(each, torch.Tensor)]
        return (tensors or self.request.outputs)[0]

    def waiting(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which the call is waited for."""
        return contextlib.nullcontext()

    def start(self, group: Group) -> Any:
        """Make the call. It returns what the library did: a `Handle`, if the call is async."""
        return invoke(group, self.part, self.request)

    def snapshot(self) -> list[Array]:
        """A copy of the outputs as they are now."""
        return [ours.guarded.read().copy() for ours in self.allocations if ours.result]

    def overwrite(self) -> None:
        """After the check. A library that still reads the buffers then sends wrong data, and a write shows."""
        for ours in self.allocations:
            ours.guarded.overwrite()

    def remember(self) -> None:
        """After all overwriting: a result may share memory with an input, and must keep what it holds now."""
        self._returned = [(tensor, bits_of(tensor, self._results.dtype)) for tensor, _ in self._returned]

    def check(self, returned: Any) -> list[Violation]:
        """Judge the buffers of a call that is over."""
        violations: list[Violation] = []
        filled = returned is None and self.part.call.api not in RETURNING_APIS
        if self.plan.messages:
            sources, returned = _received(returned or [None], form_of(self.part.call).batched)
            filled = not returned
            if violations := self._match_sources(sources):
                return violations
        for ours in self.allocations:
            actual = ours.guarded.read()
            if ours.result is None and self.part.call.use != "spoiled":
                violations += self.checker.kept(ours.name, ours.guarded.shape, ours.before, actual)
            elif ours.result and filled and not self.superseded:
                violations += self._check_output(ours, ours.result, actual)
            violations += self.check_guards(ours, actual)
        if not filled and self.plan.outputs:
            self.allocated = True
            violations += [] if self.superseded else self._check_returned(returned)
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
        self.plan = self.plan._replace(outputs=tuple(by_sender[source] for source in sources))
        for ours, buffer in zip(self.allocations, self.plan.outputs, strict=True):
            ours.result = buffer
        return []

    def _check_output(self, ours: Allocation, result: Buffer, actual: Array) -> list[Violation]:
        expected = self.reference.content(result)
        if identical(expected, actual):
            return []
        actual = actual.copy()
        violations = self._compare(self.checker, ours.name, result, actual, ours.guarded.strides, ours)
        wrong = any(violation.mismatches for violation in violations) or identical(expected, actual)
        # Look again, to tell a result that is late from one that is wrong.
        for pause in (0, 0.01, 0.04) if wrong and not self.checker.strided else ():
            time.sleep(pause)
            if identical(expected, ours.guarded.read()):
                text = f"rank {self.part.world_rank} {ours.name} was right only after the call had returned"
                return [Violation("async.result", text)]
        return violations

    def _compare(
        self,
        checker: ResultChecker,
        name: str,
        result: Buffer,
        actual: Array,
        strides: Shape,
        ours: Allocation | None,
    ) -> list[Violation]:
        self.digest = zlib.crc32(actual.tobytes(), zlib.crc32(name.encode(), self.digest))
        return checker.result(
            name, result, actual, ours.before if ours else None, bool(ours and ours.in_place), strides
        )

    def _check_returned(self, returned: Any) -> list[Violation]:
        tensors = as_list(returned)
        for other in (each for each in tensors if not isinstance(each, torch.Tensor)):
            raise mistake(
                f"{method_of(self.part.call)} returned a {type(other).__name__}; "
                + (
                    "return a Handle only if request.asynchronous is set"
                    if isinstance(other, Handle)
                    else "return None if it has filled request.outputs, or else torch tensors (see import_array)"
                )
            )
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
            actual = library(bits_of, tensor, self._results.dtype)
            self._returned.append((tensor, actual))
            if not identical(self._results.reference.content(buffer), actual):
                name = buffer_name("output", index, self.plan.outputs)
                # A library that works in place may return the very tensor that it was given.
                ours = next((each for each in self.allocations if each.guarded.tensor is tensor), None)
                violations += self._compare(self._results, name, buffer, actual, tensor.stride(), ours)
        return violations

    def _misshapen(self, tensors: list[Any]) -> str | None:
        if len(tensors) != len(self.plan.outputs):
            return f"got {len(tensors)} results, expected {len(self.plan.outputs)}"
        for tensor, buffer in zip(tensors, self.plan.outputs, strict=True):
            got = f"{str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
            if got != (wanted := f"{self._results.dtype.name} {list(buffer.shape)}"):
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
        """Whether the library has written to anything since `overwrite`."""
        names = [ours.name for ours in self.allocations if not ours.guarded.still_overwritten()]
        names += [
            "result"
            for tensor, bits in self._returned
            if not identical(bits, bits_of(tensor, self._results.dtype))
        ]
        text = f"rank {self.part.world_rank} {{}} was written to after the call was over"
        return [Violation("buffers.released", text.format(name)) for name in names[:1]]


def _received(entries: list[Any], batched: bool) -> tuple[list[Any], list[Any]]:
    """Of what a rank's receives returned: the senders that they name, and the tensors, if the library made any."""
    if batched:
        return [], [each for each in as_list(entries[0]) if isinstance(each, torch.Tensor)]
    pairs = [each if isinstance(each, tuple) and len(each) == 2 else (each, each) for each in entries]
    is_data = [isinstance(data, torch.Tensor) or hasattr(data, "__dlpack__") for _, data in pairs]
    return [source for source, _ in pairs], [data for _, data in pairs] if any(is_data) else []


def as_list(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, list | tuple) else [] if returned is None else [returned]
