"""Axes and their values in plain words. A name that is not listed here is shown as it is spelt."""

import re

from reports.text import listing

_LAYOUTS = {
    "offset": "offset into their storage",
    "stepped": "sliced with a step",
    "column": "a column of a matrix",
    "channelslast": "channels-last",
    "conjugate": "lazily conjugated",
    "negated": "lazily negated",
    "free": "with arbitrary strides",
}

#: For each axis: a phrase that takes its values, and the values that need other words.
_AXES: dict[str, tuple[str, dict[str, str]]] = {
    "world_size": ("{} ranks", {}),
    "device": ("tensors on {}", {}),
    "layout": ("tensors that are {}", _LAYOUTS),
    "upstream": ("incoming gradients that are {}", _LAYOUTS),
    "side": (
        "that layout on {}",
        {"both": "both inputs and outputs", "inputs": "inputs", "outputs": "outputs"},
    ),
    "on": (
        "that layout on {}",
        {"all": "every rank", "first": "the first rank alone", "last": "the last rank alone"},
    ),
    "size": ("a size of {}", {"scalar": "one scalar", "empty": "no elements"}),
    "shape": ("{} tensors", {"ordinary": "non-empty"}),
    "mode": ("{} calls", {}),
    "views": ("lists of views that are {}", {"own": "holding the rank's own tensor"}),
    "context": ("the autograd context {}", {}),
    "use": ("a lazy result that is {}", {"spoiled": "used after its input has changed"}),
    "joined": (
        "calls {}",
        {
            "block": "in a coalescing block",
            "abandoned": "in an abandoned block",
            "fused": "coalesced into one",
        },
    ),
    "root": ("rank {} as the root", {}),
    "api": (
        "the {} API",
        {
            "plain": "regular",
            "object": "Python object",
            "autograd": "differentiable",
            "autograd_functional": "differentiable functional",
            "autograd_local": "local-gradient",
        },
    ),
    "form": (
        "the {} form",
        {
            "plain": "basic",
            "single": "single-tensor",
            "single_coalesced": "coalesced single-tensor",
            "inplace": "in-place",
            "ragged": "uneven-list",
            "uneven": "uneven-split",
            "zerosplit": "empty-split",
            "anysource": "any-source",
            "tags": "tagged",
            "mesh": "all-pairs",
            "self": "send-to-self",
        },
    ),
    "values": (
        "{} values",
        {
            "exact": "everyday",
            "extremes": "extreme",
            "zeros": "zero",
            "denormals": "denormal",
            "inf": "infinite",
            "nan": "NaN",
            "integer": "Python int",
            "bigint": "large Python int",
            "real": "Python float",
            "flag": "Python bool",
            "text": "Python str",
        },
    ),
    "scope": (
        "{}",
        {
            "world": "the whole world",
            "sub": "a sub-group",
            "duplicate": "a group with the same ranks as another",
            "members_only": "a group that only its members create",
        },
    ),
    "group": (
        "a group of {}",
        {
            "world": "the whole world",
            "whole": "every rank",
            "tail": "all ranks but the first",
            "head": "all ranks but the last",
            "alone": "one rank",
            "strided": "every other rank",
            "unsorted": "ranks out of order",
            "members": "ranks that create it alone",
            "overlapping": "ranks that overlap another",
            "nested": "ranks within another",
            "twins": "the same ranks as another",
            "split": "ranks split off another",
            "shrunk": "the ranks left after a shrink",
            "same": "the same ranks each time",
            "varied": "other ranks each time",
        },
    ),
    "addressing": (
        "ranks named {}",
        {"global": "globally", "local": "within the group", "implicit": "implicitly"},
    ),
    "peers": (
        "messages between {}",
        {"neighbours": "neighbours in the ring", "distant": "ranks that are not neighbours"},
    ),
    "graph": ("calls captured in graph {}", {}),
    "mix": (
        "a graph that is replayed {}",
        {"eager": "among eager calls", "graphs": "in turn with another"},
    ),
    "workload": (
        "{}",
        {
            "mesh": "DeviceMesh",
            "dtensor": "DTensor",
            "ddp": "DDP",
            "fsdp2": "FSDP2",
            "hsdp": "HSDP",
            "tensor_parallel": "tensor parallelism",
            "sequence_parallel": "sequence parallelism",
            "pipeline": "pipeline parallelism",
            "expert_parallel": "expert parallelism",
            "compiled": "torch.compile",
        },
    ),
    "variant": (
        "{}",
        {
            "plain": "the plain variant",
            "buckets": "several buckets",
            "views": "gradients as bucket views",
            "compressed": "a compression hook",
            "mixed": "mixed precision",
            "accumulated": "gradient accumulation",
            "uneven": "uneven shares",
            "starved": "an expert that gets no tokens",
            "gpipe": "the GPipe schedule",
            "1f1b": "the 1F1B schedule",
            "collectives": "compiled collectives",
            "step": "a compiled training step",
            "collectives_inductor": "collectives compiled by Inductor",
            "step_inductor": "a training step compiled by Inductor",
        },
    ),
    "mesh": (
        "a mesh that is {}",
        {
            "line": "1-D",
            "reversed": "1-D in reverse order",
            "rotated": "1-D in rotated order",
            "grid": "2-D",
            "transposed": "2-D and transposed",
            "shuffled": "2-D and shuffled",
            "cube": "3-D",
            "row": "a row of a 2-D one",
            "column": "a column of a 2-D one",
            "face": "a face of a 3-D one",
            "from_group": "made from a group",
            "from_groups": "made from several groups",
        },
    ),
    "source": ("a redistribution from {}", {}),
    "target": ("a redistribution to {}", {}),
    "shards": ("{} shards", {"deep": "3-D"}),
    "round": ("round {} of the pairs", {}),
    "scenario": ("the {} scenario", {"user": "user's own"}),
    "name": ("your scenario {}", {}),
    "wait": (
        "handles that are {}",
        {
            "wait": "waited for once",
            "twice": "waited for twice",
            "poll": "polled",
            "future": "waited for as futures",
            "callback": "given a callback",
            "timeout": "waited for with a timeout",
            "forward": "waited for in order",
            "backward": "waited for in reverse order",
            "shuffled": "waited for in random order",
            "impatient": "waited for with too short a timeout",
            "destroyed": "pending when their group is destroyed",
            "aborted": "pending when their group is aborted",
            "failing": "waited for after a rank has died",
        },
    ),
    "count": ("{} calls", {}),
    "sizes": (
        "calls of {}",
        {"same": "one size", **{name: f"{name} sizes" for name in ("varied", "large", "falling", "rising")}},
    ),
    "changing": (
        "a {} that changes between calls",
        {"width": "dtype's width", "halves": "16-bit float type", "kind": "32-bit type", "count": "length"},
    ),
    "reuse": (
        "buffers that are {}",
        {
            "same": "used again",
            "new_in": "replaced as one rank's input",
            "new_out": "replaced as one rank's output",
            "address": "replaced at the same address",
            "retyped": "used with another dtype",
            "rerooted": "used with another root",
        },
    ),
    "chain": ("the {} chain of calls", {}),
    "late": ("the {} coming late", {"first": "first rank", "last": "last rank"}),
    "made": ("a sub-group made by {}", {"new": "new_group", "split": "splitting", "shrunk": "shrinking"}),
    "join": (
        "calls coalesced {}",
        {
            "block": "in a block",
            "fused": "into one",
            "functional": "by the functional API",
            "listed": "as lists",
        },
    ),
    "trial": ("the {} trial", {}),
    "depth": ("a {} search", {}),
    "threads": ("calls from {}", {"another": "another thread", "concurrent": "several threads at once"}),
    "misuse": ("ranks that disagree on the {}", {}),
    "fault": (
        "{}",
        {
            "none": "no fault",
            "kill": "a killed rank",
            "exit": "a rank that exits",
            "exception": "a rank that dies of an exception",
            "stop": "a rank that stops for good",
            "freeze": "a rank that freezes past the timeout",
            "pause": "a rank that pauses within the timeout",
            "skip": "a rank that never makes the call",
            "late": "a rank that comes after the timeout",
            "straggler": "a rank that is late within the timeout",
            "abort": "a rank that aborts its group",
            "shutdown": "a rank that shuts its world down",
            "partition": "a network partition",
            "blip": "a partition that heals within the timeout",
            "reset": "a connection that is reset",
            "storeloss": "the loss of the rendezvous store",
        },
    ),
    "moment": (
        "a fault {}",
        {
            "formation": "while the world forms",
            "first": "before the first call",
            "between": "between calls",
            "transfer": "during a transfer",
            "inflight": "while async calls are in flight",
            "recovery": "during a recovery",
            "after": "before a sub-group's call",
            "around": "between a sub-group's calls",
        },
    ),
    "victim": (
        "a fault in {}",
        {"root": "the root", "leaf": "a rank other than the root", "rank0": "rank 0", "two": "two ranks"},
    ),
    "style": ("recovery by {}", {"recreate": "recreating the world", "reconfigure": "reconfiguring"}),
    "recovery": (
        "a new world that is {}",
        {
            "same": "the same",
            "replaced": "refilled",
            "permuted": "reordered",
            "newcomer": "joined by a new last rank",
            "leader": "led by a new rank 0",
            "reused": "given an old id",
            "missing": "missing a rank",
        },
    ),
}

