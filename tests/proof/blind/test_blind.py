"""Each mutant is a real bug: a small legal program works with all of them off, and fails with that one on.

Ranks are threads. The programs for the second batch come last.
"""

import os
import queue
import threading
from collections import Counter
from datetime import timedelta
from typing import NamedTuple

import pytest
import torch
from reference import Reference

from blind import trigger
from blind.loader import BATCHES, composed, mutants
from blind.tools import KIB, MIB
from conformance.adapter.interface import GroupRequest, Rendezvous, Request

#: Only a broken test waits this long.
PATIENCE = timedelta(seconds=40)
#: How many seconds after its mutant has deviated a silent program counts as hung.
GRACE = 0.5

MUTANTS = {name: adapter for batch in BATCHES for name, adapter in mutants(batch).items()}
COMPOSED = composed(*BATCHES)
DIRECTORY = Reference()
PROGRAMS = {}


class WrongResult(Exception):
    pass


class Program(NamedTuple):
    function: object
    size: int
    #: `wrong`, `error` or `hang`.
    symptom: str


def shows(name, size, symptom="wrong"):
    def register(function):
        PROGRAMS[name] = Program(function, size, symptom)
        return function

    return register


def expect(actual, expected):
    if isinstance(actual, torch.Tensor):
        same = bool((actual == torch.as_tensor(expected, dtype=actual.dtype)).all())
    else:
        same = actual == expected
    if not same:
        raise WrongResult(f"{actual} instead of {expected}")


def full(length, value, dtype=torch.float32):
    return torch.full((length,), value, dtype=dtype)


class Rank:
    """What a program sees."""

    def __init__(self, adapter, rank, size, meeting):
        self.adapter, self.rank, self.size = adapter, rank, size
        #: Waits for all ranks, without the library.
        self.meet = meeting.wait

    def connect(self, address):
        rendezvous = Rendezvous(
            self.rank, self.size, address, PATIENCE, torch.device("cpu"), process=self.rank
        )
        self.world = self.adapter.connect(rendezvous)

    def group(self, *ranks, members_only=False):
        return self.adapter.new_group(GroupRequest(ranks, self.world, PATIENCE, members_only))

    def start(self, method, inputs=(), outputs=None, group=None, **options):
        group = group or self.world
        inputs = [inputs] if isinstance(inputs, torch.Tensor) else list(inputs)
        outputs = inputs if outputs is None else [outputs] if isinstance(outputs, torch.Tensor) else outputs
        return getattr(group, method)(Request(group.channel.members, inputs, outputs, **options))

    def call(self, *arguments, **options):
        result = self.start(*arguments, **options)
        return result.wait() if options.get("asynchronous") else result

    def allreduce(self, tensor, operator="sum", **options):
        self.call("allreduce", tensor, operator=operator, **options)
        return tensor

    def reduce(self, tensor, root, **options):
        self.call("reduce", tensor, tensor if self.rank == root else [], operator="sum", root=root, **options)
        return tensor

    def blanks(self, like):
        return [torch.zeros(like.shape, dtype=like.dtype) for _ in range(self.size)]


def run(adapter, program, name):
    """The program's symptom, or None, and the exception behind it; and whether the named mutant was asked."""
    asked, ends = threading.Event(), queue.Queue()
    meeting = threading.Barrier(program.size)
    ranks = [Rank(adapter(), rank, program.size, meeting) for rank in range(program.size)]
    address = DIRECTORY.open_rendezvous(program.size, "127.0.0.1")
    seconds = PATIENCE.total_seconds()

    def main(me):
        try:
            me.connect(address)
            program.function(me)
            ends.put(None)
        except Exception as error:
            ends.put(error)

    trigger.WATCH = lambda other: other == name and asked.set()
    threads = [threading.Thread(target=main, args=(me,), daemon=True) for me in ranks]
    for thread in threads:
        thread.start()
    if trigger.ACTIVE and program.symptom == "hang":
        asked.wait(seconds)
        seconds = GRACE
    try:
        for _ in ranks:
            if error := ends.get(timeout=seconds):
                return "wrong" if isinstance(error, WrongResult) else "error", error, asked.is_set()
        return None, None, asked.is_set()
    except queue.Empty:
        return "hang", None, asked.is_set()
    finally:
        trigger.ACTIVE = trigger.WATCH = None
        meeting.abort()
        for me in ranks:
            me.adapter.disconnect()
        for thread in threads:
            thread.join(0.1 if program.symptom == "hang" else seconds)


