"""The axes along which cases are pivoted and compared."""

import re
from collections.abc import Iterable
from functools import lru_cache

from reports.analysis.vocabulary import word
from reports.records import CaseRecord
from reports.text import natural

#: How the ids of the scenarios of `--scenarios` start. Each is a scenario by itself, such as `user/step`.
OWN = "user/"
NON_CONTIGUOUS = frozenset({"stepped", "column", "transposed", "channelslast", "expanded", "free"})

# The values that most readers look for come first; any others follow in natural order.
_FIRST = {
    "op": "allreduce allgather alltoall broadcast reduce_scatter sendrecv reduce gather scatter barrier",
    "dtype": "float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool",
    "operator": "sum avg product min max",
    "layout": "contiguous offset",
    "fault": "kill exit exception stop freeze skip late abort shutdown partition reset storeloss",
    "peers": "neighbours",
    "workload": "mesh dtensor ddp fsdp2 hsdp tensor_parallel sequence_parallel pipeline expert_parallel compiled",
}

_IN_AN_ID = re.compile(
    r"\b(?:(?P<dtype>bool|b?float[0-9]\w*|u?int[0-9]+|complex[0-9]+)"
    r"|(?P<operator>sum|avg|product|min|max|band|bor|bxor)"
    rf"|(?P<layout>contiguous|offset|{'|'.join(sorted(NON_CONTIGUOUS))}))\b"
)


def ordered(axis: str, values: Iterable[str]) -> list[str]:
    """The distinct `values` of an axis, in the order in which reports show them."""
    distinct = set(values)
    first = [value for value in _FIRST.get(axis, "").split() if value in distinct]
    return first + sorted(distinct.difference(first), key=natural)


def axes_of(record: CaseRecord) -> dict[str, str]:
    """A record's axes. One with only the public fields still has its dtype, operator and layout in its id."""
    if record.axes or record.topic:
        return record.axes
    return _spelled_out(record.case.partition("/")[2].partition("/")[0])


@lru_cache(maxsize=2**14)
def _spelled_out(variant: str) -> dict[str, str]:
    return {str(found.lastgroup): found[0] for found in _IN_AN_ID.finditer(variant)}


def call_of(record: CaseRecord) -> str:
    """The collective that the axes describe: in a program or a search, that of the call that failed.

    A workload makes many calls, and stands in for them by its name.
    """
    if workload := record.axes.get("workload"):
        return word("workload", workload)
    return record.axes.get("op") or record.op


def scenario_of(record: CaseRecord) -> str:
    """The program of several steps that a case runs, or "" for a single call of a collective."""
    head, _, rest = record.case.partition("/")
    if head == "user":
        return OWN + rest.partition("/")[0]
    return record.axes.get("scenario") or (head if head != record.op else "")


def is_ordinary(record: CaseRecord) -> bool:
    """Whether a case is an everyday call: the evidence for "can I use this dtype with this collective?"."""
    axes = axes_of(record)
    return (
        "dtype" in axes
        and record.topic in ("values", "")
        and record.case.startswith(f"{record.op}/")
        and axes.get("layout", "contiguous") in ("contiguous", "offset")
        and axes.get("shape") != "empty"
        and axes.get("api", "plain") == "plain"
        and axes.get("form", "plain") in ("plain", "single")
        and axes.get("mode", "blocking") == "blocking"
        and axes.get("context", "default") == "default"
        and axes.get("peers", "neighbours") == "neighbours"
    )
