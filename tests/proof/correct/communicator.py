"""A group: it checks each call, numbers it, and runs it now or in the background."""

import dataclasses
import functools
import itertools

import numpy as np
import torch

from conformance import Group, Request

_METHODS = (
    *("allreduce", "allreduce_coalesced", "broadcast", "reduce", "gather", "scatter", "scan", "exscan"),
    *(
        "allgather",
        "allgather_ragged",
        "allgather_coalesced",
        "allgather_single",
        "allgather_single_coalesced",
    ),
    *("reduce_scatter", "reduce_scatter_ragged", "reduce_scatter_single", "reduce_scatter_single_coalesced"),
    *("alltoall", "alltoall_ragged", "alltoall_single"),
)
_APIS = ("functional", "autograd", "autograd_functional", "autograd_local")
_OBJECT_METHODS = ("allgather", "allreduce", "broadcast", "gather", "scatter")
#: A message starts with the name of its dtype, padded to this many bytes.
LABEL = 32


class Communicator(Group):
    def __init__(self, parts, channel):
        self.parts = parts
        self.channel = channel
        self.numbers = itertools.count()
        self.freed = False

    def rank(self):
        return self.channel.rank

    def size(self):
        return self.channel.size

    def free(self):
        self.freed = True

    def algorithms(self):
        return self.parts.algorithms(self.channel, next(self.numbers))

    def issue(self, method, request, begin):
        """`begin` does, in the caller's thread, whatever must keep its order, and returns the rest."""
        if self.channel.rank is None:
            task = functools.partial(self.stand_by, request)
        else:
            self.check(method, request)
            task = begin()
        return self.parts.work(method, task) if request.asynchronous else task()

    def stand_by(self, request):
        """What a rank outside the group does."""

    def check(self, method, request):
        if self.freed:
            raise RuntimeError("the group has been destroyed")
        self.channel.check()
        if request.operator in ("min", "max") and any(tensor.is_complex() for tensor in request.inputs):
            raise TypeError("complex numbers have no order")

    def collective(self, request, *, method, api):
        def begin():
            return functools.partial(self.perform, method, api, request, self.algorithms())

        return self.issue(method, request, begin)

    def perform(self, method, api, request, via):
        self.agree(self.signature(method, request), via)
        if api == "plain":
            return self.plain(method, request, via)
        if api == "functional":
            return self.functional(method, request, via)
        if api == "object":
            return getattr(self.parts.objects(), method)(request, via)
        return self.parts.gradient(self, method, request, api == "autograd_local").apply(via)

    def signature(self, method, request):
        """What every member's call must have in common."""
        tensors = request.outputs if method in ("scatter", "allgather_ragged") else request.inputs
        uneven = method == "alltoall_ragged" or request.input_splits is not None
        return {
            "call": method,
            "dtype": [str(tensor.dtype) for tensor in tensors[:1]],
            "size": None if uneven else [tensor.nbytes for tensor in tensors],
            "operator": request.operator,
            "root": request.root,
        }

    def agree(self, signature, via):
        for theirs in via.poll(signature):
            for name, value in signature.items():
                if theirs[name] != value:
                    self.disagree(name, value, theirs[name])

    def disagree(self, name, ours, theirs):
        raise ValueError(f"the ranks disagree on the {name}: {ours} here, {theirs} elsewhere")

    def plain(self, method, request, via):
        getattr(self.parts.calls(self.parts, request, via), method)()

    def functional(self, method, request, via):
        outputs = [self.parts.memory().allocate(like) for like in request.outputs]
        self.plain(method, dataclasses.replace(request, outputs=outputs), via)
        return outputs

    def barrier(self, request):
        return self.issue("barrier", request, lambda: self.algorithms().barrier)

    def post_send(self, peer, tag, label, data):
        """Sends are eager: the peer's mailbox keeps the message until it is asked for."""
        labelled = np.concatenate([np.frombuffer(label.encode().ljust(LABEL), np.uint8), data])
        self.channel.send(peer, self.channel.key(False, tag), labelled)
        return lambda: None

    def post_receive(self, peer, tag, label, accept):
        receipt = self.channel.post(peer, self.channel.key(False, tag))

        def finish():
            message = self.channel.collect(receipt)
            if (sent := message[:LABEL].tobytes().decode().strip()) != label:
                self.disagree("dtype", label, sent)
            result = accept(message[LABEL:])
            return self.channel.sender(receipt) if peer is None else result

        return finish

    def post(self, send, tensor, peer, tag):
        memory = self.parts.memory()
        if send:
            return self.post_send(peer, tag, str(tensor.dtype), memory.load(tensor))
        return self.post_receive(peer, tag, str(tensor.dtype), functools.partial(memory.store, tensor))

    def send(self, r):
        return self.issue("send", r, lambda: self.post(True, r.input, r.peer, r.tag))

    def recv(self, r):
        return self.issue("recv", r, lambda: self.post(False, r.output, r.peer, r.tag))

    def sendrecv_batched(self, r):
        def begin():
            posted = [self.post(each.send, each.tensor, each.peer, each.tag) for each in r.transfers]
            return functools.partial(_finish_all, posted)

        return self.issue("sendrecv_batched", r, begin)

    def send_object(self, r):
        data = self.parts.objects().encode(r.objects[0])
        return self.issue("send", r, lambda: self.post_send(r.peer, r.tag, "object", data))

    def recv_object(self, r):
        decode = self.parts.objects().decode
        return self.issue("recv", r, lambda: self.post_receive(r.peer, r.tag, "object", decode))

    def data_parallel(self, module):
        for tensor in module.state_dict().values():
            self.broadcast(Request(self.channel.members, [tensor], [tensor]))
        for parameter in module.parameters():
            parameter.register_hook(self.average)
        return module

    def average(self, gradient):
        mean = torch.empty_like(gradient)
        self.allreduce(Request(self.channel.members, [gradient], [mean], "avg"))
        return mean


def _finish_all(tasks):
    for task in tasks:
        task()


def _offer(name, method, api):
    setattr(Communicator, name, lambda self, request: self.collective(request, method=method, api=api))


for _method in _METHODS:
    _offer(_method, _method, "plain")
    for _api in _APIS:
        _offer(f"{_method}_{_api}", _method, _api)
for _method in _OBJECT_METHODS:
    _offer(f"{_method}_object", _method, "object")
