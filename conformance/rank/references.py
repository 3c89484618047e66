"""The references of upcoming calls, computed ahead in batches."""

import contextlib
from collections.abc import Iterable

from conformance.data.reference import Reference
from conformance.data.streams import input_streams
from conformance.generate.keys import Key
from conformance.spec.axes import Call


class References:
    def __init__(self) -> None:
        self._ready: dict[tuple[Call, int, Key], Reference] = {}

    def prepare(self, calls: Iterable[tuple[Call, Key]], size: int) -> None:
        self._ready = {}
        for call, key in calls:
            # Whatever goes wrong here goes wrong again in the call's own case, and is reported there.
            with contextlib.suppress(Exception):
                reference = self._ready[call, size, key] = Reference(input_streams(call, size, key))
                if reference.streams.operator:
                    _ = reference.reduced

    def take(self, call: Call, size: int, key: Key) -> Reference:
        return self._ready.pop((call, size, key), None) or Reference(input_streams(call, size, key))


REFERENCES = References()
