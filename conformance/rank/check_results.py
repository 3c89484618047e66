"""Comparing one rank's buffers with the reference. It runs in the rank, so no tensor has to be sent."""

from functools import cached_property
from math import prod

import numpy as np

from conformance.data.elements import Array, differ, encode, flipped_bits, identical, show
from conformance.data.reference import Reference, widened
from conformance.data.streams import converted
from conformance.data.tolerance import grade, gradient_bound, overflows
from conformance.generate.calls import form_of, has_strided_buffer, layout_of, plan_of
from conformance.protocol.messages import Violation
from conformance.rank.diagnose import STRIDES_IGNORED, UNEXPLAINED, WrongBuffer, diagnose, origins
from conformance.rank.guarded_tensor import OutOfBounds
from conformance.rank.ignored_strides import IgnoredStrides
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.clauses import CLAUSES
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import REDUCED, Buffer, Shape
from conformance.spec.dtypes import DType
from conformance.spec.layouts import place
from reports.records import Mismatch
from reports.text import plural

#: How many wrong elements of a buffer are kept as evidence.
EVIDENCE = 4


class ResultChecker:
    def __init__(
        self, call: Call, members: tuple[int, ...], rank: int, reference: Reference, clause: str
    ) -> None:
        #: For results of another dtype than the inputs: the columns in which the inputs' own may overflow.
        self.overflowing: Array | None = None
        self.call, self.members, self.rank, self.reference = call, members, rank, reference
        self.dtype = reference.streams.dtype
        self.strided = has_strided_buffer(call, len(members))
        # The clause follows from the call, not from the data, so that it is the same for every seed.
        self.clause = "buffers.order" if self.strided else form_of(call).clause or clause

    def for_results_of(self, dtype: DType) -> "ResultChecker":
        """A checker that holds results to the reduction of the inputs in `dtype`."""
        reference = Reference(converted(self.reference.streams, dtype), len(self.reference.terms.bits))
        checker = ResultChecker(self.call, self.members, self.rank, reference, self.clause)
        if self.dtype.kind in ("int", "uint") and self.call.values == "random":
            checker.overflowing = overflows(self.reference.terms)
        return checker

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
                flipped_bits(expected[index : index + 1], actual[index : index + 1]),
            )
            for index in wrong[:EVIDENCE]
        ]
        first = mismatches[0]
        text = f"rank {member} {first.where} is {first.actual}, expected {first.expected}"
        text += f" ({len(wrong)} of {len(actual)} wrong)" + (
            f": {cause}" if cause not in ("", UNEXPLAINED) else ""
        )
        return Violation(clause, text, mismatches, cause)

    def kept(self, name: str, shape: Shape, before: Array, actual: Array) -> list[Violation]:
        if identical(before, actual):
            return []
        actual = actual.copy()
        wrong = np.flatnonzero(differ(before, actual))
        clause = self.call.collective.input_clause if self.call.api == "plain" else "buffers.inputs"
        return (
            [self._wrong(clause, name, shape, wrong, before, actual, "it was changed")] if len(wrong) else []
        )

    def out_of_bounds(self, name: str, found: OutOfBounds) -> Violation:
        change = f"{show(found.old, self.dtype)} -> {show(found.new, self.dtype)}"
        text = f"rank {self.members[self.rank]} wrote outside its {name}: {plural(found.cells, 'element')} changed"
        text += f", first at storage offset {found.offset} ({change})"
        return Violation(
            "buffers.bounds", text, diagnosis=STRIDES_IGNORED if found.dense else "wrote past the ends"
        )

    def result(
        self,
        name: str,
        buffer: Buffer,
        actual: Array,
        before: Array | None,
        in_place: bool,
        strides: Shape | None = None,
    ) -> list[Violation]:
        expected = self.reference.content(buffer)
        wrong = np.flatnonzero(differ(expected, actual))
        violations = []
        if self.reference.streams.operator and len(wrong):
            sources, columns = self.reference.columns(buffer, wrong)
            beyond, advisories = grade(self.reference.terms, columns, expected[wrong], actual[wrong])
            if self.overflowing is not None and (beyond & self.overflowing[columns]).any():
                beyond &= ~self.overflowing[columns]
                advisories.add("values.integer_overflow")
            for clause in sorted(advisories):
                text = self._wrong(clause, name, buffer.shape, wrong, expected, actual).text
                violations.append(Violation(clause, f"{text}. {CLAUSES[clause].rule}"))
            wrong = wrong[beyond | (sources != REDUCED)]
        if not len(wrong):
            return violations
        where = self.members, self._storage_orders(), self.strided, self.call.collective.from_root
        cause = diagnose(WrongBuffer(self.reference, buffer, actual, wrong, before, in_place, *where))
        clause = self.clause or (cause.clause if cause else "")
        clause = clause or ("values.reduced" if self.call.collective.reduces else "values.moved")
        violation = self._wrong(
            clause, name, buffer.shape, wrong, expected, actual, cause.text if cause else ""
        )
        violation.origins = [self.members[rank] for rank in origins(self.reference, buffer, actual, wrong)]
        if self.strided and strides is not None and self._ignored.explains(buffer, strides, before, actual):
            violation.text += "; as if strides were ignored"
            violation.diagnosis = STRIDES_IGNORED
        return [*violations, violation]

    @cached_property
    def _ignored(self) -> IgnoredStrides:
        return IgnoredStrides(self.call, self.members, self.rank, self.reference)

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
        self, shape: Shape, expected: Array, magnitude: Array, mistakes: dict[str, Array], actual: Array
    ) -> list[Violation]:
        """`mistakes` has the gradients that common mistakes would give, by their descriptions."""
        size = len(self.members)
        numbers = widened(actual, self.dtype)
        bound = gradient_bound(magnitude, size, self.dtype)

        def matches(candidate: Array, stretch: int = 1) -> Array:
            close = abs(numbers - candidate) <= bound * stretch
            return np.asarray(close.reshape(-1, self.dtype.parts).all(axis=1))

        def resembles(candidate: Array) -> Array:
            return np.asarray(
                abs(numbers - candidate) <= gradient_bound(abs(candidate).max(), size, self.dtype) * size
            )

        wrong = np.flatnonzero(~matches(expected))
        if not len(wrong):
            return []
        hypotheses = (
            ("no gradient arrived", matches(0 * expected)),
            ("the gradient, negated", matches(-expected)),
            *((text, resembles(gradient)) for text, gradient in mistakes.items()),
            ("it is too small by a factor of the size", matches(expected / size)),
            ("it is too large by a factor of the size", matches(expected * size, size)),
        )
        # A few small numbers may fit several, and a known failure must find its own among them.
        cause = "; or ".join(text for text, holds in hypotheses if holds.all()) or UNEXPLAINED
        if cause == UNEXPLAINED and not expected[wrong * self.dtype.parts].any():
            cause = "no result depends on this element"
        clause = f"gradients.{APIS[self.call.api].gradient}"
        return [self._wrong(clause, "gradient", shape, wrong, encode(expected, self.dtype), actual, cause)]
