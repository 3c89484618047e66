"""Turns the classes in `first/` and `second/` into adapters."""

import importlib
from pathlib import Path

from reference import Parts, Reference

from blind import trigger

BATCHES = ("first", "second")


def _bugs(batch):
    if batch not in BATCHES:
        raise ValueError(f"{batch!r} is not one of {BATCHES}")
    for path in sorted(Path(__file__).with_name(batch).glob("*.py")):
        module = importlib.import_module(f"blind.{batch}.{path.stem}")
        for name, value in vars(module).items():
            if isinstance(value, type) and value.__module__ == module.__name__ and not name.startswith("_"):
                yield value


def _mix(part, bugs):
    bases = tuple(bug for bug in bugs if issubclass(bug, part))
    return type(part.__name__, bases, {"__module__": __name__}) if bases else part


def _adapter(name, bugs, active, **attributes):
    base = _mix(Reference, bugs)

    def __init__(self, argument=""):
        trigger.ACTIVE = active
        base.__init__(self, argument)

    parts = Parts(*(_mix(part, bugs) for part in Parts()))
    return type(name, (base,), {"__module__": __name__, "__init__": __init__, "parts": parts, **attributes})


def mutants(batch):
    """An adapter class for each mutant, by name. Constructing one makes it the active mutant of the process."""
    return {
        bug.__name__: _adapter(
            bug.__name__,
            [bug],
            bug.__name__,
            __doc__=bug.__doc__,
            modelled_on=bug.modelled_on,
            family=bug.__module__.removeprefix("blind."),
        )
        for bug in _bugs(batch)
    }


def composed(*batches):
    """One adapter class with every mutant of these batches, by default both. Constructing it turns all off."""
    bugs = [bug for batch in batches or BATCHES for bug in _bugs(batch)]
    return _adapter("Composed", bugs, None, __doc__="Every mutant at once, none active.", modelled_on=None)
