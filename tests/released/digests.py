"""Digests of the steps and inputs behind the released case ids.

`ids.txt.xz` has every id of every profile at 6e1c8be, and `digests.json` their digests as that commit built them.
"""

import lzma
import zlib
from collections import defaultdict
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import fields

from conformance.data.objects import make_object
from conformance.data.streams import input_streams, upstream_streams
from conformance.generate.calls import has_gradient, plan_of
from conformance.generate.keys import case_key
from conformance.spec.axes import Call

HERE = Path(__file__).parent
#: Inputs take a millisecond a call to make, so they are checked for one id in so many, and its first calls.
SAMPLE, CALLS = 12, 12


def released_ids():
    """The smallest profile that held each id."""
    lines = lzma.decompress((HERE / "ids.txt.xz").read_bytes()).decode().splitlines()
    return dict(line.split() for line in lines)


@cache
def _spelled(step):
    """Without the fields at their defaults, so that a new field changes nothing."""
    given = {f.name: getattr(step, f.name) for f in fields(step) if getattr(step, f.name) != f.default}
    return step.__struct_config__.tag, given


def steps_digest(case):
    return zlib.crc32(
        msgspec.json.encode([case.op, case.world_size, case.axes, list(map(_spelled, case.steps))])
    )


def inputs_digest(case):
    digest = 0
    for index, call in [each for each in enumerate(case.steps) if isinstance(each[1], Call)][:CALLS]:
        size, key = len(case.ranks(call.group)), (*case_key(0, case.id), index)
        if call.api == "object":
            parts = [repr(make_object(call.values, key, size - 1, 0, size)).encode()]
        else:
            parts = [input_streams(call, size, key).bits.tobytes()]
        if has_gradient(call):
            parts.append(upstream_streams(call, size, key).bits.tobytes())
        plan = plan_of(call, size - 1, size)
        # Here too, a new field counts only where it is set.
        messages = [message if message.postponed else message[:-1] for message in plan.messages]
        parts.append(msgspec.json.encode([plan.inputs, plan.outputs, plan.aliasing, messages]))
        digest = zlib.crc32(b"".join(parts), digest)
    return digest


def by_first_word(digests):
    """One digest for each collective or scenario, so that a change can be traced."""
    groups = defaultdict(int)
    for case_id, digest in sorted(digests.items()):
        word = case_id.partition("/")[0]
        groups[word] = zlib.crc32(f"{case_id} {digest}".encode(), groups[word])
    return dict(groups)
