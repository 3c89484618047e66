"""From a call of a case to the adapter's methods."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

import torch

from conformance.adapter.interface import Group, Handle, Request, Transfer
from conformance.data.streams import Streams
from conformance.generate.calls import form_of, method_of, operator_of, plan_of
from conformance.generate.keys import Key
from conformance.rank.library import Raised, lacking, library, method
from conformance.rank.memory import Storage
from conformance.spec.axes import Call
from conformance.spec.collectives.plan import Message, Plan
from conformance.spec.dtypes import PREMUL_FACTOR


@dataclass(frozen=True)
class RankCall:
    """One call, as one rank makes it. A non-member that makes the call does so as if it were the first member."""

    call: Call
    members: tuple[int, ...]
    rank: int
    world_rank: int
    key: Key
    device: torch.device
    #: The clause that a wrong result breaks, if the circumstances of the call point to one.
    clause: str = ""
    #: The case's live buffers, by name.
    live: Mapping[str, Storage] = field(default_factory=dict)
    #: The input values, where they depend on earlier steps.
    streams: Streams | None = None
    #: The dtype that the adapter declares the results to have, if not the inputs'.
    result_dtype: str = ""

    @cached_property
    def plan(self) -> Plan:
        return plan_of(self.call, self.rank, len(self.members))

    def request(self, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> Request:
        call = self.call
        return Request(
            self.members,
            inputs,
            outputs,
            operator_of(call),
            PREMUL_FACTOR if call.operator == "premul" else 1.0,
            call.root,
            # Copies, since plans are shared and a library may change these.
            input_splits=self.plan.input_splits and list(self.plan.input_splits),
            output_splits=self.plan.output_splits and list(self.plan.output_splits),
            asynchronous=call.mode == "async",
            addressing=call.addressing,
            dim=form_of(call).dim,
            option=call.option,
        )


class Posted(Handle):
    """A rank's sends and receives of one call. Its result has an entry for each receive, or one for a batch."""

    def __init__(
        self, results: list[tuple[Message, Any]], postponed: Sequence[tuple[Message, Callable[[], Any]]] = ()
    ) -> None:
        self.results, self.postponed = results, postponed
        self.handles = [result for _, result in results if isinstance(result, Handle)]

    def wait(self) -> list[Any]:
        postponed, self.postponed = self.postponed, ()
        self.results += [(message, make()) for message, make in postponed]
        waited = [
            (message, each.wait() if isinstance(each, Handle) else each) for message, each in self.results
        ]
        return [result for message, result in waited if not message.send]

    def done(self) -> bool:
        return all(handle.done() for handle in self.handles)

    def wait_for(self, timeout: timedelta) -> bool:
        return all(handle.wait_for(timeout) for handle in self.handles)

    def future(self) -> Any:
        return torch.futures.collect_all([]) if not self.handles else self.handles[-1].future()


def invoke(group: Group, part: RankCall, request: Request) -> Any:
    if part.call.collective.point_to_point:
        posted = _post(group, part, request)
        return posted if request.asynchronous else library(posted.wait)
    if part.call.use != "waited":
        return _used_at_once(method(group, method_of(part.call)), part.call.use, request)
    return _checked(library(method(group, method_of(part.call)), request), request)


def _used_at_once(function: Callable[[Request], Any], use: str, request: Request) -> Any:
    """Make a functional call, and do something with its results before anything has waited for them."""
    used = []

    def then(result: torch.Tensor) -> Any:
        used.append(True)
        if use == "spoiled":
            for tensor in request.inputs:
                tensor.zero_()
        if use == "pickled":
            return pickle.loads(pickle.dumps(result))
        return result.view(result.shape) if use == "viewed" else result

    returned = library(function, replace(request, then=then))
    if not used:
        raise lacking("lazy results")
    return returned


def _checked(result: Any, request: Request) -> Any:
    if request.asynchronous and not isinstance(result, Handle):
        raise Raised(NotImplementedError("the adapter returned no Handle for an async call"))
    return result


def _post(group: Group, part: RankCall, request: Request) -> Posted:
    name, messages = method_of(part.call), part.plan.messages
    if form_of(part.call).batched:
        transfers = [
            Transfer(
                send, (request.inputs if send else request.outputs)[buffer], peer, part.members[peer], tag
            )
            for send, buffer, peer, tag, *_ in messages
            if peer is not None
        ]
        batch = replace(request, transfers=transfers)
        try:
            result = _checked(library(method(group, name), batch), batch)
            return Posted([(messages[0]._replace(send=False), result)])
        except Raised as raised:
            raised.midway = not raised.absent
            raise
    send, receive = method(group, name), method(group, name.replace("send", "recv"))
    results, postponed = [], []
    for message in messages:
        share = slice(message.buffer, message.buffer + 1)
        one = replace(
            request,
            inputs=request.inputs[share] if message.send else [],
            outputs=[] if message.send else request.outputs[share],
            objects=request.objects[share] if message.send else [],
            peer=message.peer,
            tag=message.tag,
            asynchronous=request.asynchronous or message.posted,
        )
        if message.postponed:
            postponed.append((message, partial(receive, replace(one, asynchronous=False))))
            continue
        try:
            results.append((message, _checked(library(send if message.send else receive, one), one)))
        except Raised as raised:
            raised.midway = bool(results)
            raise
    return Posted(results, postponed)