@pytest.mark.parametrize("name", MUTANTS)
def test_mutant_is_a_bug(name):
    program = PROGRAMS[name]
    assert run(COMPOSED, program, name) == (None, None, True)
    symptom, error, asked = run(MUTANTS[name], program, name)
    assert (symptom, asked) == (program.symptom, True), repr(error)


def test_batches():
    assert [len(mutants(batch)) for batch in BATCHES] == [40, 15]
    assert set(MUTANTS) == set(PROGRAMS)
    assert set(Counter(adapter.modelled_on for adapter in MUTANTS.values()).values()) == {1}
    assert all(adapter.__doc__ for adapter in MUTANTS.values())


@pytest.mark.parametrize("size", [1, 2])
def test_triggers_take_odd_tensors(size):
    """With every mutant off, each result is that of the reference, bit for bit."""
    dtypes = (torch.bool, torch.int8, torch.uint64, torch.bfloat16, torch.float8_e4m3fn, torch.complex64)
    layouts = (
        lambda base: base[:0],
        lambda base: base[3],
        lambda base: base[1:36:2],
        lambda base: base[:12].view(3, 4).t().conj(),
        lambda base: base[1:].detach().requires_grad_(base.is_floating_point()),
    )

    def results(adapter):
        seen = [[] for _ in range(size)]

        def function(me):
            for dtype in dtypes:
                for layout in layouts:
                    tensor = layout((torch.arange(4100) % 7 + me.rank).to(dtype))
                    root, blanks = size - 1, me.blanks(tensor)
                    rooted, joined = blanks if me.rank == root else [], torch.stack(blanks)
                    for operator in ("sum", "avg", "premul", "product" if dtype.is_complex else "min"):
                        me.call("allreduce", tensor, blanks[0], operator=operator, factor=2.0)
                        seen[me.rank].append(blanks[0].clone())
                    me.call("allgather", tensor, blanks)
                    me.call("allgather_single", tensor, joined)
                    me.call("gather", tensor, rooted, root=root)
                    me.call("scatter", rooted, tensor, root=root)
                    me.call("reduce_scatter_ragged", blanks, tensor, operator="sum")
                    me.reduce(tensor, root, asynchronous=True)
                    me.call("broadcast", tensor, root=root)
                    me.call("send", tensor, peer=(me.rank + 1) % size)
                    me.call("recv", blanks[0], peer=(me.rank - 1) % size)
                    seen[me.rank] += [*blanks, joined]

        assert run(adapter, Program(function, size, "wrong"), None) == (None, None, False)
        return [[each.reshape(-1).view(torch.uint8).tolist() for each in own if each.numel()] for own in seen]

    assert results(COMPOSED) == results(Reference)


# The first batch.


@shows("AverageDividesByCount", 2)
def _(me):
    expect(me.allreduce(full(8, 4.0), "avg"), 4)


@shows("LoneAverageSkipsTail", 1)
def _(me):
    output = full(4097, 0.0)
    me.call("reduce_scatter_single", full(4097, 1.0), output, operator="avg")
    expect(output, 1)


@shows("FactorReadAsBfloat16", 2)
def _(me):
    expect(me.allreduce(full(8, 3.0, torch.bfloat16), "premul", factor=0.5), 3)


@shows("VectorSumSaturates", 2)
def _(me):
    expect(me.allreduce(full(16, 200, torch.uint8)), 144)


