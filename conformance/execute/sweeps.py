"""The columns that `--sweep` asks for."""

from collections.abc import Sequence
from itertools import product
from math import prod

from conformance.errors import UsageError

#: Each column has a forkserver of its own, which holds torch.
MAX_COLUMNS = 40
#: By its label, the environment variables of each column.
Columns = dict[str, dict[str, str]]


def columns(sweeps: Sequence[str], shipped: dict[str, Columns]) -> Columns:
    """Several sweeps give every combination."""
    parts = [_columns_of(sweep, shipped) for sweep in dict.fromkeys(sweeps)]
    if (count := prod(map(len, parts))) > MAX_COLUMNS:
        raise UsageError(f"--sweep: {count} columns are more than {MAX_COLUMNS}")
    return {
        ", ".join(label for label, _ in chosen): {
            k: v for _, variables in chosen for k, v in variables.items()
        }
        for chosen in product(*(part.items() for part in parts))
    }


def _columns_of(sweep: str, shipped: dict[str, Columns]) -> Columns:
    name, equals, values = sweep.partition("=")
    if equals:
        return {f"{name}={value}": {name: value} for value in values.split(",")}
    if name not in shipped:
        others = f"it has {', '.join(shipped)}" if shipped else "it has none"
        raise UsageError(
            f"--sweep: its adapter has no sweep {name!r} ({others}); for a variable, write {name}=a,b,c"
        )
    return shipped[name]
