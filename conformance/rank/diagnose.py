"""Working out what a wrong result is, such as a missing contribution, by testing hypotheses on its values."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from conformance.data.elements import Array, decode, differ, encode
from conformance.data.reference import Reference, reduce_rows
from conformance.spec.collectives.plan import REDUCED, Buffer
from conformance.spec.dtypes import DTYPES, OPERATORS, can_reduce

#: How many wrong elements a hypothesis is tried on.
SAMPLE = 512


#: The diagnosis of wrong values that fit no hypothesis; and of those that fit `ignored_strides`.
UNEXPLAINED = "unexplained"
STRIDES_IGNORED = "strides ignored"


class Cause(NamedTuple):
    text: str
    #: The clause that it points to, if that is more specific than a wrong value.
    clause: str = ""


@dataclass(frozen=True)
class WrongBuffer:
    """A wrong buffer. All arrays are flat bit patterns in logical order."""

    reference: Reference
    buffer: Buffer
    actual: Array
    wrong: Array
    #: What it held before the call, and whether that was the rank's own input.
    before: Array | None
    in_place: bool
    #: The world rank of each member.
    members: tuple[int, ...]
    #: For each member, the logical index of each element of its input as it lies in storage, where the two
    #: orders differ; and whether any buffer of the call is strided.
    storage_orders: dict[int, Array]
    strided: bool
    rooted: bool


def diagnose(bad: WrongBuffer) -> Cause | None:
    """None if there are too few wrong bits to tell."""
    half = SAMPLE // 2
    sample = np.concatenate([bad.wrong[:half], bad.wrong[half :: len(bad.wrong) // half + 1]])
    got = bad.actual[sample]
    dtype = bad.reference.streams.dtype
    if dtype.kind == "bool" and (got > 1).any():
        expected = bad.reference.content(bad.buffer)[sample]
        truthful = ((got != 0) == (expected != 0)).all()
        return Cause("true, but no valid bool" if truthful else "invalid and untrue bools", "values.valid")
    # One or two narrow elements would fit some hypothesis by chance.
    if len(sample) * (1 if dtype.kind == "bool" else 8 * dtype.itemsize) < 16:
        return None
    for cause, predicted in _hypotheses(bad, sample):
        if not differ(predicted, got).any():
            return cause
    expected = bad.reference.content(bad.buffer)
    permuted = sorted(expected[sample].tolist()) == sorted(got.tolist())
    if permuted and bad.strided:
        return Cause("the right values, in storage order, not logical order")
    return _displaced(bad, sample) or Cause(
        "the right values, in the wrong places" if permuted else UNEXPLAINED
    )


def _hypotheses(bad: WrongBuffer, sample: Array) -> Iterator[tuple[Cause, Array]]:
    streams = bad.reference.streams
    dtype = streams.dtype
    sources, columns = bad.reference.columns(bad.buffer, sample)
    expected = bad.reference.content(bad.buffer)[sample]
    if bad.before is not None:
        yield Cause("still its own input" if bad.in_place else "never written"), bad.before[sample]
    yield Cause("zeros instead of the result"), np.zeros_like(expected)
    if dtype.kind in ("float", "int"):
        yield Cause("the result, negated"), encode(-decode(expected, dtype), dtype)
    if sources[0] == REDUCED:
        yield from _wrong_reductions(bad, sample, columns)
    elif bad.rooted and len(bad.members) > 1:
        for rank, member in enumerate(bad.members):
            yield Cause(f"this is rank {member}'s data", "groups.root"), streams.bits[rank, columns]
    if bad.before is not None and not bad.in_place and can_reduce(dtype, "sum"):
        stacked = np.stack([expected, bad.before[sample]])
        for operator in dict.fromkeys((streams.operator or "sum", "sum")):
            cause = Cause("the result was combined with the output's old content", "buffers.overwrite")
            yield cause, reduce_rows(stacked, dtype, operator)
    yield from _narrowed(bad, expected, columns)


def _wrong_reductions(bad: WrongBuffer, sample: Array, columns: Array) -> Iterator[tuple[Cause, Array]]:
    streams = bad.reference.terms
    dtype, operator = streams.dtype, streams.operator
    rows = np.ascontiguousarray(streams.bits[:, columns])
    for rank, member in enumerate(bad.members[: min(len(rows), 64)]):
        if len(rows) > 1:
            without = reduce_rows(np.delete(rows, rank, axis=0), dtype, operator)
            yield Cause(f"rank {member}'s contribution is missing"), without
        twice = reduce_rows(np.vstack([rows, rows[rank]]), dtype, operator)
        yield Cause(f"rank {member}'s contribution is counted twice"), twice
        yield Cause(f"this is rank {member}'s input alone"), rows[rank]
    for other in OPERATORS:
        if other != operator and can_reduce(dtype, other):
            yield Cause(f"{other} was applied instead of {operator}"), reduce_rows(rows, dtype, other)
    if operator == "avg" and dtype.kind == "float":
        once = decode(reduce_rows(rows, dtype, operator), dtype)
        yield Cause("it was divided by the size twice"), encode(once / len(rows), dtype)
    if dtype.kind in ("int", "uint"):
        twin = DTYPES[dtype.name.removeprefix("u") if dtype.kind == "uint" else f"u{dtype.name}"]
        yield Cause(f"it was computed as {twin.name}"), reduce_rows(rows, twin, operator)
    if bad.storage_orders and len(rows) == len(bad.members):
        start = bad.buffer.pieces[0].start
        stored = rows.copy()
        for rank, order in bad.storage_orders.items():
            stored[rank] = streams.bits[rank, (start + order[sample]) % streams.period]
        names = ", ".join(str(bad.members[rank]) for rank in bad.storage_orders)
        yield (
            Cause(f"the input of rank {names} was read in storage order"),
            reduce_rows(stored, dtype, operator),
        )


def _narrowed(bad: WrongBuffer, expected: Array, columns: Array) -> Iterator[tuple[Cause, Array]]:
    streams = bad.reference.terms
    dtype = streams.dtype
    if dtype.kind in ("bool", "opaque") or dtype.part:
        return
    for name in ("float64", "float32", "float16", "bfloat16", "int32", "int16", "int8"):
        narrow = DTYPES[name]
        if narrow.precision >= dtype.precision and narrow.min_exponent <= dtype.min_exponent:
            continue
        cause = Cause(f"it went through {name}")
        yield cause, encode(decode(encode(decode(expected, dtype), narrow), narrow), dtype)
        if streams.operator and can_reduce(narrow, streams.operator):
            rows = encode(decode(streams.bits[:, columns], dtype), narrow)
            yield cause, encode(decode(reduce_rows(rows, narrow, streams.operator), narrow), dtype)
            widened = encode(decode(rows, narrow), dtype)
            yield cause, reduce_rows(widened, dtype, streams.operator)


def _displaced(bad: WrongBuffer, sample: Array) -> Cause | None:
    """Look for the first wrong elements elsewhere in the streams."""
    reference, streams = bad.reference, bad.reference.streams
    run = sample[sample - sample[0] == np.arange(len(sample))][:4]
    if len(run) * streams.dtype.itemsize < 4 or streams.dtype.kind == "bool":
        return None
    (source, *_), (column, *_) = reference.columns(bad.buffer, run)
    rows = dict(enumerate(streams.bits))
    for rank, row in ({REDUCED: reference.reduced} | rows if streams.operator else rows).items():
        for start in np.flatnonzero(~differ(row, np.full_like(row, bad.actual[run[0]])))[:8]:
            if not differ(row[(start + np.arange(len(run))) % len(row)], bad.actual[run]).any():
                whose = "the result" if rank == REDUCED else f"rank {bad.members[rank]}'s data"
                if start == column:
                    return Cause(f"blocks are swapped: this is {whose}")
                meant = "" if rank == source else ", and from the wrong rank"
                return Cause(f"this is {whose} for another block or position{meant}")
    return None


def origins(reference: Reference, buffer: Buffer, actual: Array, wrong: Array) -> list[int]:
    """The members whose data the wrong elements are; or for a reduction, in whose term one flipped bit gives them."""
    sources, columns = reference.columns(buffer, wrong[:SAMPLE])
    terms, dtype = reference.terms, reference.streams.dtype
    if sources[0] != REDUCED:
        return sorted(set(sources.tolist()) - {REDUCED})
    if len(wrong) > 4 or dtype.part or len(terms.bits) > 64:
        return []
    masks = terms.bits.dtype.type(1) << np.arange(8 * dtype.itemsize, dtype=terms.bits.dtype)

    def explains(rank: int, element: int, column: int) -> bool:
        rows = np.repeat(terms.bits[:, column : column + 1], len(masks), axis=1)
        rows[rank] ^= masks
        results, got = reduce_rows(rows, dtype, terms.operator), actual[element : element + 1]
        # A float's sum may have been rounded in another order, which moves it by a step or two.
        steps = np.maximum(results, got) - np.minimum(results, got)
        clean = reference.reduced[column : column + 1]
        slack = (
            2 if dtype.kind == "float" and (np.maximum(clean, got) - np.minimum(clean, got))[0] > 64 else 0
        )
        return bool((steps <= slack).any())

    return [rank for rank in range(len(terms.bits)) if all(map(partial(explains, rank), wrong, columns))]
