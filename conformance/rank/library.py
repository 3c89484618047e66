"""Calling the library. Its exceptions become verdicts; any other exception is our bug, and ends the run."""

import traceback
from collections.abc import Callable
from typing import Any

from conformance.protocol.messages import Outcome


class Raised(Exception):
    """The library raised `error`."""

    def __init__(self, error: BaseException, absent: bool = False) -> None:
        self.error = error
        self.absent = absent
        #: Some of the call's messages had already been posted.
        self.midway = False


class Unholdable(Exception):
    """This torch, or this device, cannot hold the case's tensors. That is not the library's doing."""


def library(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        raise Raised(error) from None


def method(group: object, name: str) -> Any:
    found = getattr(group, name, None)
    if found is None:
        raise Raised(NotImplementedError(f"the adapter has no {name}"), absent=True)
    return found


def plain_text(text: str, limit: int = 1500) -> str:
    """Bounded, and without the lone surrogates that no encoder takes."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def error_text(error: BaseException) -> str:
    return plain_text("".join(traceback.format_exception_only(error)).strip())


def note_error(outcome: Outcome, raised: Raised, is_disconnection: Callable[[BaseException], bool]) -> None:
    outcome.error = error_text(raised.error)
    outcome.absent, outcome.midway = raised.absent, raised.midway
    outcome.disconnection = is_disconnection(raised.error)
