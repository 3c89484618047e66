"""A call, and the axes along which calls differ.

An axis is a field of `Call` and a row of `AXES`. Case ids, capabilities, known failures, saved counterexamples
and the report's pivots are all read off that row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from msgspec import Struct

from conformance.spec.apis import APIS
from conformance.spec.clauses import DEVICE_TRIALS
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import Collective
from conformance.spec.contexts import CONTEXTS
from conformance.spec.dtypes import ADDED_VALUES, DTYPES, OBJECTS, OPERATORS, VALUES
from conformance.spec.layouts import LAYOUTS, NEGATED, is_layout
from conformance.spec.sizes import is_size

WORLD = 0


class BaseStep(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag=str.lower):
    pass


class Call(BaseStep, frozen=True):
    """One collective, or one pattern of sends and receives."""

    op: str
    form: str = "plain"
    api: str = "plain"
    operator: str = "sum"
    dtype: str = "float32"
    size: str = "n30"
    layout: str = "contiguous"
    #: Which buffers have the layout (`both`, `inputs`, `outputs`), and on which ranks (`all`, `first`, `last`).
    side: str = "both"
    on: str = "all"
    #: The layout of the gradient that backward starts from.
    upstream: str = "contiguous"
    values: str = "exact"
    #: Group-local.
    root: int = 0
    mode: str = "blocking"
    addressing: str = "global"
    group: int = WORLD
    #: If not 0, an async call stays in flight until a `Wait` names this.
    handle: int = 0
    #: Neighbouring calls whose thread is not 0 run side by side, in one new thread for each number.
    thread: int = 0
    #: Non-members make the call too.
    outsiders: bool = False
    #: Left out of the program for a library that does not offer it.
    optional: bool = False
    #: What the last member gets wrong on purpose: `size`, `dtype`, `operator` or `root`.
    misuse: str = ""
    #: The accelerator behaviour that it tests: one of `clauses.DEVICE_TRIALS`.
    trial: str = ""
    #: How a list of tensors lies in memory: `separate`; in one buffer, `packed`, `gapped` or `reversed`; or
    #: packed, with the rank's single tensor as its `own` entry of the list.
    views: str = "separate"
    #: One of `CONTEXTS`.
    context: str = "default"
    #: What happens to a functional result before it is waited for: nothing (`waited`); it is `viewed` or
    #: `pickled`; or its input is overwritten (`spoiled`).
    use: str = "waited"
    #: The optional argument that an object call is given: `device`, `batch`, or `weights` only.
    option: str = "none"
    #: In a `Stretch`, neighbouring calls are made inside one coalescing `block`, or one that is `abandoned` by an
    #: exception; or are `fused` into one coalesced call.
    joined: str = "alone"
    #: The live buffers that hold its inputs and its outputs. Without a name, they are new.
    inputs: str = ""
    outputs: str = ""
    #: Its input is not refilled: it is the result that an earlier call of this `Stretch` left in that buffer.
    chained: bool = False
    #: The step whose input values it has too. Its result must then have the same bits.
    like: int | None = None
    #: In a `Stretch`, neighbouring calls with the same number other than 0 are one graph of the accelerator. It is
    #: captured the first time. Later calls with that number must be the same again, and only replay it.
    graph: int = 0

    @property
    def collective(self) -> Collective:
        return COLLECTIVES[self.op]

    @property
    def has_tensors(self) -> bool:
        return self.collective.has_data and APIS[self.api].has_tensors


@dataclass(frozen=True)
class Axis:
    name: str
    #: Its values, as users' files name them. The first is the default of an axis that is no field of `Call`.
    values: tuple[str, ...] = ()
    #: Whether a call has this axis. One that does not must leave it at its default.
    applies: Callable[[Call], object] = lambda call: True
    #: Whether a word is a value, for an axis with more values than can be listed.
    accepts: Callable[[str], object] | None = None
    #: In an id, its word is this prefix and the value. None if ids do not spell it.
    prefix: str | None = ""
    #: Ids spell it even at its default.
    always: bool = False
    #: An adapter can name it in `Support` and `Refusal`.
    declarable: bool = False
    #: `--script` can write a call in which it is not at its default.
    scripted: bool = True
    #: Records and known failures have it only where it is not at its default.
    sparse: bool = False
    #: Values that came after the first release. `*` in a declaration leaves them out, so that it means what it meant.
    added: tuple[str, ...] = ()

    @cached_property
    def default(self) -> Any:
        return getattr(Call(""), self.name) if self.name in Call.__struct_fields__ else self.values[0]

    def takes(self, word: str) -> bool:
        return bool(self.accepts(word) if self.accepts else word in self.values)


_FORMS = tuple(dict.fromkeys(form for collective in COLLECTIVES.values() for form in collective.forms))
_ADDED_FORMS = tuple(name for each in COLLECTIVES.values() for name, form in each.forms.items() if form.added)
_OPTIONAL = tuple(name for name, collective in COLLECTIVES.items() if collective.optional)
_LAYOUTS = (*LAYOUTS, "free")
_MADE = ("split", "shrunk")
_rare = partial(Axis, declarable=True, sparse=True)

#: In the order in which ids spell them.
_AXES = (
    Axis(
        "op",
        (*COLLECTIVES, "data_parallel", "workload"),
        prefix=None,
        declarable=True,
        added=(*_OPTIONAL, "workload"),
    ),
    Axis("form", _FORMS, declarable=True, added=_ADDED_FORMS),
    Axis("api", tuple(APIS), declarable=True),
    Axis("operator", OPERATORS, lambda call: call.collective.reduces, always=True, declarable=True),
    Axis("dtype", tuple(DTYPES), lambda call: call.has_tensors, always=True, declarable=True),
    Axis("size", (), lambda call: call.has_tensors, is_size),
    Axis("layout", _LAYOUTS, lambda call: call.has_tensors, is_layout, declarable=True, added=(NEGATED,)),
    Axis("side", ("both", "inputs", "outputs"), lambda call: call.layout != "contiguous"),
    Axis("on", ("all", "first", "last"), lambda call: call.layout != "contiguous", prefix="on_"),
    Axis("upstream", _LAYOUTS, lambda call: APIS[call.api].gradient, is_layout, "upstream_", declarable=True),
    Axis(
        "values", (*VALUES, *ADDED_VALUES, *OBJECTS), lambda call: call.collective.has_data, declarable=True
    ),
    _rare(
        "views",
        ("separate", "packed", "gapped", "reversed", "own"),
        lambda call: call.has_tensors,
        prefix="views_",
    ),
    _rare(
        "context",
        tuple(CONTEXTS),
        lambda call: call.has_tensors and not APIS[call.api].gradient,
        prefix="in_",
    ),
    _rare("use", ("waited", "viewed", "pickled", "spoiled"), lambda call: APIS[call.api].lazy),
    _rare(
        "option",
        ("none", "device", "batch", "weights"),
        lambda call: not APIS[call.api].has_tensors,
        prefix="with_",
    ),
    _rare("joined", ("alone", "block", "abandoned", "fused"), lambda call: call.has_tensors, prefix=None),
    Axis("root", (), lambda call: call.collective.rooted, str.isdigit, "root"),
    Axis("mode", ("blocking", "async"), declarable=True),
    Axis("addressing", ("global", "local", "implicit")),
    # An id names the shape of the call's group, and not its number.
    Axis("subgroup", ("world",), accepts=str.isalpha, prefix="group_"),
    Axis("outsiders", ("outsiders",), lambda call: call.outsiders, scripted=False),
    Axis(
        "misuse", ("size", "dtype", "operator", "root"), lambda call: call.misuse, prefix=None, scripted=False
    ),
    Axis("trial", tuple(DEVICE_TRIALS), lambda call: call.trial, prefix=None, scripted=False),
    Axis("graph", (), lambda call: call.graph, str.isdigit, prefix=None, scripted=False),
    # These two follow from the size and from the group.
    Axis("shape", ("ordinary", "scalar", "empty"), prefix=None, declarable=True),
    Axis(
        "scope",
        ("world", "sub", "duplicate", "members_only", *_MADE),
        prefix=None,
        declarable=True,
        added=_MADE,
    ),
    # Whether all messages of a call go between ranks that are next to each other in the ring.
    Axis("peers", ("neighbours", "distant"), prefix=None, declarable=True),
    Axis("world_size", ("2",), accepts=str.isdigit, prefix=None, declarable=True),
)
AXES = {axis.name: axis for axis in _AXES}
CALL_AXES = tuple(axis for axis in _AXES if axis.name in Call.__struct_fields__)
#: The values of each axis that can be declared. A value in a user's file must be one of them.
DECLARABLE = {axis.name: axis.values for axis in _AXES if axis.declarable}


def is_declarable(axis: str, value: str) -> bool:
    return value in DECLARABLE[axis] or AXES[axis].takes(value)