_SINGULAR = {"world_size": "1 rank", "count": "1 call"}
_BYTES = re.compile(r"([0-9]+)(b|kib|mib|gib)(_less|_more)?")
_PLACEMENTS = re.compile(r"(r|p|s[0-9])(\.(r|p|s[0-9])){0,7}")
_PLACED = {"r": "Replicate", "p": "Partial"}
_UNITS = {"b": "bytes", "kib": "KiB", "mib": "MiB", "gib": "GiB"}


def phrase(axis: str, values: list[str], joiner: str = "or") -> str:
    """`the single-tensor or in-place form`. It can follow "with"."""
    if not any(values):
        return "the whole world" if axis == "group" else f"no {axis.replace('_', ' ')}"
    template = _AXES[axis][0] if axis in _AXES else None
    words = listing([word(axis, value) for value in values if value], joiner, limit=7)
    if words == "1" and axis in _SINGULAR:
        return _SINGULAR[axis]
    if template and template.startswith("a {}") and words[:1] in "aeio":
        template = f"an{template[1:]}"
    return template.format(words) if template else f"{axis.replace('_', ' ')} {words}"


def word(axis: str, value: str) -> str:
    if axis == "operator":
        return value.upper()
    if axis in ("source", "target") and _PLACEMENTS.fullmatch(value):
        named = [_PLACED.get(each) or f"Shard({each[1:]})" for each in value.split(".")]
        return f"[{', '.join(named)}]" if len(named) > 1 else named[0]
    if axis in ("size", "sizes"):
        if found := _BYTES.fullmatch(value):
            near = {None: "", "_less": "just under ", "_more": "just over "}[found[3]]
            return near + ("1 byte" if found[1] + found[2] == "1b" else f"{found[1]} {_UNITS[found[2]]}")
        if re.fullmatch(r"n[0-9]+|s[0-9]+(x[0-9]+)+", value):
            return f"{value[1:]} element{'s' * (value != 'n1')}"
    return _AXES[axis][1].get(value, value) if axis in _AXES else value
