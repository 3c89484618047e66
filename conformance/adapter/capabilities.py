"""What an adapter declares about its library, as data.

Calls are tried whether or not they are declared. Declared but refused is an `error`; undeclared and refused
is `unsupported`; undeclared but right is a `pass` with a note.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

ANY = ("*",)
CORE = ("allreduce", "allgather", "alltoall", "broadcast", "reduce_scatter", "sendrecv")

#: A library without one of these may hang or mix data up when asked for it, so those cases are not tried.
Promise = Literal[
    "async",  # calls honour `Request.asynchronous`
    "tags",  # messages are matched by tag
    "any_source",  # `recv` works without a peer
    "concurrent_groups",  # several threads may drive a group each
    "isolated_groups",  # a group that does not contain a fault's victim keeps working
    "recreate",  # after a fault, `disconnect` and `connect` form a new world in the same processes
]


class _Rule(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    def matches(self, signature: Mapping[str, str]) -> bool:
        """An axis that the call does not have, such as a broadcast's operator, does not matter."""
        for axis in self.__struct_fields__:
            values = getattr(self, axis)
            if axis in signature and signature[axis] not in values and "*" not in values:
                return False
        return True


class Support(_Rule, frozen=True):
    """Every combination of these values works. An axis that is left out has only its plainest value."""

    #: Collectives, and `data_parallel`.
    op: tuple[str, ...] = CORE
    form: tuple[str, ...] = ("plain",)
    api: tuple[str, ...] = ("plain",)
    dtype: tuple[str, ...] = ("float32",)
    operator: tuple[str, ...] = ("sum",)
    layout: tuple[str, ...] = ("contiguous",)
    #: `ordinary`, `scalar` or `empty`.
    shape: tuple[str, ...] = ("ordinary",)
    #: `blocking` or `async`.
    mode: tuple[str, ...] = ("blocking",)
    #: `world`; `sub`; `duplicate`, a sub-group with the same ranks as the world or another sub-group; or
    #: `members_only`, a sub-group that only its members create.
    scope: tuple[str, ...] = ("world",)
    #: The layout of the gradient that backward starts from.
    upstream: tuple[str, ...] = ("contiguous",)
    #: The kinds of values, or of objects.
    values: tuple[str, ...] = ANY


class Refusal(_Rule, frozen=True):
    """An exception to what is supported. An axis that is left out has every value."""

    op: tuple[str, ...] = ANY
    form: tuple[str, ...] = ANY
    api: tuple[str, ...] = ANY
    dtype: tuple[str, ...] = ANY
    operator: tuple[str, ...] = ANY
    layout: tuple[str, ...] = ANY
    shape: tuple[str, ...] = ANY
    mode: tuple[str, ...] = ANY
    scope: tuple[str, ...] = ANY
    upstream: tuple[str, ...] = ANY
    values: tuple[str, ...] = ANY

    def matches(self, signature: Mapping[str, str]) -> bool:
        """A refusal of some operators says nothing about a call that has none."""
        named = (axis for axis in self.__struct_fields__ if "*" not in getattr(self, axis))
        return all(signature.get(axis) in getattr(self, axis) for axis in named)


class Capabilities(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    supports: tuple[Support, ...] = (Support(),)
    refuses: tuple[Refusal, ...] = ()
    promises: tuple[Promise, ...] = ()
    #: The device types that it runs on; `*` for any.
    devices: tuple[str, ...] = ("cpu",)
    #: Two ranks cannot share an accelerator.
    exclusive_devices: bool = False
    #: Whether a sub-group's members are numbered in the order `given`, or `sorted` by world rank.
    group_order: Literal["given", "sorted"] = "given"
    #: The collectives whose backward is documented to divide the adjoint by the group's size.
    averaged_gradients: tuple[str, ...] = ()
    #: When a peer is lost, a call `raises`; or the library `swallows` the error and reports it through
    #: `Group.error`; or it `ends_job`, and has no timeouts. With `none`, faults are not injected.
    fault_model: Literal["none", "raises", "swallows", "ends_job"] = "none"
    #: How `Adapter.reconfigure` learns the membership: by `Rendezvous.address`, or by `handles` and `uuid`.
    reconfigure: Literal["none", "address", "handles"] = "none"
    #: The shortest timeout, in seconds, under which the library still forms a healthy world.
    shortest_timeout: float = 1.0
    #: Starting ranks takes seconds. Cases that cost a restart then move: faults and misuse up one profile,
    #: and whatever matches `refuses` to nightly.
    slow_start: bool = False

    def refused(self, signature: Mapping[str, str]) -> bool:
        return any(rule.matches(signature) for rule in self.refuses)

    def declares(self, signature: Mapping[str, str]) -> bool:
        return any(rule.matches(signature) for rule in self.supports) and not self.refused(signature)
