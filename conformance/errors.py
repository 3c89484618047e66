"""The two ways in which a run ends without a verdict."""

import sys


class UsageError(Exception):
    """Bad input, or a backend that cannot start. The message is all that the user sees; exit 4."""


class HarnessError(Exception):
    """A fault in the suite or its machine. It is never blamed on the library, and it ends the run."""


def require_linux() -> None:
    """Call this before importing the process code, which would fail with an obscure error on other systems."""
    if not sys.platform.startswith("linux"):
        raise UsageError(
            f"collconf runs ranks on Linux only, and this is {sys.platform}; report and diff work here"
        )
