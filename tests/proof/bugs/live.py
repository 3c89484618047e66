"""Wrong only in a program: with live buffers, in one of autograd's modes, or with a handle that is mistreated."""

import ctypes
import dataclasses
import itertools
import os
import signal
import weakref
from typing import ClassVar

import torch
from correct.calls import Calls
from correct.communicator import Communicator
from correct.memory import Memory, as_bytes, as_tensor
from correct.work import Work


class RemembersPreviousLength(Calls):
    """A broadcast from an address that has been seen before moves only as many bytes as it did then."""

    lengths: ClassVar = weakref.WeakKeyDictionary()

    def broadcast(self):
        tensor, seen = self.request.input, self.lengths.setdefault(self.via.channel, {})
        storage = tensor.untyped_storage()
        known, length = seen.setdefault(tensor.data_ptr(), (storage, tensor.nbytes))
        data, own = self.via.broadcast(self.loaded()[0], self.root()), self.loaded()[0]
        own[:length] = data[:length]
        self.fill([own if known is storage else data])


class ListTakenAsFlat(Calls):
    """An allgather whose outputs share a storage writes them in the order of their addresses."""

    def allgather(self):
        outputs = self.request.outputs
        if len({tensor.untyped_storage().data_ptr() for tensor in outputs}) == 1:
            self.request = dataclasses.replace(
                self.request, outputs=sorted(outputs, key=torch.Tensor.data_ptr)
            )
        super().allgather()


class BlockTakesFirstOperator(Communicator):
    """All members of a coalescing block are reduced with the first one's operator."""

    operators = None

    def block(self, request, body):
        self.operators = request.operator
        try:
            body()
        finally:
            self.operators = None

    def allreduce(self, request):
        return super().allreduce(dataclasses.replace(request, operator=self.operators or request.operator))


class BlockStaysOpen(Communicator):
    """After an exception has left a block, allreduces are queued for an end that never comes."""

    open = False

    def block(self, request, body):
        self.open, was = False, self.open
        try:
            body()
        except Exception:
            was = True
            raise
        finally:
            self.open = was

    def allreduce(self, request):
        return None if self.open else super().allreduce(request)


class InputsNotKeptAlive(Communicator):
    """An async allgather keeps its input's address, and not the tensor."""

    def allgather(self, request):
        tensor = request.input
        if (
            request.asynchronous
            and tensor.is_contiguous()
            and tensor.dtype == torch.float32
            and tensor.numel()
        ):
            memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
            alias = torch.frombuffer(memory, dtype=tensor.dtype).view(tensor.shape)
            request = dataclasses.replace(request, inputs=[alias])
        return super().allgather(request)


class WritesBehindAutograd(Memory):
    """Results are written through `.data`, which leaves the version counter alone."""

    breaks = "buffers.version"

    def store(self, tensor, data):
        super().store(tensor.data, data)


class ReadsInputLate(Communicator):
    """A functional call reads its input only after it has returned."""

    breaks = "buffers.snapshot"

    def use(self, results, request):
        return results

    def functional(self, method, request, via):
        if request.then:
            request.then(torch.zeros(1))
        return super().functional(method, request, via)


class _TwoOrders(Calls):
    """Adds the terms of a bfloat16 sum in one of two orders."""

    def backwards(self):
        raise NotImplementedError

    def allreduce(self):
        r = self.request
        if r.operator != "sum" or r.input.dtype != torch.bfloat16:
            return super().allreduce()
        terms = [as_tensor(block, torch.bfloat16) for block in self.via.allgather(self.loaded()[0])]
        return self.fill(
            [
                as_bytes(
                    sum(
                        terms[::-1] if self.backwards() else terms,
                        start=-torch.zeros((), dtype=torch.bfloat16),
                    )
                )
            ]
        )


class OrderChangesEachCall(_TwoOrders):
    """Every other bfloat16 sum adds the ranks in the opposite order."""

    breaks = "values.repeatable"

    calls = itertools.count()

    def backwards(self):
        return next(self.calls) % 2


class OrderChangesWithSize(_TwoOrders):
    """A bfloat16 sum above 32 KiB adds the ranks in the opposite order."""

    breaks = "values.size_invariant"

    def backwards(self):
        return self.request.input.nbytes > 32 << 10


class StartsOnlyWhenAsked(Work):
    """A receive does nothing until its handle is looked at."""

    breaks = "async.dropped"

    def start(self, task):
        self.task = task
        if self.method != "recv":
            self.begin()

    def begin(self):
        if task := self.__dict__.pop("task", None):
            super().start(task)
        return super()

    def wait(self):
        return self.begin().wait()

    def wait_for(self, timeout):
        return self.begin().wait_for(timeout)

    def done(self):
        return self.begin().done()

    def future(self):
        return self.begin().future()


class TimeoutEndsProcess(Work):
    """A wait that times out ends the process."""

    breaks = "async.timeout"

    def wait_for(self, timeout):
        return super().wait_for(timeout) or os.kill(os.getpid(), signal.SIGKILL)


class FreeLosesWork(Communicator):
    """Destroying a group with work in flight ends the process."""

    breaks = "groups.in_flight"
    last = None

    def issue(self, method, request, begin):
        result = super().issue(method, request, begin)
        self.last = result if request.asynchronous else None
        return result

    def free(self):
        if self.last and not self.last.done():
            os.kill(os.getpid(), signal.SIGKILL)
        super().free()


class WrapsWithoutSending(Communicator):
    """Wrapping a module for data-parallel training leaves each rank its own state."""

    breaks = "gradients.module_state"

    def data_parallel(self, module):
        for parameter in module.parameters():
            parameter.register_hook(self.average)
        return module
