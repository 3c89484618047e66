"""What a file of `--scenarios` is written with."""

import contextlib
import difflib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from conformance.errors import UsageError
from conformance.generate.buffers import why_no_program
from conformance.generate.calls import why_invalid
from conformance.spec.axes import AXES, CALL_AXES, WORLD, Call
from conformance.spec.case import MAX_WORLD, Allocate, Case, Check, MakeGroup, Pause, Step, Stretch, Wait
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.sizes import size_of_shape

#: The axes that a user's call can set. The rest of `Call` follows from the program around it.
_SETTABLE = (
    *(a.name for a in CALL_AXES if a.prefix is not None and a.name not in ("op", "outsiders")),
    "joined",
)
#: More steps than this are a loop without end.
MAX_STEPS = 100_000


class Program:
    """The steps that every rank goes through, in the order in which these methods are called."""

    def __init__(self, world_size: int) -> None:
        self.world_size = world_size
        self._steps: list[Step] = []
        #: The line of the user's file that each step comes from.
        self._lines: list[int] = []
        self._sizes = {WORLD: world_size}
        self._in_flight: dict[int, int] = {}

    def _add(self, step: Step) -> None:
        if len(self._steps) >= MAX_STEPS:
            raise UsageError(f"a scenario has at most {MAX_STEPS:,} steps")
        frame: Any = sys._getframe()
        while frame.f_code.co_filename in (__file__, contextlib.__file__):
            frame = frame.f_back
        self._steps.append(step)
        self._lines.append(frame.f_lineno)

    def call(
        self,
        op: str,
        *,
        inputs: str = "",
        outputs: str = "",
        chained: bool = False,
        group: int = WORLD,
        **axes: Any,
    ) -> int:
        """One collective. `inputs` and `outputs` name live buffers. It returns what `wait` takes, if it is async."""
        if op not in COLLECTIVES:
            raise UsageError(_unknown("collective", op, COLLECTIVES))
        if group not in self._sizes:
            raise UsageError(f"there is no group {group!r}; pass what program.group() returned")
        axes = {name: _axis_value(name, value) for name, value in axes.items()}
        handle = (
            len(self._steps) + 1
            if axes.get("mode") == "async" and axes.get("joined", "alone") == "alone"
            else 0
        )
        call = Call(
            op,
            group=group,
            handle=handle,
            inputs=str(inputs),
            outputs=str(outputs),
            chained=bool(chained),
            **axes,
        )
        if reason := why_invalid(call, self._sizes[group]):
            raise UsageError(reason)
        self._add(call)
        self._in_flight |= {handle: self._lines[-1]} if handle else {}
        return handle

    def wait(self, handle: int) -> None:
        if self._in_flight.pop(handle, None) is None:
            raise UsageError("this is no async call that is in flight")
        self._add(Wait(handle))

    def pause(self, rank: int, seconds: float) -> None:
        """Make one rank late."""
        self._check_ranks([rank])
        if not 0 <= seconds <= 10:
            raise UsageError("a pause lasts from 0 to 10 seconds")
        self._add(Pause(rank, float(seconds)))

    def group(self, ranks: Sequence[int]) -> int:
        """Make a sub-group, for the `group` of a call."""
        self._check_ranks(ranks := tuple(ranks))
        self._sizes[number := len(self._sizes)] = len(ranks)
        self._add(MakeGroup(number, ranks))
        return number

    def reallocate(self, buffer: str, ranks: Sequence[int] = (), same_address: bool = False) -> None:
        """Replace a live buffer, on some ranks or on all."""
        self._check_ranks(ranks or [0])
        self._add(Allocate(str(buffer), tuple(ranks), bool(same_address)))

    @contextlib.contextmanager
    def stretch(self) -> Iterator[None]:
        """The calls inside run back to back, and are checked at the end."""
        self._add(Stretch())
        yield
        self._check_waited()
        self._add(Check())

    def _check_ranks(self, ranks: Sequence[int]) -> None:
        if (
            not ranks
            or len(set(ranks)) < len(ranks)
            or not all(type(r) is int and 0 <= r < self.world_size for r in ranks)
        ):
            raise UsageError(f"{list(ranks)} are not distinct ranks of a world of {self.world_size}")

    def _check_waited(self) -> None:
        for line in self._in_flight.values():
            raise MistakeAt(
                line, "this async call is not waited for in time; pass its result to program.wait()"
            )

    def _finished(self) -> list[Step]:
        self._check_waited()
        names = (
            name for step in self._steps if isinstance(step, Call) for name in (step.inputs, step.outputs)
        )
        buffers = [Allocate(name) for name in dict.fromkeys(names) if name]
        steps = [*buffers, *self._steps]
        if misuse := why_no_program(Case("", "", self.world_size, tuple(steps))):
            raise MistakeAt(self._lines[misuse[0] - len(buffers)], misuse[1])
        return steps


class MistakeAt(Exception):
    """A mistake that shows only later than the line that has it."""

    def __init__(self, line: int, text: str) -> None:
        super().__init__(text)
        self.line = line


def _unknown(what: str, name: object, choices: Any) -> str:
    nearest = difflib.get_close_matches(str(name), list(choices), n=1)
    hint = f"did you mean {nearest[0]}?" if nearest else f"use one of {', '.join(choices)}"
    return f"there is no {what} {name!r}; {hint}"


def _axis_value(name: str, value: Any) -> Any:
    if name not in _SETTABLE:
        raise UsageError(_unknown("argument", name, _SETTABLE))
    word = str(value).strip().lower().removeprefix("torch.")
    if name == "size":
        shape = (value,) if type(value) is int else value
        word = size_of_shape(tuple(shape)) if isinstance(shape, tuple | list) else word.replace(" ", "")
    if not AXES[name].takes(word):
        examples = ("1000", "(3, 5)", "'4MiB'") if name == "size" else AXES[name].values or ("0", "1")
        raise UsageError(_unknown(name, value, examples))
    return type(AXES[name].default)(word)


@dataclass(frozen=True)
class UserScenario:
    function: Callable[[Program], None]
    world_sizes: tuple[int, ...]

    def steps(self, world_size: int) -> list[Step]:
        """Empty if the function makes no call on a world of this size."""
        self.function(program := Program(world_size))
        steps = program._finished()
        return steps if any(isinstance(step, Call) for step in steps) else []


def scenario(function: Any = None, *, world_sizes: Sequence[int] = (2, 4)) -> Any:
    """Make a function that takes a program into the cases `user/NAME/DEVICE/wSIZE`."""
    sizes = (world_sizes,) if isinstance(world_sizes, int) else tuple(world_sizes)
    if not sizes or not all(type(size) is int and 0 < size <= MAX_WORLD for size in sizes):
        raise UsageError("world_sizes are whole numbers above 0, such as (2, 4)")
    if function is not None and not callable(function):
        raise UsageError("write @scenario, or @scenario(world_sizes=(2, 4))")
    return UserScenario(function, sizes) if function else lambda function: UserScenario(function, sizes)
