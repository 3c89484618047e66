"""What an adapter declares about its library, as data.

Calls are tried whether or not they are declared. Declared but refused is an `error`; undeclared and refused
is `unsupported`; undeclared but right is a `pass` with a note.
"""

import difflib
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from conformance.spec.axes import AXES, DECLARABLE, is_declarable
from conformance.spec.collectives import CORE
from conformance.spec.dtypes import DTYPES

ANY = ("*",)

#: A library without one of these may hang or mix data up when asked for it, so those cases are not tried.
Promise = Literal[
    "async",  # calls honour `Request.asynchronous`
    "tags",  # messages are matched by tag
    "any_source",  # `recv` works without a peer
    "concurrent_groups",  # several threads may drive a group each
    "isolated_groups",  # a group that does not contain a fault's victim keeps working
    "recreate",  # after a fault, `disconnect` and `connect` form a new world in the same processes
    "every_form",  # the adapter passes every form on as it is, so undeclared ones may be tried too
    "torch_group",  # the world can be torch's default process group, which workloads need
    "torch_ranks",  # and torch's `get_rank` and `new_group` then work, which most of them need too
    "heals",  # a world goes on without a lost replica, and copies `Group.state` to a new one
    "graphs",  # calls can be captured in a graph of the accelerator
    "lazy_connect",  # `connect` honours `Rendezvous.lazy`
]


#: The order of positional arguments, which is released. Newer axes follow these.
_FIRST = ("op", "form", "api", "dtype", "operator", "layout", "shape", "mode", "scope", "upstream", "values")
_NAMES = tuple(dict.fromkeys((*_FIRST, *DECLARABLE)))

if TYPE_CHECKING:

    class _Plainest(Struct, frozen=True):
        def __init__(self, *values: tuple[str, ...], **axes: tuple[str | int, ...]) -> None: ...
        def __getattr__(self, axis: str) -> tuple[str, ...]: ...

    _Every = _Plainest
else:
    _PLAINEST = {name: (AXES[name].default,) for name in _NAMES} | {"op": CORE}
    _PLAINEST |= dict.fromkeys(("values", "peers", "world_size"), ANY)
    _rule = partial(msgspec.defstruct, frozen=True, omit_defaults=True, forbid_unknown_fields=True)
    _Plainest = _rule("_Plainest", [(name, tuple[str | int, ...], _PLAINEST[name]) for name in _NAMES])
    _Every = _rule("_Every", [(name, tuple[str | int, ...], ANY) for name in _NAMES])


def _among(value: str | None, values: tuple[str, ...]) -> bool:
    """A world size may be declared as a number."""
    return value in values or (value is not None and value.isdigit() and int(value) in values)  # type: ignore[comparison-overlap]


class Support(_Plainest, frozen=True):
    """Every combination of these values works. Each argument is an axis, with a tuple of its values.

    An axis that is left out has only its plainest value, except that `op` has the six core collectives and
    `values`, `peers` and `world_size` have all. docs/adapters.md lists the axes.
    """

    def matches(self, signature: Mapping[str, str]) -> bool:
        """An axis that the call does not have, such as a broadcast's operator, does not matter."""
        given = ((axis, signature[axis], getattr(self, axis)) for axis in _NAMES if axis in signature)
        return all(
            _among(value, values) or ("*" in values and value not in AXES[axis].added)
            for axis, value, values in given
        )


