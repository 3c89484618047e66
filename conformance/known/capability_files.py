"""Capabilities in a TOML file: declared by hand, or written from what a run measured."""

import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import msgspec

from conformance.adapter.capabilities import Capabilities, Refusal, Support
from conformance.known.failure_files import unknown
from conformance.known.toml_files import TomlFile, as_lists, write_toml
from conformance.spec.axes import DECLARABLE, is_declarable
from conformance.spec.collectives import CORE
from reports.records import FAILING, CaseRecord

#: A call's values on those axes; None where it has none.
Signature = tuple[str | None, ...]


def signature_of(axes: dict[str, str]) -> Signature:
    return tuple(axes.get(axis) for axis in DECLARABLE)


@dataclass
class Declared:
    fields: dict[str, Any]

    def over(self, capabilities: Capabilities) -> Capabilities:
        """What the file names replaces the adapter's own; the rest stays."""
        return msgspec.structs.replace(capabilities, **self.fields)


def read_capabilities(path: str) -> Declared:
    file = TomlFile(path)
    data = as_lists(file.data, ("promises", "devices", "averaged_gradients", "multiplied_gradients"))
    for key in data.keys() - set(Capabilities.__struct_fields__):
        raise file.error(file.line_of(key=key), unknown("key", key, Capabilities.__struct_fields__))
    for kind in ("supports", "refuses"):
        for index, table in enumerate(data[kind] if isinstance(data.get(kind), list) else ()):
            data[kind][index] = table = as_lists(table, tuple(DECLARABLE))
            for axis, values in table.items() if isinstance(table, dict) else ():
                line = file.line_of(kind, index, axis)
                if axis not in DECLARABLE:
                    raise file.error(line, unknown("axis", axis, DECLARABLE))
                for value in (
                    value for value in values if value != "*" and not is_declarable(axis, str(value))
                ):
                    raise file.error(line, unknown(axis, str(value), DECLARABLE[axis]))
    try:
        capabilities = msgspec.convert(data, Capabilities)
    except msgspec.ValidationError as invalid:
        key = re.search(r"`\$\.(\w+)", str(invalid))
        raise file.error(file.line_of(key=key[1] if key else ""), str(invalid).replace("$.", "")) from None
    return Declared({key: getattr(capabilities, key) for key in data} | _no_old_refusals(data))


def _no_old_refusals(data: dict[str, Any]) -> dict[str, Any]:
    return {"refuses": ()} if "supports" in data and "refuses" not in data else {}


def measured(passed: set[Signature], refused: set[Signature]) -> tuple[list[Support], list[Refusal]]:
    """Rules that declare every call that passed, except where it was also refused, and no refused one."""
    works = [
        {a: v for a, v in zip(DECLARABLE, each, strict=True) if v}
        for each in sorted(passed - refused, key=str)
    ]
    supports = []
    for op, api in dict.fromkeys((call["op"], call.get("api")) for call in works):
        calls = [call for call in works if (call["op"], call.get("api")) == (op, api)]
        seen = {axis: tuple(sorted({call[axis] for call in calls if axis in call})) for axis in DECLARABLE}
        supports.append(Support(**{axis: values for axis, values in seen.items() if values}))
    refusals: list[Refusal] = []
    for signature in sorted(refused, key=str):
        call = {axis: value for axis, value in zip(DECLARABLE, signature, strict=True) if value}
        if Capabilities(tuple(supports), tuple(refusals)).declares(call):
            refusals.append(_widest_refusal(call, [each for each in works if each["op"] == call["op"]]))
    return supports, refusals


def _widest_refusal(call: dict[str, str], works: list[dict[str, str]]) -> Refusal:
    """The fewest axes of a refused call that no working call shares."""
    others = [axis for axis in call if axis != "op"]
    subsets = (axes for count in range(len(others) + 1) for axes in combinations(others, count))
    axes = next(
        axes for axes in subsets if not any(all(each.get(a) == call[a] for a in axes) for each in works)
    )
    return Refusal(**{axis: (call[axis],) for axis in ("op", *axes)})


class Measured:
    """What a run has found a backend to offer."""

    def __init__(self) -> None:
        self._passed: set[Signature] = set()
        self._refused: set[Signature] = set()
        #: These stay declared whatever else was seen, or an `error` would be `unsupported` in the next run.
        self._failed: set[Signature] = set()

    def add(self, record: CaseRecord) -> None:
        # A scenario that fails to make its group has no call, but its scope must stay declared.
        axes = {"op": record.op if record.op in DECLARABLE["op"] else CORE[0]} | record.axes
        if record.verdict in FAILING and record.axes:
            self._failed.add(signature_of(axes))
        # A longer program may have passed without the call, or been refused for another reason.
        elif (
            "scenario" not in axes and record.topic != "misuse" and record.verdict in ("pass", "unsupported")
        ):
            (self._passed if record.verdict == "pass" else self._refused).add(signature_of(axes))

    def write(self, path: Path, base: Capabilities) -> None:
        supports, refusals = measured(self._passed | self._failed, self._refused - self._failed)
        data = _plain(msgspec.structs.replace(base, supports=(), refuses=()))
        data["supports"] = [_plain(rule) | {"op": list(rule.op)} for rule in supports]
        data["refuses"] = _plain(refusals)
        write_toml(path, "What a run measured, for --capabilities.", data)


def _plain(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))
