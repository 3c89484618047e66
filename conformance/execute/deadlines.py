"""How long ranks get before a case counts as hung, and the timeout that the library is given."""

from dataclasses import dataclass

from conformance.adapter.capabilities import Capabilities
from conformance.execute.eligibility import process_count
from conformance.generate.signatures import largest_buffer
from conformance.options import Options
from conformance.spec.case import Case, Fault
from conformance.spec.faults import FAULTS

#: Seconds. Generous, so that a busy machine raises no alarm.
DEADLINE = 30.0
#: For a case that is expected to hang, and for the candidates of a shrink.
SHORT_DEADLINE = 4.0
_SLACK = 4.0
#: A deadline grows with a case's data, by a second for so many bytes.
_BYTES_PER_SECOND = 4 * 2**20


@dataclass(frozen=True)
class Deadlines:
    #: Seconds that healthy ranks may be silent, and that a process may take to start and join.
    silence: float
    startup: float
    #: The library's own timeout, and how many seconds after it an answer may come.
    timeout: float
    slack: float
    #: Multiplies the few timeouts that a rank applies itself.
    scale: float


def deadlines_for(
    case: Case, capabilities: Capabilities, options: Options, short: bool, stretch: float
) -> Deadlines:
    """`stretch` multiplies the library's timeout in a fault case."""
    scale = options.timeout_scale
    if options.debug_rank is not None:
        return Deadlines(1e6, 1e6, 1e6, 0, 1e6)
    transfer = largest_buffer(case) * process_count(case) / _BYTES_PER_SECOND
    silence = ((SHORT_DEADLINE if short else DEADLINE) + transfer) * scale
    startup = DEADLINE * (4 if capabilities.slow_start or options.rank_wrapper else 1) * scale + 5
    # Outside the cases that are about it, the library's timeout must never come before our deadline.
    timeout = 1800 * max(scale, 1)
    if case.disruptive:
        multiples = [FAULTS[step.kind].timeouts for step in case.steps if isinstance(step, Fault)]
        timeout = capabilities.shortest_timeout * max(multiples, default=1) * max(scale, 1) * stretch
        silence = max(silence, 2 * timeout)
    return Deadlines(silence, startup, timeout, _SLACK * scale, max(scale, 1))
