"""Async operations that are wrong for some way of waiting, or with others in flight."""

import threading
from typing import ClassVar

from correct.calls import Calls
from correct.communicator import Communicator
from correct.work import Future, Work


class _CopiesOutInWait(Communicator):
    """Results of async calls stay in staging tensors until `wait` copies them out."""

    def plain(self, method, request, via):
        if not hasattr(request, "staged"):
            return super().plain(method, request, via)
        calls = self.parts.calls(self.parts, request, via)
        calls.fill = request.staged.extend
        return getattr(calls, method)()

    def stage(self, request, method):
        request.staged = []
        work = super().collective(request, method=method, api="plain")

        def copy_out():
            for tensor, block in zip(request.outputs, request.staged, strict=False):
                self.parts.memory().store(tensor, block)

        return work, copy_out


class OnlyWaitCopiesOut(_CopiesOutInWait):
    """An allgather's future completes, and its handle says done, before the output list is filled."""

    breaks = "async.result"

    def collective(self, request, *, method, api):
        if not (request.asynchronous and (method, api) == ("allgather", "plain")):
            return super().collective(request, method=method, api=api)
        work, copy_out = self.stage(request, method)
        wait = work.wait
        work.wait = lambda: (wait(), copy_out())[0]
        return work


class LargeWaitReturnsEarly(_CopiesOutInWait):
    """Above 64 KiB, an async allreduce's copy out is left until the group's next call."""

    queued = None

    def collective(self, request, *, method, api):
        if self.queued:
            self.queued()
            self.queued = None
        if (
            request.asynchronous
            and (method, api) == ("allreduce", "plain")
            and request.input.nbytes > 64 << 10
        ):
            work, self.queued = self.stage(request, method)
            return work
        return super().collective(request, method=method, api=api)


class NeverSaysCompleted(Work):
    """The handle of a single-tensor reduce_scatter wraps another, and has no completion flag of its own."""

    breaks = "async.completed"

    def done(self):
        return self.method != "reduce_scatter_single" and super().done()


class SecondWaitRaises(Work):
    """The first wait for a send or a receive frees its request."""

    breaks = "async.second_wait"
    waited = False

    def wait(self):
        if self.waited and self.method in ("send", "recv"):
            raise RuntimeError("invalid request")
        self.waited = True
        return super().wait()


class ReceiveProgressesOnlyInWait(Work):
    """Nothing completes a receive but `wait`."""

    breaks = "async.polling"

    def start(self, task):
        self.deferred = task if self.method == "recv" else None
        if not self.deferred:
            super().start(task)

    def resume(self):
        if task := self.deferred:
            self.deferred = None
            super().start(task)

    def wait(self):
        self.resume()
        return super().wait()

    def future(self):
        self.resume()
        return super().future()


class _Forgetful(Future):
    def add_done_callback(self, function):
        pass


class AlltoallFutureDropsCallbacks(Work):
    """An alltoall's future is marked complete without running its callbacks."""

    breaks = "async.future"

    def start(self, task):
        if self.method.startswith("alltoall"):
            self.outcome = _Forgetful()
        super().start(task)


class _Staged(Communicator):
    """An async allreduce's result goes to a staging slot, from which `wait` copies it out."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.slots = {}

    def slot(self, request):
        raise NotImplementedError

    def collective(self, request, *, method, api):
        if not (request.asynchronous and (method, api) == ("allreduce", "plain")) or self.rank() is None:
            return super().collective(request, method=method, api=api)
        slot, slots = (self.slot(request), request.input.nbytes), self.slots
        work = super().collective(request, method=method, api=api)
        wait, slots[slot] = work.wait, (work, request.output)

        def wait_and_copy_out():
            wait()
            latest, result = slots.pop(slot, (work, None))
            if latest is not work:
                latest.outcome.result()
                memory = self.parts.memory()
                memory.store(request.output, memory.load(result))

        work.wait = wait_and_copy_out
        return work


class StagingSharedByShape(_Staged):
    """Staging buffers are cached by size, so that two allreduces of one size in flight share theirs."""

    breaks = "async.independent"

    def slot(self, request):
        return 0


class EightSlotsInFlight(_Staged):
    """There are eight staging slots, and the ninth allreduce in flight takes the first one's."""

    issued = 0

    def slot(self, request):
        self.issued += 1
        return self.issued % 8


class ScratchSharedByThreads(Calls):
    """All groups of a process keep an allreduce's result in one scratch buffer, without a lock."""

    breaks = "groups.isolated"
    scratch: ClassVar = {}

    def allreduce(self):
        if self.request.asynchronous:
            return super().allreduce()
        data = self.via.allreduce(self.loaded()[0], self.reduction())
        self.scratch[len(data)] = data
        self.via.barrier()
        return self.fill([self.scratch[len(data)]])


class StateIsThreadLocal(Communicator):
    """A group's communicator is kept in a thread-local variable of the thread that made it."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.local = threading.local()
        self.local.ready = True

    def check(self, method, request):
        if not hasattr(self.local, "ready"):
            raise RuntimeError("the communicator is not initialised")
        super().check(method, request)


class PlanCacheIgnoresOperator(Communicator):
    """The last allreduce's plan is reused for the next of the same size and dtype, with its operator."""

    plan = None, None

    def collective(self, request, *, method, api):
        if (method, api) == ("allreduce", "plain"):
            key = request.input.shape, request.input.dtype
            if self.plan[0] == key:
                request.operator = self.plan[1]
            self.plan = key, request.operator
        return super().collective(request, method=method, api=api)
