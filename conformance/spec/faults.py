"""The kinds of fault. `conformance.disturb.inject` has the actions that they name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FaultKind:
    #: What is done to the victim. With none, the victim's steps are only held back.
    action: str
    #: When the victim runs the disturbed steps: `never`; `late`, after the others have answered;
    #: `delayed`, but within the timeout; or `on time`.
    part: Literal["never", "late", "delayed", "on time"]
    timings: tuple[str, ...] = ("idle", "pending")
    #: The action that ends the fault.
    undo: str = ""
    #: For a fault that must change nothing: how long it lasts, as a share of the library's timeout.
    lasts: float = 0.0
    #: The library's timeout, as a multiple of the shortest.
    timeouts: float = 1.0
    #: The victim's process ends.
    fatal: bool = False
    #: The victim can be a member of a later world.
    rejoins: bool = False
    #: It acts on a world that exists, so it cannot be injected while one forms.
    needs_world: bool = False

    @property
    def harmless(self) -> bool:
        return self.lasts > 0


_ANY_TIME = ("idle", "pending", "transfer")

FAULTS: dict[str, FaultKind] = {
    "kill": FaultKind("kill", "never", _ANY_TIME, fatal=True),
    "exit": FaultKind("exit", "never", fatal=True),
    "exception": FaultKind("raise", "never", fatal=True),
    "stop": FaultKind("stop", "never", _ANY_TIME),
    "freeze": FaultKind("stop", "late", _ANY_TIME, "resume", rejoins=True),
    "pause": FaultKind("stop", "delayed", _ANY_TIME, "resume", lasts=0.25, timeouts=2, rejoins=True),
    "skip": FaultKind("", "never", rejoins=True),
    "late": FaultKind("", "late", rejoins=True),
    "straggler": FaultKind("", "delayed", lasts=0.5, timeouts=1.5, rejoins=True),
    "abort": FaultKind("abort", "never", rejoins=True, needs_world=True),
    "shutdown": FaultKind("disconnect", "never", needs_world=True),
    "partition": FaultKind("partition", "on time", _ANY_TIME, needs_world=True),
    # It heals well before the timeout, since TCP backs off: lost packets are sent again after 0.2 s, then 0.6 s.
    "blip": FaultKind("partition", "on time", _ANY_TIME, "heal", 0.03, 5, rejoins=True, needs_world=True),
    # Both ends get a TCP reset, as from a firewall that has forgotten the connection. All ranks live on.
    "reset": FaultKind("reset", "on time", _ANY_TIME, rejoins=True, needs_world=True),
    "storeloss": FaultKind("kill_store", "on time", _ANY_TIME, rejoins=True),
}
