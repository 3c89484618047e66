"""Giving up on a backend, or on one collective, that keeps hanging or crashing."""

from collections import Counter

from conformance.judge.at_risk import CONNECTS
from conformance.spec.case import Case
from reports.records import CaseRecord

#: A hang costs a deadline or two, and a crash a restart. A worker gives up on a backend that has passed nothing
#: after the first number of them, and on one collective after the second.
LIMITS = {"hang": (2, 4), "crash": (10, 200)}
#: It gives up on a world size after this many failures in a row to form such a world.
CONNECT_LIMIT = 3


class GivingUp:
    def __init__(self) -> None:
        self._passed = False
        self._counts: Counter[tuple[str, str]] = Counter()
        #: Why it has given up on a collective or a world size; under the empty name, on everything.
        self._reasons: dict[str, str] = {}

    def reason(self, case: Case) -> str:
        scopes = "", case.op, _worlds(case.world_size, case.device)
        return next((self._reasons[scope] for scope in scopes if scope in self._reasons), "")

    def count(self, record: CaseRecord) -> str:
        """Count a result. If it is the one that makes the worker give up, return why."""
        self._passed |= record.verdict == "pass" and record.world_size > 1
        worlds = _worlds(record.world_size, record.device)
        if record.verdict == "pass":
            self._counts.pop((worlds, CONNECTS), None)
        if record.known:
            return ""
        if record.clause == CONNECTS:
            return self._count(record, worlds, CONNECTS, CONNECT_LIMIT, "failed to connect")
        if record.verdict not in LIMITS:
            return ""
        (overall, each), how = LIMITS[record.verdict], f"ended in {record.verdict}"
        reason = "" if self._passed else self._count(record, "", record.verdict, overall, how)
        return reason or self._count(record, record.op, record.verdict, each, how)

    def _count(self, record: CaseRecord, scope: str, kind: str, limit: int, how: str) -> str:
        self._counts[scope, kind] += 1
        if self._counts[scope, kind] < limit:
            return ""
        what = scope or f"{record.backend}, which has passed nothing on several ranks,"
        last = f"{record.case}: {record.message.splitlines()[0]}"
        self._reasons[scope] = f"gave up on {what} after {limit} cases {how}. The last was {last}"
        return self._reasons[scope]


def _worlds(size: int, device: str) -> str:
    return f"worlds of {size} on {device}"
