"""What a hierarchy supports: the calls that it composes, on the data that both levels take."""

from itertools import product
from typing import Any

from conformance import ANY, Capabilities, Support


def compose(inner: Capabilities, outer: Capabilities) -> Capabilities:
    levels = (inner, outer)

    def named(axis: str) -> list[str]:
        values = {value for level in levels for rule in level.supports for value in getattr(rule, axis)}
        return sorted({*values, *getattr(Support(), axis)} - {"*"})

    def both(*ops: str, **axes: str) -> bool:
        plain = {"form": "plain", "api": "plain", "mode": "blocking"}
        return all(level.declares({**plain, "op": op, **axes}) for level in levels for op in ops)

    supports = []
    for dtype, layout, shape in product(named("dtype"), ("contiguous", "offset"), named("shape")):
        data = {"dtype": dtype, "layout": layout, "shape": shape}
        rule: dict[str, Any] = {axis: (value,) for axis, value in data.items()}
        moved = tuple(op for op in ("broadcast", "allgather") if both(op, **data))
        operators = tuple(
            operator
            for operator in named("operator")
            if both("allreduce", operator=operator, **data) and not (operator == "avg" and "int" in dtype)
        )
        if moved:
            supports.append(Support(op=moved, **rule))
        if operators and "broadcast" in moved:
            supports.append(Support(op=("allreduce",), operator=operators, **rule))
    if both("barrier"):
        supports.append(Support(op=("barrier",)))
    if both("allreduce", "broadcast", dtype="float32", operator="sum"):
        supports.append(Support(op=("allreduce",), api=("object",), operator=("product",)))
    if both("allgather", dtype="uint8") and both("allgather", dtype="int64"):
        supports.append(Support(op=("allgather", "gather"), api=("object",)))

    reports_faults = all(level.fault_model in ("raises", "swallows") for level in levels)
    return Capabilities(
        supports=tuple(supports),
        # What a level refuses for its data; the rest of its refusals are about calls that are not made.
        refuses=tuple(rule for level in levels for rule in level.refuses if rule.dtype != ANY),
        promises=(
            "every_form",
            *(("recreate",) if all("recreate" in level.promises for level in levels) else ()),
        ),
        devices=_shared_devices(inner.devices, outer.devices),
        exclusive_devices=any(level.exclusive_devices for level in levels),
        fault_model="raises" if reports_faults else "none",
        shortest_timeout=max(level.shortest_timeout for level in levels),
        slow_start=any(level.slow_start for level in levels),
    )


def _shared_devices(inner: tuple[str, ...], outer: tuple[str, ...]) -> tuple[str, ...]:
    return outer if inner == ANY else tuple(device for device in inner if outer == ANY or device in outer)