class Refusal(_Every, frozen=True):
    """An exception to what is supported. An axis that is left out has every value."""

    def matches(self, signature: Mapping[str, str]) -> bool:
        """A refusal of some operators says nothing about a call that has none."""
        named = (axis for axis in _NAMES if "*" not in getattr(self, axis))
        return all(_among(signature.get(axis), getattr(self, axis)) for axis in named)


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
    #: The collectives whose backward is meant to divide the adjoint by the group's size.
    averaged_gradients: tuple[str, ...] = ()
    #: When a peer is lost, a call `raises`; or the library `swallows` the error and reports it through
    #: `Group.error`; or it `ends_job`, and has no timeouts. With `none`, faults are not injected.
    fault_model: Literal["none", "raises", "swallows", "ends_job"] = "none"
    #: How `Adapter.reconfigure` learns the membership: by `Rendezvous.address`, or by `handles` and `uuid`.
    reconfigure: Literal["none", "address", "handles"] = "none"
    #: The shortest timeout, in seconds, under which the library still forms a healthy world.
    shortest_timeout: float = 1.0
    #: Starting ranks takes seconds. Cases that restart ranks then run less often: faults and misuse move up
    #: one profile, and calls that match `refuses` move to nightly.
    slow_start: bool = False
    #: The collectives whose backward is meant to multiply the adjoint by the group's size.
    multiplied_gradients: tuple[str, ...] = ()
    #: If false, a call by a rank outside the group is the caller's error, and is not tried.
    non_members_may_call: bool = True
    #: Once the world is shut down, each process is a world of one.
    serial_after_shutdown: bool = False
    #: Reductions whose result is documented to have another dtype: the operator, the inputs' dtype, the result's.
    result_dtypes: tuple[tuple[str, str, str], ...] = ()
    #: What carries the data between ranks that `--share-devices` has put on one exclusive device. Empty if the
    #: adapter cannot run so.
    shared_transport: str = ""
    #: If false, the root is always the group's rank 0, and calls with another root are not tried.
    any_root: bool = True

    def result_dtype(self, operator: str, dtype: str) -> str:
        return next((result for *call, result in self.result_dtypes if call == [operator, dtype]), dtype)

    def knows_form(self, op: str, form: str) -> bool:
        """Whether the adapter was written with this form in mind."""
        return "every_form" in self.promises or any(
            {op, "*"} & set(rule.op) and {form, "*"} & set(rule.form) for rule in self.supports
        )

    def gradient_scale(self, op: str, size: int) -> float:
        return 1 / size if op in self.averaged_gradients else size if op in self.multiplied_gradients else 1

    def names(self, signature: Mapping[str, str]) -> bool:
        """Whether a call is declared by its name, so that the adapter must have its method.

        `ANY` names only the plain form and API of the core collectives. Beyond those it means whatever exists.
        """
        implied = {"op": CORE, "form": ("plain",), "api": ("plain",)}
        return not self.refused(signature) and any(
            rule.matches(signature)
            and all(
                signature[a] in (*getattr(rule, a), *implied[a]) for a in implied.keys() & signature.keys()
            )
            for rule in self.supports
        )

    def refused(self, signature: Mapping[str, str]) -> bool:
        return any(rule.matches(signature) for rule in self.refuses)

    def declares(self, signature: Mapping[str, str]) -> bool:
        return any(rule.matches(signature) for rule in self.supports) and not self.refused(signature)


def why_malformed(capabilities: object) -> str:
    """What is wrong with a declaration that an adapter has written in Python, or an empty string."""
    if not isinstance(capabilities, Capabilities):
        return f"it is a {type(capabilities).__name__}; write Capabilities(supports=(Support(...),))"
    try:
        checked = msgspec.convert(msgspec.to_builtins(capabilities), Capabilities)
    except (msgspec.ValidationError, TypeError) as error:
        hint = "; a tuple of one needs a comma, as in (x,)" if "Expected `array`" in str(error) else ""
        return str(error).replace("$.", "") + hint
    for name in (dtype for _, *dtypes in checked.result_dtypes for dtype in dtypes if dtype not in DTYPES):
        return f"result_dtypes names {name!r}, which is none of {', '.join(DTYPES)}"
    return ""


def unknown_values(capabilities: Capabilities) -> list[str]:
    """The declared values that no case has, such as a misspelt dtype. They declare nothing."""
    rules = (*capabilities.supports, *capabilities.refuses)
    pairs = dict.fromkeys(
        (axis, str(value)) for rule in rules for axis in _NAMES for value in getattr(rule, axis)
    )
    return [
        f"{axis} {value!r}"
        + "".join(
            f" (did you mean {near}?)" for near in difflib.get_close_matches(value, DECLARABLE[axis], 1)
        )
        for axis, value in pairs
        if value != "*" and not is_declarable(axis, value)
    ]
