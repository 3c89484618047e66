"""The user's own programs, from the files of `--scenarios`."""

import contextlib
import re
import runpy
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path

from conformance.errors import UsageError
from conformance.generate.topic import SMOKE, Scenario, Tier
from conformance.generate.user_programs import MistakeAt, UserScenario
from conformance.spec.case import Case, Step

#: By the name in its id: the file of each, and itself.
_LOADED: dict[str, tuple[str, UserScenario]] = {}


@contextlib.contextmanager
def _naming_the_line(path: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        text = str(error) if isinstance(error, UsageError | MistakeAt) else f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and error.filename == path:
            lines, text = [error.lineno], error.msg
        line = error.line if isinstance(error, MistakeAt) else lines[-1] if lines else None
        raise UsageError(f"{path}, line {line}: {text}" if line else f"{path}: {text}") from None


def load(paths: Sequence[str]) -> None:
    """These take the place of any that were loaded before."""
    _LOADED.clear()
    for path in dict.fromkeys(paths):
        if not Path(path).is_file():
            raise UsageError(f"--scenarios: there is no file {path}")
        with _naming_the_line(path):
            found = [each for each in runpy.run_path(path).values() if isinstance(each, UserScenario)]
        if not found:
            raise UsageError(f"{path} has no function that is marked with @scenario")
        for each in found:
            code, name = each.function.__code__, each.function.__name__.lower()
            if not re.fullmatch("[a-z0-9_]+", name) or name in _LOADED:
                problem = "is taken" if name in _LOADED else "may have only ASCII letters, digits and _"
                raise UsageError(f"{path}, line {code.co_firstlineno}: the name {name} {problem}")
            _LOADED[name] = path, each
            if not [size for size in each.world_sizes if _steps(size, name)]:
                raise UsageError(f"{path}, line {code.co_firstlineno}: {name} makes no call")


def _steps(world: int, name: str) -> list[Step] | None:
    if name not in _LOADED:
        others = f"the files have {', '.join(_LOADED)}" if _LOADED else "name its file with --scenarios"
        raise UsageError(f"there is no scenario {name}; {others}")
    path, found = _LOADED[name]
    with _naming_the_line(path):
        return found.steps(world) or None


USER = Scenario("user", {"name": ()}, _steps, "A program from a file of --scenarios.", accepts={"name": bool})
SCENARIOS = (USER,)


def cases(tier: Tier) -> Iterator[Case]:
    for name, (_, found) in _LOADED.items() if tier.level == SMOKE else ():
        yield from USER.cases(tier, tier.worlds if tier.chosen else found.world_sizes, name=[name])
