"""The two ways in which a run ends without a verdict."""


class UsageError(Exception):
    """Bad input, or a backend that cannot start. The message is all that the user sees; exit 4."""


class HarnessError(Exception):
    """A fault in the suite or its machine. It is never blamed on the library, and it ends the run."""
