"""Calling the library. Its exceptions become verdicts; any other exception is our bug, and ends the run."""

import difflib
import traceback
from collections.abc import Callable
from functools import cache
from typing import Any

from conformance.adapter.interface import Adapter, Group, GroupRequest, Handle, Rendezvous, Request
from conformance.protocol.messages import Outcome, Violation
from conformance.rank.floating_point import FLOATING_POINT
from conformance.spec.apis import APIS
from conformance.spec.collectives import COLLECTIVES


class Raised(Exception):
    """The library raised `error`."""

    def __init__(self, error: BaseException, absent: bool = False) -> None:
        self.error = error
        self.absent = absent
        #: Some of the call's messages had already been posted.
        self.midway = False
        self.misspelt = False
        #: What is absent is an optional feature, which no declaration covers.
        self.optional = False
        #: It is no answer of the library, but a mistake in the adapter's own code.
        self.mistake = False
        #: What was seen to be wrong before it raised.
        self.violations: list[Violation] = []


class Unholdable(Exception):
    """This torch, or this device, cannot hold the case's tensors. That is not the library's doing."""


def library(function: Callable[..., Any], *arguments: Any) -> Any:
    FLOATING_POINT.enter_library()
    try:
        return function(*arguments)
    except Raised:
        raise
    except Exception as error:
        raise (mistake(text) if (text := _adapters_own(function, error)) else Raised(error)) from None
    finally:
        FLOATING_POINT.leave_library()


def mistake(text: str) -> Raised:
    raised = Raised(TypeError(text))
    raised.mistake = True
    return raised


def _adapters_own(function: Any, error: Exception) -> str:
    """What to change, if an exception can only come from a slip in the adapter; otherwise an empty string."""
    if not isinstance(getattr(function, "__self__", None), Adapter | Group | Handle):
        return ""
    if not isinstance(error, TypeError | NameError | AttributeError):
        return ""
    code, frames = getattr(function, "__code__", None), traceback.extract_tb(error.__traceback__)[1:]
    if code and not frames:
        where = f"{code.co_filename}, line {code.co_firstlineno}"
        return f"{where}: {error}; give it the arguments that the adapter guide lists"
    # A library that is written in C raises in the adapter's frame too, so a TypeError there says nothing.
    of_ours = isinstance(
        getattr(error, "obj", None), Adapter | Group | Handle | Request | Rendezvous | GroupRequest
    )
    if not code or frames[-1].filename != code.co_filename or not (of_ours or isinstance(error, NameError)):
        return ""
    names = [name for name in dir(getattr(error, "obj", None)) if name[0] != "_"]
    nearest = difflib.get_close_matches(getattr(error, "name", "") or "", names, n=1)
    return f"{code.co_filename}, line {frames[-1].lineno}: {error}" + (
        f"; did you mean {nearest[0]}?" if nearest else ""
    )


_STEMS = {"recv", *(form.method for each in COLLECTIVES.values() for form in each.forms.values())}
_METHODS = {
    *dir(Group),
    "data_parallel",
    "block",
    *_STEMS,
    *(f"{stem}_{api}" for stem in _STEMS for api in APIS),
}


def method(group: object, name: str) -> Any:
    found = getattr(group, name, None)
    if found is None:
        nearest = _nearest(
            name, tuple(each for each in dir(group) if each not in _METHODS and each[0] != "_")
        )
        hint = f"; is {nearest} meant to be it?" if nearest else ""
        raised = Raised(NotImplementedError(f"the adapter has no {name}{hint}"), absent=True)
        raised.misspelt = bool(nearest)
        raise raised
    return found


@cache
def _nearest(name: str, others: tuple[str, ...]) -> str:
    """Of a group's other attributes, the one that looks like a misspelling of `name` and of no other method."""
    close = difflib.get_close_matches(name, others, cutoff=0.8)
    return next((each for each in close if difflib.get_close_matches(each, _METHODS, n=1) == [name]), "")


def lacking(feature: str) -> Raised:
    raised = Raised(NotImplementedError(f"the adapter has no {feature}"), absent=True)
    raised.optional = True
    return raised


def plain_text(text: str, limit: int = 1500) -> str:
    """Bounded, and without the lone surrogates that no encoder takes."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def error_text(error: BaseException) -> str:
    return plain_text("".join(traceback.format_exception_only(error)).strip())


def note_error(outcome: Outcome, raised: Raised, is_disconnection: Callable[[BaseException], bool]) -> None:
    outcome.error, outcome.optional = error_text(raised.error), raised.optional
    outcome.absent, outcome.misspelt, outcome.midway = raised.absent, raised.misspelt, raised.midway
    outcome.mistake = raised.mistake
    outcome.disconnection = not (raised.absent or raised.mistake) and is_disconnection(raised.error)
