"""The reference with one bug at a time: `--backend tests/proof/mutants.py:NAME`.

Each public class in `bugs/` is a subclass of the adapter or of one of its parts. It may also say which clause
it `breaks`, if only that one counts as catching it; and what its library `refuses`.
"""

import importlib
from pathlib import Path

from blind.loader import BATCHES, mutants
from msgspec.structs import replace
from reference import Reference
from sim import Sim, Swallowing


def _bugs():
    for path in sorted(Path(__file__).with_name("bugs").glob("*.py")):
        module = importlib.import_module(f"bugs.{path.stem}")
        for name, value in vars(module).items():
            if isinstance(value, type) and value.__module__ == module.__name__ and not name.startswith("_"):
                yield value


def _adapter(bug):
    correct = Sim if bug.__module__ == "bugs.devices" else Reference
    swapped = {name: bug for name, part in correct.parts._asdict().items() if issubclass(bug, part)}
    base = correct if swapped else bug
    refuses = (*base.capabilities.refuses, *getattr(bug, "refuses", ()))
    attributes = {
        "__doc__": bug.__doc__,
        "__module__": __name__,
        "parts": base.parts._replace(**swapped),
        "capabilities": replace(base.capabilities, refuses=refuses),
        "breaks": getattr(bug, "breaks", None),
        "family": bug.__module__.removeprefix("bugs."),
    }
    return type(bug.__name__, (base,), attributes)


MUTANTS = {bug.__name__: _adapter(bug) for bug in _bugs()}
BLIND = {f"blind_{name}": mutant for batch in BATCHES for name, mutant in mutants(batch).items()}
#: Libraries do not promise what these get wrong, so they break an advisory clause.
_ADVISED = {
    "VectorSumSaturates": "values.integer_overflow",
    "ReduceWritesOnEveryRank": "buffers.reduce_input",
    "AbortHangsOnPendingCollective": "groups.in_flight",
    "BuffersStayUnsynchronised": "gradients.module_state",
}
for _name, _mutant in BLIND.items():
    _mutant.breaks = _ADVISED.get(_name.removeprefix("blind_"))
ADAPTERS = MUTANTS | BLIND | {"Sim": Sim, "Swallowing": Swallowing}
globals().update(ADAPTERS)
