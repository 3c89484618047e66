"""Telling whether a rank failed because the machine ran out of processes, descriptors or memory."""

import re

from conformance.judge.judgement import Judgement
from conformance.protocol.messages import OUT_OF_MEMORY
from conformance.protocol.trace import Trace

_EXHAUSTED = re.compile(
    r"Too many open files|Resource temporarily unavailable|can't start new thread|No buffer space available"
    r"|Cannot allocate memory|can't allocate memory|out of memory|\bMemoryError\b|\bbad_alloc\b"
)
_ASKED_FOR = re.compile(r"allocate (\d+) bytes")


def exhaustion(trace: Trace, judgement: Judgement, memory: int) -> str:
    """What the machine ran out of, in the rank's own words; or an empty string. `memory` is its total."""
    # A crash that is only an advisory follows from a misuse, which may well ask for any amount of memory.
    crashed = {problem.process for problem in judgement.problems if problem.verdict == "crash"}
    if any(problem.clause.startswith("misuse") for problem in judgement.advisories):
        return ""
    for answer in trace.answers:
        if answer.exit.startswith(OUT_OF_MEMORY):
            return f"rank {answer.process} got {answer.exit}"
        # A socket's timeout is also "Resource temporarily unavailable".
        said = [o.error for o in answer.outcomes if not o.disconnection or "Too many open files" in o.error]
        if answer.state == "died" and answer.process in crashed:
            said += [line for line in trace.output.get(answer.process, "").splitlines() if "what():" in line]
        for text in filter(_EXHAUSTED.search, said):
            # Asking for more than there could be is the library's own mistake.
            if not ((asked := _ASKED_FOR.search(text)) and int(asked[1]) > memory):
                return f"rank {answer.process} says: {text.strip()}"
    return ""
