"""The reference's collectives as kernels, with the stream semantics of torch's NCCL group."""

import dataclasses
import functools
import threading

import torch
from correct.communicator import Communicator
from correct.gradient import Gradient
from correct.memory import Memory
from correct.mesh import Mesh
from correct.reduction import BITWISE
from simulated import runtime
from simulated.scheduler import SCHEDULER
from simulated.tensors import NAME, memory_of

from conformance import Handle

#: Under a timeout this short `wait` blocks the host, so that it can raise, as with TORCH_NCCL_BLOCKING_WAIT.
BLOCKING_BELOW = 300


class LazyMesh(Mesh):
    """It has no connections until `connect`."""

    def __init__(self, rank, size, seconds, mailbox, join):
        super().__init__(rank, {}, seconds, mailbox)
        self.size, self.join = size, join
        self.aborted = threading.Event()

    def connect(self):
        join, self.join = self.join, None
        if join:
            try:
                super().__init__(self.rank, join(), self.seconds, self.mailbox)
            except OSError:
                self.abort()
                raise

    def abort(self):
        super().abort()
        self.aborted.set()


class DeviceMemory(Memory):
    def allocate(self, like):
        return torch.empty(like.shape, dtype=like.dtype, device=NAME)


class _Staged(Memory):
    """The inputs as they were when the kernel started."""

    def __init__(self, inputs):
        self.read = {id(tensor): Memory().load(tensor) for tensor in inputs}

    def load(self, tensor):
        return self.read[id(tensor)]


class DeviceGradient(Gradient):
    def forward(self, via):
        return [tensor.to(NAME) for tensor in super().forward(via)]

    def backward(self, upstream):
        return [tensor.to(NAME) for tensor in super().backward(upstream)]


class StreamWork(Handle):
    def __init__(self, group, result, blocks):
        self.group, self.result, self.blocks = group, result, blocks
        self.end = group.stream.record_event()

    def wait(self):
        if self.blocks:
            self.wait_for(None)
        self.waiting_stream().wait_event(self.end)
        return self.result

    def waiting_stream(self):
        return runtime.current_stream()

    def wait_for(self, timeout):
        SCHEDULER.run_until(lambda: self.done() or self.group.stalled, timeout and timeout.total_seconds())
        self.group.raise_failure()
        return self.done()

    def done(self):
        return self.end.query()

    def future(self):
        """It is complete from the start, and waiting for it only orders streams."""
        return self

    def add_done_callback(self, function):
        function(self)


class StreamGroup(Communicator):
    """Every call is a kernel on the group's own stream. A blocking call is one that is waited for at once."""

    allgather_along_functional = allgather_along_autograd_functional = None
    reduce_scatter_along_functional = reduce_scatter_along_autograd_functional = None

    def __init__(self, parts, channel):
        super().__init__(parts, channel)
        self.stream = runtime.Stream()
        #: The type and text of the first error in a kernel.
        self.failure = None
        self.stalled = False

    def issue(self, method, request, begin):
        if member := self.channel.rank is not None:
            self.check(method, request)
            self.channel.mesh.connect()
        self.stream.wait_stream(self.producing_stream())
        work = self.parts.work(self, begin()() if member else None, self.blocks(method))
        return work if request.asynchronous else work.wait()

    def producing_stream(self):
        return runtime.current_stream()

    def blocks(self, method):
        return method == "barrier" or self.channel.seconds < BLOCKING_BELOW

    def check(self, method, request):
        self.raise_failure()
        super().check(method, request)
        tensors = (*request.inputs, *request.outputs)
        if any(tensor.device.type != NAME for tensor in tensors):
            raise ValueError("the tensors must be on the device")
        if request.operator in BITWISE:
            raise ValueError("there are no bitwise operators")
        if method in ("send", "recv") and request.peer == self.channel.rank:
            raise ValueError("a rank can send to itself only in a batch")

    def raise_failure(self):
        if self.failure:
            kind, text = self.failure
            raise kind(text)

    def use(self, results, request):
        return results

    def launch(self, request, exchange):
        """Queue `exchange(request, memory, via)`, on the memory of the request's tensors."""
        views = {id(tensor): memory_of(tensor) for tensor in (*request.inputs, *request.outputs)}
        raw = dataclasses.replace(
            request,
            inputs=[views[id(tensor)] for tensor in request.inputs],
            outputs=[views[id(tensor)] for tensor in request.outputs],
            transfers=[
                dataclasses.replace(each, tensor=views[id(each.tensor)]) for each in request.transfers
            ],
        )
        # A graph has only addresses. Its caller keeps the tensors.
        kept = [] if self.stream.capture else self.kept(request)
        read = self.reader(raw)

        def issue():
            # Only collectives are numbered, since a message does not involve every member.
            via = None if exchange == self.exchange_messages else self.algorithms()
            return lambda kept=kept: functools.partial(self.run, exchange, raw, read(), via)

        self.stream.launch(issue, transfer=True)

    def kept(self, request):
        """The tensors that must not go back to the allocator before the kernel is over."""
        return [*request.inputs, *request.outputs]

    def reader(self, request):
        return functools.partial(_Staged, request.inputs)

    def run(self, exchange, *arguments):
        try:
            exchange(*arguments)
        except Exception as error:
            self.failure = self.failure or (type(error), str(error))
            self.stall()

    def stall(self):
        """A kernel that has lost a peer blocks its stream until the world is aborted."""
        self.stalled = True
        SCHEDULER.wake()
        self.channel.mesh.aborted.wait()

    def agree(self, signature, via):
        """The host does not wait for its peers. The kernel compares their calls."""

    def plain(self, method, request, via):
        self.launch(request, functools.partial(self.exchange_blocks, method))

    def exchange_blocks(self, method, request, memory, via):
        super().agree(self.signature(method, request), via)
        calls = self.parts.calls(self.parts, request, via)
        calls.memory = memory
        getattr(calls, method)()

    def barrier(self, request):
        return self.queue("barrier", request, lambda request, memory, via: via.barrier())

    def send(self, request):
        return self.queue("send", request, self.exchange_messages)

    def recv(self, request):
        return self.queue("recv", request, self.exchange_messages)

    def sendrecv_batched(self, request):
        return self.queue("sendrecv_batched", request, self.exchange_messages)

    def queue(self, method, request, exchange):
        return self.issue(method, request, lambda: functools.partial(self.launch, request, exchange))

    def exchange_messages(self, request, memory, via):
        messages = [(each.send, each.tensor, each.peer) for each in request.transfers] or [
            (bool(request.inputs), tensor, request.peer) for tensor in (*request.inputs, *request.outputs)
        ]
        posted = [
            self.post_send(peer, 0, str(tensor.dtype), memory.load(tensor))
            if send
            else self.post_receive(peer, 0, str(tensor.dtype), functools.partial(memory.store, tensor))
            for send, tensor, peer in messages
        ]
        for finish in posted:
            finish()


class SwallowingGroup(StreamGroup):
    """Like torchft's NCCL group: a kernel that has lost a peer ends, with any data, and only `error` tells."""

    def blocks(self, method):
        return method == "barrier"

    def check(self, method, request):
        if not self.failure:
            super().check(method, request)

    def raise_failure(self):
        pass

    def stall(self):
        pass

    def error(self):
        return self.failure and self.failure[0](self.failure[1])