@shows("Bfloat16TravelsAsHalf", 2)
def _(me):
    expect(me.allreduce(full(MIB // 2, 2.0**20, torch.bfloat16)), 2.0**21)


@shows("EachRankAddsItsOwnFirst", 3)
def _(me):
    total = me.allreduce(full(1, (1e8, 1.0, -1e8)[me.rank]))
    expect(len(set(me.call("allgather_object", objects=[total.item()]))), 1)


@shows("ScatteredChunkReusedTooSoon", 2)
def _(me):
    output = full(MIB, 0.0)
    me.call("reduce_scatter_single", full(2 * MIB, 1.0), output, operator="sum")
    expect(output, 2)


@shows("EightRankKernelDropsOddBytes", 8)
def _(me):
    expect(me.allreduce(full(MIB // 4 + 8, 1.0)), 8)


@shows("ShortAsyncRingKeepsInput", 4)
def _(me):
    expect(me.allreduce(full(2, 1.0), asynchronous=True), 4)


@shows("InPlaceReduceCrashesOtherRoots", 2, "error")
def _(me):
    expect(me.reduce(full(1000, 1.0), 1), 1 + me.rank)


@shows("ReduceWritesOnEveryRank", 2)
def _(me):
    expect(me.reduce(full(4, 1.0), 0), 2 - me.rank)


@shows("BroadcastDropsRemainder", 2)
def _(me):
    tensor = full(3, 5.0 + me.rank)
    me.call("broadcast", tensor)
    expect(tensor, 5)


@shows("AsyncBroadcastMiscountsShares", 3, "error")
def _(me):
    tensor = full(4096, 5.0 + me.rank)
    me.call("broadcast", tensor, root=1, asynchronous=True)
    expect(tensor, 6)


@shows("BothDirectionsCarryLowerHalf", 2)
def _(me):
    output = full(8, 0.0)
    me.call("allgather_single", torch.arange(4.0) + 4 * me.rank, output)
    expect(output, torch.arange(8.0))


@shows("InPlaceAllgatherSendsFirstSlot", 2)
def _(me):
    output = full(2, 0.0)
    output[me.rank] = 1 + me.rank
    me.call("allgather_single", output[me.rank : me.rank + 1], output)
    expect(output, [1, 2])


@shows("AllgatherRunsOutOfDescriptors", 2)
def _(me):
    inputs = [full(1, 1.0), full(16 * MIB, 1.0)]
    outputs = [torch.empty_like(each) for each in inputs]
    me.call("allgather_ragged", inputs[me.rank], outputs)
    expect(outputs[1][-8:], 1)


@shows("UnalignedBlockSlidesDown", 2)
def _(me):
    tensor = torch.arange(64 * KIB + 1).to(torch.uint8)
    outputs = me.blanks(tensor)
    me.call("allgather", tensor, outputs)
    expect(outputs[1], tensor)


@shows("ScatterStopsAfterSixteen", 8)
def _(me):
    for step in range(1, 18):
        output = full(1, 0.0)
        me.call("scatter", [] if me.rank else [full(1, step) for _ in range(8)], output)
        expect(output, step)


@shows("EmptySplitAwaitedButNotSent", 2, "hang")
def _(me):
    sends, receives = ([1, 1], [1, 0]) if me.rank == 0 else ([0, 1], [1, 1])
    output = full(sum(receives), 0.0)
    me.call("alltoall_single", full(sum(sends), 1.0), output, input_splits=sends, output_splits=receives)
    expect(output, 1)


@shows("BarrierWaitsOnlyForRoot", 3)
def _(me):
    if me.rank == 2:
        me.meet()
        me.call("barrier")
        return
    work = me.start("barrier", asynchronous=True)
    if me.rank == 1:
        # Rank 2 has not entered. Only the mutant, which does end, is given the time to.
        work.thread.join(PATIENCE.total_seconds() if trigger.ACTIVE else 0.1)
        expect(work.done(), False)
    me.meet()
    work.wait()


@shows("PlanCacheIgnoresCollective", 2)
def _(me):
    tensor = full(2, 5.0 + me.rank)
    me.call("allgather", tensor, me.blanks(tensor))
    me.call("broadcast", tensor)
    expect(tensor, 5)


@shows("ObjectBroadcastIgnoresRoot", 2)
def _(me):
    expect(me.call("broadcast_object", objects=[me.rank], root=1), 1)


@shows("RootedCallsIgnoreGaps", 2)
def _(me):
    tensor = full(8, 5.0 + me.rank)[::2]
    me.call("broadcast", tensor)
    expect(tensor, 5)


@shows("AllgatherIgnoresStorageOffset", 2)
def _(me):
    tensor = torch.arange(4.0).chunk(2)[me.rank]
    outputs = me.blanks(tensor)
    me.call("allgather", tensor, outputs)
    expect(torch.cat(outputs), torch.arange(4.0))


@shows("BroadcastRejectsChannelsLast", 2, "error")
def _(me):
    tensor = torch.full((2, 3, 2, 2), 5.0 + me.rank).to(memory_format=torch.channels_last)
    me.call("broadcast", tensor)
    expect(tensor, 5)


@shows("CoalescedGatherAssumesOneDtype", 2)
def _(me):
    inputs = [full(2, 1, torch.int32), full(2, 0.5)]
    outputs = [torch.zeros_like(each) for each in inputs * 2]
    me.call("allgather_coalesced", inputs, outputs)
    expect(outputs[3], 0.5)


@shows("RegistrationOutlivesMemory", 2)
def _(me):
    # Each tensor has a storage of its own at the one address, as if an allocator had reused it.
    arena = bytearray(8 * KIB)
    for value in (1, 2):
        tensor = torch.frombuffer(arena, dtype=torch.float32).fill_(0 if me.rank else value)
        me.call("recv" if me.rank else "send", tensor, peer=1 - me.rank)
        expect(tensor, value)
        del tensor


@shows("ExpandedGradientRejected", 2, "error")
def _(me):
    tensor = full(3, 1.0).requires_grad_()
    torch.cat(me.call("allgather_autograd", tensor, me.blanks(tensor))).sum().backward()
    expect(tensor.grad, 2)


@shows("BroadcastGradientMissesRoot", 3)
def _(me):
    group = me.group(1, 2)
    if me.rank:
        tensor = full(2, 1.0).requires_grad_()
        me.call("broadcast_autograd", tensor, group=group)[0].sum().backward()
        expect(tensor.grad, 2 if me.rank == 1 else 0)


@shows("AverageHasNoBackward", 2, "error")
def _(me):
    tensor = full(2, 1.0).requires_grad_()
    me.call("allreduce_autograd_functional", tensor, operator="avg")[0].sum().backward()
    expect(tensor.grad, 1)


@shows("BuffersStayUnsynchronised", 2)
def _(me):
    module = torch.nn.BatchNorm1d(2)
    module.running_mean.fill_(5 + me.rank)
    me.world.data_parallel(module)
    expect(module.running_mean, 5)


@shows("TagsIgnored", 2)
def _(me):
    tags = (2, 1) if me.rank else (1, 2)
    tensors = [full(2, 0 if me.rank else tag) for tag in tags]
    works = [
        me.start("recv" if me.rank else "send", tensor, peer=1 - me.rank, tag=tag, asynchronous=True)
        for tensor, tag in zip(tensors, tags, strict=True)
    ]
    for work, tensor, tag in zip(works, tensors, tags, strict=True):
        work.wait()
        expect(tensor, tag)


@shows("AsyncPeerTakenAsGlobal", 3, "error")
def _(me):
    group = me.group(1, 2)
    if me.rank:
        tensor = full(2, me.rank)
        me.call("send" if me.rank == 1 else "recv", tensor, group=group, peer=2 - me.rank, asynchronous=True)
        expect(tensor, 1)


@shows("MessagesUseUpCollectiveNumbers", 3, "hang")
def _(me):
    if me.rank < 2:
        me.call("recv" if me.rank else "send", full(1, 1.0), peer=1 - me.rank)
    expect(me.allreduce(full(1, 1.0)), 3)


@shows("SequenceWrapLosesMessage", 1)
def _(me):
    # Objects that a rank sends to itself are the cheapest messages.
    for first in range(0, 1 << 16, 100):
        values = range(first, first + 100)
        for value in values:
            me.call("send_object", objects=[value], peer=0)
        for value in values:
            expect(me.call("recv_object", peer=0), value)


@shows("ResetLeavesWaitersForEver", 2, "hang")
def _(me):
    if me.rank:
        me.adapter.abort()
        return
    with pytest.raises(ConnectionError):
        me.call("recv", full(1, 0.0), peer=1)


@shows("FirstUseOfGroupIgnoresTimeout", 2, "hang")
def _(me):
    group = me.group(0, 1)
    if me.rank:
        me.adapter.abort()
        return
    with pytest.raises(ConnectionError):
        me.allreduce(full(1, 0.0), group=group)


@shows("AbortHangsOnPendingCollective", 2, "hang")
def _(me):
    if me.rank == 0:
        work = me.start("barrier", asynchronous=True)
        while not me.adapter.mesh.mailbox.posted and not work.done():
            work.thread.join(0.01)
        me.adapter.abort()
        with pytest.raises(ConnectionError):
            work.wait()


@shows("TwinGroupsShareName", 2)
def _(me):
    groups = [me.group(0, 1, members_only=True) for _ in range(2)]
    order = (1, 0) if me.rank else (0, 1)
    tensors = [full(1, -1 if me.rank else which) for which in order]
    works = [
        me.start(
            "recv" if me.rank else "send", tensor, group=groups[which], peer=1 - me.rank, asynchronous=True
        )
        for tensor, which in zip(tensors, order, strict=True)
    ]
    for work, tensor, which in zip(works, tensors, order, strict=True):
        work.wait()
        expect(tensor, which)


@shows("DisconnectLeaksListener", 1)
def _(me):
    before = len(os.listdir("/dev/fd"))
    for _ in range(40):
        me.adapter.disconnect()
        me.connect(DIRECTORY.open_rendezvous(1, "127.0.0.1"))
    expect(len(os.listdir("/dev/fd")) - before < 20, True)


# The second batch.


@shows("SmallAverageDividedTwice", 2)
def _(me):
    expect(me.allreduce(full(33, 4.0), "avg"), 4)


@shows("UnsignedMinimumIsSigned", 2)
def _(me):
    expect(me.allreduce(full(2, 255 * me.rank, torch.uint8), "min"), 0)


@shows("NegativeSubnormalLooksUnsent", 2, "hang")
def _(me):
    expect(me.allreduce(full(4, 1.0 if me.rank else -1e-40)), 1)


@shows("AsyncChainOverwritesRoot", 3)
def _(me):
    expect(me.reduce(full(16 * KIB, 1.0), 0, asynchronous=True), 1 if me.rank else 3)


@shows("FifthReduceCrashesRankZero", 2, "error")
def _(me):
    for _ in range(5):
        expect(me.reduce(full(1, 1.0), 1), 1 + me.rank)


@shows("RaggedScatterOmitsOwnShare", 2)
def _(me):
    output = full(1 + me.rank, 0.0)
    me.call("reduce_scatter_ragged", [full(1, 1.0), full(2, 1.0)], output, operator="sum")
    expect(output, 2)


@shows("OneMebibyteSometimesTorn", 2)
def _(me):
    for _ in range(3):
        expect(me.allreduce(full(MIB // 4, 1.0)), 2)


@shows("InPlaceGatherReadsFirstSlot", 2)
def _(me):
    slots = [full(1, 0.0), full(1, 2.0)] if me.rank else []
    me.call("gather", slots[1] if me.rank else full(1, 1.0), slots, root=1)
    if me.rank:
        expect(torch.cat(slots), [1, 2])


@shows("GatherSendsMemoryOrder", 2)
def _(me):
    tensor = torch.arange(10.0).view(2, 5).t()
    outputs = [] if me.rank else me.blanks(tensor)
    me.call("gather", tensor, outputs)
    for output in outputs:
        expect(output, tensor)


@shows("PermutedGradientThrownAway", 2)
def _(me):
    tensor = torch.ones(2, 3, requires_grad=True)
    outputs = me.call("allgather_autograd", tensor, me.blanks(tensor))
    sum((output.t() * torch.ones(3, 2)).sum() for output in outputs).backward()
    expect(tensor.grad, 2)


@shows("GatheredObjectsHaveFixedRoom", 2, "error")
def _(me):
    expect(me.call("allgather_object", objects=[bytes(20_000)]), [bytes(20_000)] * 2)


@shows("SendQueuesBehindReceive", 2, "hang")
def _(me):
    tensor = full(1, 0.0)
    receive = me.start("recv", tensor, peer=1 - me.rank, asynchronous=True)
    me.call("send", full(1, 1.0), peer=1 - me.rank, asynchronous=True)
    receive.wait()
    expect(tensor, 1)


@shows("EarlyMessageStrandsAnySource", 2, "hang")
def _(me):
    tensor = full(1, me.rank)
    send = me.start("send", tensor, peer=0, asynchronous=True) if me.rank else None
    me.call("barrier")
    if send:
        send.wait()
    else:
        expect(me.call("recv", tensor, asynchronous=True), 1)
    expect(tensor, 1)


@shows("ModuleWithoutBuffersFails", 2, "error")
def _(me):
    module = torch.nn.Linear(1, 1, bias=False)
    me.world.data_parallel(module)(full(1, 2.0 * me.rank)).sum().backward()
    expect(module.weight.grad, 1)


@shows("TeardownOrderDiffersByRank", 3, "hang")
def _(me):
    for group in (me.group(0, 1), me.group(1, 2)):
        if group.rank() is not None:
            expect(me.allreduce(full(1, 1.0), group=group), 2)
    me.meet()
    me.adapter.disconnect()
