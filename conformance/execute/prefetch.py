"""Telling ranks which small calls come next, so that they compute the inputs in batches.

Ranks that share cores run with cold caches, so one call's data costs three times as much alone as in a batch.
The data depends only on the call and its key, so a wrong guess costs only time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from conformance.generate.calls import bytes_of
from conformance.generate.keys import Key, case_key
from conformance.spec.apis import APIS
from conformance.spec.axes import Call
from conformance.spec.case import Case

BATCH = 16
_SMALL = 2**14


@dataclass(frozen=True)
class Prefetch:
    #: Cases with their seeds, in the order in which they are expected; and the place of the current one.
    queue: Sequence[tuple[Case, int]] = ()
    place: int = 0

    def calls(self, size: int) -> list[tuple[Call, Key]]:
        """Empty, except before each batch."""
        if self.place % BATCH:
            return []
        return [
            (call, (*case_key(seed, case.id), 0))
            for case, seed in self.queue[self.place + 1 : self.place + 1 + BATCH]
            if case.world_size == size and len(case.steps) == 1
            for call in case.calls
            if APIS[call.api].has_tensors and bytes_of(call, size) <= _SMALL
        ]
