"""The terms in which a collective is defined.

Each rank owns a stream of values. A collective is a routing table: every buffer is a list of pieces, cut from
one rank's stream or from the reduction of all of them. The reference result, the adjoint and the explanation
of a wrong result are all read off that one table.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from conformance.spec.apis import FUNCTIONAL_APIS

Shape = tuple[int, ...]

#: As a piece's source: the reduction over all ranks.
REDUCED = -1


class Piece(NamedTuple):
    source: int
    start: int
    length: int


class Buffer(NamedTuple):
    shape: Shape
    #: In logical, row-major order.
    pieces: tuple[Piece, ...]


class Message(NamedTuple):
    """A send of `inputs[buffer]`, or a receive into `outputs[buffer]`."""

    send: bool
    buffer: int
    peer: int | None
    tag: int = 0
    #: Posted without waiting even in a blocking call, because it would deadlock otherwise.
    posted: bool = False
    #: Not made until the call is waited for.
    postponed: bool = False


class Plan(NamedTuple):
    """One rank's part in one call."""

    inputs: tuple[Buffer, ...] = ()
    outputs: tuple[Buffer, ...] = ()
    #: The outputs are the `same` tensors as the inputs; or the smaller of the two is the rank's own `block`
    #: of the larger; or the single tensor is the rank's own `entry` of the list.
    aliasing: Literal["none", "same", "block", "entry"] = "none"
    input_splits: list[int] | None = None
    output_splits: list[int] | None = None
    messages: tuple[Message, ...] = ()
    #: Its reductions are over this many of the first ranks; None for all ranks.
    contributors: int | None = None


class Site(NamedTuple):
    """Where a plan is made for. Ranks are group-local; `shape` is that of one block."""

    rank: int
    size: int
    root: int
    shape: Shape

    def block(self, source: int, slot: int = 0, rows: int | None = None) -> Buffer:
        """One block of a stream, perhaps with another number of rows. Slots never overlap."""
        shape = self.shape if rows is None else (rows, *self.shape[1:])
        room = (self.rows + 3) * prod(self.shape[1:])
        return Buffer(shape, (Piece(source, slot * room, prod(shape)),))

    @property
    def rows(self) -> int:
        return self.shape[0] if self.shape else 1

    def ragged(self, turn: int) -> int:
        """A number of rows near the block's own, which differs from one turn to the next."""
        return (self.rows + 1, self.rows // 2 or 3, self.rows)[turn % 3] if self.rows else 0

    def sparse(self, turn: int) -> int:
        return self.ragged(turn) if turn % 2 else 0


def concatenated(blocks: Iterable[Buffer]) -> Buffer:
    parts = list(blocks)
    rows = sum(part.shape[0] if part.shape else 1 for part in parts)
    return Buffer((rows, *parts[0].shape[1:]), tuple(piece for part in parts for piece in part.pieces))


def side_by_side(blocks: Iterable[Buffer]) -> Buffer:
    """Blocks of two dimensions, joined along the second. Each row of each block is a piece of its own."""
    parts = list(blocks)
    rows, width = parts[0].shape
    pieces = (
        Piece(part.pieces[0].source, part.pieces[0].start + row * width, width)
        for row in range(rows)
        for part in parts
    )
    return Buffer((rows, width * len(parts)), tuple(pieces))


def stacked(blocks: Iterable[Buffer]) -> Buffer:
    parts = list(blocks)
    return Buffer((len(parts), *parts[0].shape), concatenated(parts).pieces)


#: How many tensors a coalesced call has.
COALESCED = 3


@dataclass(frozen=True)
class Form:
    """One way to call a collective."""

    plan: Callable[[Site], Plan]
    #: The method of `Group`.
    method: str
    #: The APIs that have this form, besides the plain one.
    apis: tuple[str, ...] = ()
    #: It varies the first dimension, so a scalar will not do.
    needs_rows: bool = False
    #: One buffer is a view of another, which only a contiguous layout allows.
    aliased: bool = False
    #: Many libraries refuse it, so that a case of it proves nothing about its other axes.
    rare: bool = False
    min_size: int = 1
    promises: tuple[str, ...] = ()
    #: The clause that wrong data breaks, if the form is there to test one.
    clause: str = ""
    #: How many tensors the call has for each one of the plain form.
    tensors: int = 1
    #: All of a rank's messages are passed in one call.
    batched: bool = False
    #: It could take the message of a later call, so it is never part of a longer program.
    alone: bool = False
    #: Libraries need not offer it, and may hang on it. It runs in a world of its own, under this advisory clause.
    advisory: str = ""
    #: One side is a list with an entry for each rank, and the other a single tensor.
    listed: bool = False
    #: The dimension along which it joins or splits blocks, if not the first. Blocks then have two.
    dim: int = 0
    #: The plain API has it; and it can be made without waiting.
    plain: bool = True
    has_async: bool = True
    #: It came after the first release. The covering leaves it out, and so does `*` in a declaration.
    added: bool = False
    #: It asks more of a method than that method's plainest form does, which an adapter may overlook. So it is
    #: tried only if the adapter declares the form that is named here.
    needs: str = ""


def along(plan: Callable[[Site], Plan], method: str) -> dict[str, Form]:
    """The forms of a functional collective on a dimension other than the first, counted from either end."""
    return {
        name: Form(plan, method, FUNCTIONAL_APIS, dim=dim, plain=False, added=True)
        for name, dim in (("dim1", 1), ("lastdim", -1))
    }


@dataclass(frozen=True)
class Collective:
    name: str
    forms: dict[str, Form]
    reduces: bool = False
    rooted: bool = False
    in_place: bool = False
    #: A rank's largest buffer, or list of buffers, holds a block for each rank.
    per_rank: bool = False
    #: One without data is a barrier.
    has_data: bool = True
    #: The form that scenarios use: one that most libraries have, and in which every rank takes part.
    usual_form: str = "plain"
    #: Its plans are lists of sends and receives.
    point_to_point: bool = False
    #: All data comes from the root.
    from_root: bool = False
    #: Its result is a reduction that must have the same bytes on every rank.
    identical: bool = False
    #: The clause that a changed input breaks in the plain API.
    input_clause: str = "buffers.inputs"
    #: In the object API it returns a list of objects, and not one.
    returns_list: bool = False
    #: Operators that have no agreed meaning for it.
    without_operators: tuple[str, ...] = ()
    #: Few libraries have it. `*` in a declaration leaves it out, and a library that does not name it gets few cases.
    optional: bool = False
