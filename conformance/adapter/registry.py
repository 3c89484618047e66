"""From what the user types after `--backend` to an adapter."""

import difflib
import importlib
import importlib.util
import os
import sys
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from conformance.adapter.interface import Adapter
from conformance.errors import UsageError


def registered() -> dict[str, EntryPoint]:
    return {point.name: point for point in sorted(entry_points(group="collconf.backends"))}


def normalise(spec: str) -> str:
    """The spec as results name it. It imports nothing, so that a typo is reported at once."""
    head, colon, tail = spec.strip().partition(":")
    names = registered()
    if head.lower() in names:
        return head.lower() + colon + tail
    if colon and head and tail:
        path = spec.strip().rpartition(":")[0]
        if path.endswith(".py") and not Path(path).is_file():
            raise UsageError(f"backend {spec}: there is no file {path}")
        return spec.strip()
    if head.endswith(".py"):
        raise UsageError(f"backend {spec}: name the adapter class too, as {head}:ClassName")
    nearest = difflib.get_close_matches(head.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    raise UsageError(
        f"unknown backend {spec!r}.{hint} Use one of {', '.join(names)}; or module:Class; or path.py:Class."
    )


def import_user_module(name: str) -> ModuleType:
    """Import a module by name or by path. The working directory is searched last, so it shadows nothing."""
    if name.endswith(".py"):
        return _import_file(Path(name).resolve())
    _search_last(Path.cwd())
    return importlib.import_module(name)


def _search_last(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    # The user may have packages with the same names as ours; their submodules must stay importable.
    for package in ("backends", "reports"):
        own = os.path.join(directory, package)
        if os.path.isdir(own) and own not in (path := importlib.import_module(package).__path__):
            path.append(own)


def _import_file(path: Path) -> ModuleType:
    _search_last(path.parent)
    name = path.stem
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name += "_"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


def locate(spec: str) -> tuple[str, str, str]:
    """The module, the class and the argument of a normalised spec."""
    head, _, argument = spec.partition(":")
    if point := registered().get(head):
        return point.module, point.attr, argument
    module, _, name = spec.rpartition(":")
    return module, name, ""


def instantiate(module: str, name: str, argument: str) -> Adapter:
    found = getattr(import_user_module(module), name, None)
    if not (isinstance(found, type) and issubclass(found, Adapter)):
        raise UsageError(f"{module} has no subclass of conformance.Adapter named {name}")
    if found.parameter and not argument:
        raise UsageError(f"it needs an argument: add :{found.parameter}")
    if argument and not found.parameter:
        raise UsageError(f"it takes no argument, but was given {argument!r}")
    return found(argument) if argument else found()


def load_adapter(spec: str) -> Adapter:
    """Make the adapter that `--backend SPEC` selects; for adapters that are composed of others."""
    return instantiate(*locate(normalise(spec)))
