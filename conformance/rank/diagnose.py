"""Why a result is wrong, whenever the data shows it. Inputs encode rank and position, so it often does."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from conformance.data.elements import Array, decode, differ, encode
from conformance.data.reference import Reference, reduce_rows
from conformance.spec.collectives.plan import REDUCED, Buffer
from conformance.spec.dtypes import DTYPES, OPERATORS, can_reduce

#: How many wrong elements a hypothesis is tried on.
SAMPLE = 512


class Cause(NamedTuple):
    text: str
    #: The clause that it points to, if that is more specific than a wrong value.
    clause: str = ""


@dataclass(frozen=True)
class Scene:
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


def explain(scene: Scene) -> Cause | None:
    sample = scene.wrong[:SAMPLE]
    got = scene.actual[sample]
    dtype = scene.reference.streams.dtype
    if dtype.kind == "bool" and (got > 1).any():
        return Cause("that is no valid bool", "values.valid")
    # One or two narrow elements would fit some hypothesis by chance.
    if len(sample) * (1 if dtype.kind == "bool" else 8 * dtype.itemsize) < 16:
        return None
    for cause, predicted in _hypotheses(scene, sample):
        if not differ(predicted, got).any():
            return cause
    expected = scene.reference.content(scene.buffer)
    permuted = sorted(expected[sample].tolist()) == sorted(got.tolist())
    if permuted and scene.strided:
        return Cause("the right values, in storage order, not logical order")
    return _displaced(scene, sample) or (Cause("the right values, in the wrong places") if permuted else None)


def _hypotheses(scene: Scene, sample: Array) -> Iterator[tuple[Cause, Array]]:
    streams = scene.reference.streams
    dtype = streams.dtype
    sources, columns = scene.reference.columns(scene.buffer, sample)
    expected = scene.reference.content(scene.buffer)[sample]
    if scene.before is not None:
        yield Cause("still its own input" if scene.in_place else "never written"), scene.before[sample]
    yield Cause("zeros instead of the result"), np.zeros_like(expected)
    if sources[0] == REDUCED:
        yield from _wrong_reductions(scene, sample, columns)
    elif scene.rooted and len(scene.members) > 1:
        for rank, member in enumerate(scene.members):
            yield Cause(f"this is rank {member}'s data", "groups.root"), streams.bits[rank, columns]
    if scene.before is not None and not scene.in_place and can_reduce(dtype, "sum"):
        stacked = np.stack([expected, scene.before[sample]])
        for operator in dict.fromkeys((streams.operator or "sum", "sum")):
            cause = Cause("the result was combined with the output's old content", "buffers.overwrite")
            yield cause, reduce_rows(stacked, dtype, operator)
    yield from _narrowed(scene, expected, columns)


def _wrong_reductions(scene: Scene, sample: Array, columns: Array) -> Iterator[tuple[Cause, Array]]:
    streams = scene.reference.streams
    dtype, operator = streams.dtype, streams.operator
    rows = np.ascontiguousarray(streams.bits[:, columns])
    for rank, member in list(enumerate(scene.members))[:64]:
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
    if scene.storage_orders:
        start = scene.buffer.pieces[0].start
        stored = rows.copy()
        for rank, order in scene.storage_orders.items():
            stored[rank] = streams.bits[rank, (start + order[sample]) % streams.period]
        names = ", ".join(str(scene.members[rank]) for rank in scene.storage_orders)
        yield (
            Cause(f"the input of rank {names} was read in storage order"),
            reduce_rows(stored, dtype, operator),
        )


def _narrowed(scene: Scene, expected: Array, columns: Array) -> Iterator[tuple[Cause, Array]]:
    streams = scene.reference.streams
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


def _displaced(scene: Scene, sample: Array) -> Cause | None:
    """Look for the first wrong elements elsewhere in the streams."""
    reference, streams = scene.reference, scene.reference.streams
    run = sample[sample - sample[0] == np.arange(len(sample))][:4]
    if len(run) * streams.dtype.itemsize < 4 or streams.dtype.kind == "bool":
        return None
    (source, *_), (column, *_) = reference.columns(scene.buffer, run)
    rows = dict(enumerate(streams.bits))
    for rank, row in ({REDUCED: reference.reduced} | rows if streams.operator else rows).items():
        for start in np.flatnonzero(~differ(row, np.full_like(row, scene.actual[run[0]])))[:8]:
            if not differ(row[(start + np.arange(len(run))) % len(row)], scene.actual[run]).any():
                whose = "the result" if rank == REDUCED else f"rank {scene.members[rank]}'s data"
                if start == column:
                    return Cause(f"blocks are swapped: this is {whose}")
                meant = "" if rank == source else ", and from the wrong rank"
                return Cause(f"this is {whose} for another block or position{meant}")
    return None
