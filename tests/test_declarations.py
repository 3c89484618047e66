"""Each shipped adapter has a method for every call that it names. This needs none of their libraries."""

import pytest

from backends.hierarchy.calls import TwoLevels
from backends.horovod.calls import HorovodGroup
from backends.ignite.calls import IgniteWorld
from backends.miles.calls import OneGroup, TwoGroups
from backends.mpi.calls import MpiGroup
from backends.native import NativeGroup
from backends.torchcomms.calls import CommGroup
from backends.torchft.calls import TorchFTGroup
from conformance import load_adapter
from conformance.generate.calls import method_of, why_invalid
from conformance.spec.axes import Call
from conformance.spec.collectives import COLLECTIVES

GROUPS = {
    **dict.fromkeys(("gloo", "nccl", "c10d:any", "gloo-reconfigure"), NativeGroup),
    **dict.fromkeys(("torchft-gloo", "torchft-baby-gloo", "torchft-nccl", "torchft-managed"), TorchFTGroup),
    **dict.fromkeys(("ignite-gloo", "ignite-horovod"), IgniteWorld),
    "horovod": HorovodGroup,
    **dict.fromkeys(("miles-gloo", "miles-torchft"), OneGroup),
    "miles": TwoGroups,
    "mpi": MpiGroup,
    "torchcomms": CommGroup,
    "hierarchy:gloo+torchft-gloo": TwoLevels,
}
CALLS = [
    call
    for op, collective in COLLECTIVES.items()
    for name, form in collective.forms.items()
    for api in ("plain", *form.apis)
    if not why_invalid(call := Call(op, name, api, values="integer" if api == "object" else "exact"), 2)
]


@pytest.mark.parametrize("spec", GROUPS)
def test_every_named_call_has_its_method(spec):
    capabilities = load_adapter(spec).capabilities
    named = [
        call for call in CALLS if capabilities.names({"op": call.op, "form": call.form, "api": call.api})
    ]
    assert named and [method_of(call) for call in named if not hasattr(GROUPS[spec], method_of(call))] == []
