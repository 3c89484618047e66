"""Giving up on a backend, or on one collective, that keeps hanging or crashing."""

from collections import Counter

from reports.records import CaseRecord

#: Each hang costs two deadlines, and each crash a restart. A worker gives up on a backend that has passed
#: nothing after the first number of them, and on one collective after the second.
LIMITS = {"hang": (2, 4), "crash": (10, 200)}


class GivingUp:
    def __init__(self) -> None:
        self._passed = False
        self._counts: Counter[tuple[str, str]] = Counter()
        #: Why it has given up on a collective; under the empty name, on all of them.
        self._reasons: dict[str, str] = {}

    def reason(self, op: str) -> str:
        return self._reasons.get("") or self._reasons.get(op, "")

    def count(self, record: CaseRecord) -> str:
        """Count a result. If it is the one that makes the worker give up, return why."""
        self._passed |= record.verdict == "pass" and record.world_size > 1
        if record.verdict not in LIMITS or record.known:
            return ""
        for op, limit in zip(("", record.op), LIMITS[record.verdict], strict=True):
            self._counts[op, record.verdict] += 1
            if self._counts[op, record.verdict] >= limit and (op or not self._passed):
                what = op or f"{record.backend}, which has passed nothing on several ranks,"
                self._reasons[op] = f"gave up on {what} after {limit} cases ended in {record.verdict}"
                return self._reasons[op]
        return ""
