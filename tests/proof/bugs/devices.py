"""Bugs that only a library on an accelerator can have. These are mutants of the library in `sim.py`."""

import dataclasses
import functools

from sim import Sim
from simulated import runtime
from simulated.collectives import StreamGroup, StreamWork
from simulated.tensors import NAME


class StartsAfterDefaultStream(StreamGroup):
    """A call waits for the work on the default stream, and not for that on the current one."""

    breaks = "devices.producer"

    def producing_stream(self):
        return runtime.current_stream() if runtime.is_current_stream_capturing() else runtime.default_stream()


class WaitOrdersDefaultStream(StreamWork):
    """A wait holds up the default stream, and not the current one."""

    breaks = "devices.consumer"

    def waiting_stream(self):
        return runtime.current_stream() if runtime.is_current_stream_capturing() else runtime.default_stream()


class InputsReturnToAllocator(StreamGroup):
    """Only the outputs are kept until the kernel has run."""

    breaks = "devices.lifetime"

    def kept(self, request):
        return request.outputs


class HostInputsTakenAsZeros(StreamGroup):
    """A tensor on the host is accepted, and its staging copy on the device is never filled."""

    breaks = "devices.placement"

    def check(self, method, request):
        super().check(method, dataclasses.replace(request, inputs=[], outputs=[]))

    def launch(self, request, exchange):
        inputs = [each if each.device.type == NAME else each.new_zeros(each.shape) for each in request.inputs]
        super().launch(dataclasses.replace(request, inputs=inputs), exchange)


class GraphKeepsFirstInputs(StreamGroup):
    """A kernel stages its inputs only the first time that it runs, so every replay sends the same data."""

    breaks = "devices.graphs"

    def reader(self, request):
        return functools.cache(super().reader(request))


class AsyncCallsShareScratch(StreamGroup):
    """An allreduce copies its input to the group's one scratch tensor, which an earlier one may not have read yet."""

    breaks = "async.independent"

    def __init__(self, parts, channel):
        super().__init__(parts, channel)
        self.scratch = {}

    def plain(self, method, request, via):
        if method == "allreduce":
            tensor = request.input.detach()
            scratch = self.scratch.setdefault((tensor.shape, tensor.dtype), tensor.new_empty(tensor.shape))
            request = dataclasses.replace(request, inputs=[scratch.copy_(tensor)])
            self.stream.wait_stream(runtime.current_stream())
        super().plain(method, request, via)


class LazyConnectHasNoTimeout(Sim):
    """Like NCCL's, a communicator that is made at the first call waits for a lost peer for good."""

    breaks = "faults.lazy_connect"

    def lazy_timeout(self, seconds):
        return 10**6
