"""Comparing one rank's buffers with the reference. It runs in the rank, so no tensor has to be sent."""

from math import prod

import numpy as np

from conformance.data.elements import Array, differ, encode, identical, show
from conformance.data.reference import Reference, widened
from conformance.data.tolerance import grade, gradient_bound
from conformance.generate.calls import form_of, has_strided_buffer, layout_of, plan_of
from conformance.protocol.messages import Violation
from conformance.rank.diagnose import WrongBuffer, diagnose
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.clauses import CLAUSES
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import REDUCED, Buffer, Shape
from conformance.spec.layouts import place
from reports.records import Mismatch

#: How many wrong elements of a buffer are kept as evidence.
EVIDENCE = 4


class ResultChecker:
    def __init__(
        self, call: Call, members: tuple[int, ...], rank: int, reference: Reference, clause: str
    ) -> None:
        self.call, self.members, self.rank, self.reference = call, members, rank, reference
        self.dtype = reference.streams.dtype
        self.strided = has_strided_buffer(call, len(members))
        # The clause follows from the call, not from the data, so that it is the same for every seed.
        self.clause = "buffers.order" if self.strided else form_of(call).clause or clause

    def _wrong(
        self,
        clause: str,
        name: str,
        shape: Shape,
        wrong: Array,
        expected: Array,
        actual: Array,
        cause: str = "",
    ) -> Violation:
        member = self.members[self.rank]
        mismatches = [
            Mismatch(
                member,
                name + (str([int(i) for i in np.unravel_index(index, shape)]) if shape else ""),
                show(expected[index : index + 1], self.dtype),
                show(actual[index : index + 1], self.dtype),
            )
            for index in wrong[:EVIDENCE]
        ]
        first = mismatches[0]
        text = f"rank {member} {first.where} is {first.actual}, expected {first.expected}"
        text += f" ({len(wrong)} of {len(actual)} wrong)" + (f": {cause}" if cause else "")
        return Violation(clause, text, mismatches)

    def kept(self, name: str, shape: Shape, before: Array, actual: Array) -> list[Violation]:
        if identical(before, actual):
            return []
        actual = actual.copy()
        wrong = np.flatnonzero(differ(before, actual))
        clause = self.call.collective.input_clause if self.call.api == "plain" else "buffers.inputs"
        return (
            [self._wrong(clause, name, shape, wrong, before, actual, "it was changed")] if len(wrong) else []
        )

    def out_of_bounds(self, name: str, count: int, offset: int, old: Array, new: Array) -> Violation:
        return Violation(
            "buffers.bounds",
            f"rank {self.members[self.rank]} wrote outside its {name}: {count} element{'s' * (count > 1)} "
            f"changed, first at storage offset {offset} ({show(old, self.dtype)} -> {show(new, self.dtype)})",
        )

    def result(
        self, name: str, buffer: Buffer, actual: Array, before: Array | None, in_place: bool
    ) -> list[Violation]:
        expected = self.reference.content(buffer)
        wrong = np.flatnonzero(differ(expected, actual))
        violations = []
        if self.reference.streams.operator and len(wrong):
            sources, columns = self.reference.columns(buffer, wrong)
            beyond, advisories = grade(self.reference.terms, columns, expected[wrong], actual[wrong])
            for clause in sorted(advisories):
                text = self._wrong(clause, name, buffer.shape, wrong, expected, actual).text
                violations.append(Violation(clause, f"{text}. {CLAUSES[clause].rule}"))
            wrong = wrong[beyond | (sources != REDUCED)]
        if not len(wrong):
            return violations
        where = self.members, self._storage_orders(), self.strided, self.call.collective.from_root
        cause = diagnose(WrongBuffer(self.reference, buffer, actual, wrong, before, in_place, *where))
        clause = self.clause or (cause.clause if cause else "")
        clause = clause or ("values.reduced" if COLLECTIVES[self.call.op].reduces else "values.moved")
        return [
            *violations,
            self._wrong(clause, name, buffer.shape, wrong, expected, actual, cause.text if cause else ""),
        ]

    def _storage_orders(self) -> dict[int, Array]:
        """For the ranks whose one input is a permutation of its storage, the logical index of each cell."""
        size = len(self.members)
        if (
            not self.strided
            or COLLECTIVES[self.call.op].per_rank
            or len(plan_of(self.call, 0, size).inputs) != 1
        ):
            return {}
        shape = plan_of(self.call, 0, size).inputs[0].shape
        cells = np.tensordot(place(self.call.layout, shape).strides, np.indices(shape), 1).reshape(-1)
        if not shape or cells.max(initial=0) != prod(shape) - 1:
            return {}
        ranks = [rank for rank in range(size) if layout_of(self.call, "inputs", rank, size) != "contiguous"]
        return dict.fromkeys(ranks, np.argsort(cells))

    def gradient(
        self, shape: Shape, expected: Array, magnitude: Array, alone: Array, actual: Array
    ) -> list[Violation]:
        """`alone` is the gradient of this rank's own loss."""
        size = len(self.members)
        numbers = widened(actual, self.dtype)
        bound = gradient_bound(magnitude, size, self.dtype)

        def matches(candidate: Array, stretch: int = 1) -> Array:
            close = abs(numbers - candidate) <= bound * stretch
            return np.asarray(close.reshape(-1, self.dtype.parts).all(axis=1))

        wrong = np.flatnonzero(~matches(expected))
        if not len(wrong):
            return []
        hypotheses = (
            ("no gradient arrived", matches(0 * expected)),
            ("only this rank's own loss counted", matches(alone)),
            ("it is too small by a factor of the size", matches(expected / size)),
            ("it is too large by a factor of the size", matches(expected * size, size)),
        )
        cause = next((text for text, holds in hypotheses if holds.all()), "")
        if not cause and not expected[wrong * self.dtype.parts].any():
            cause = "no result depends on this element"
        clause = f"gradients.{APIS[self.call.api].gradient}"
        return [self._wrong(clause, "gradient", shape, wrong, encode(expected, self.dtype), actual, cause)]
