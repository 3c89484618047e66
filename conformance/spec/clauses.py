"""The specification, as data: the right answer or a clean refusal, never a silent wrong one.

Required clauses are listed most severe first. A case that breaks several is filed under the first.
"""

from reports.records import Clause

_MATH = "arithmetic"
_ASYNC = "torch.distributed, Synchronous and asynchronous collective operations"
_TIMEOUT = "torch.distributed.init_process_group, `timeout`"
_FAULT_MODEL = "the adapter's `fault_model`"
_DECLARED = "the adapter's capabilities"
_USE = "what callers rely on"

_REQUIRED = (
    ("buffers.bounds", "A call writes nothing outside its outputs.", "MPI 3.1, 3.2.4 Blocking Receive"),
    ("faults.no_wrong_data", "On a broken group, a call returns the right data or an error.", _USE),
    ("refusal.no_wrong_data", "When one rank refuses a call, no other returns wrong data as success.", _USE),
    ("groups.destroyed", "A call on a destroyed group returns the right data or an error.", _USE),
    (
        "groups.outsiders",
        "A rank outside a group keeps its buffers, and is not waited for.",
        "torch.distributed.all_reduce, Returns",
    ),
    ("groups.root", "The root of a call is the rank that the caller named.", "MPI 3.1, 5.4 Broadcast"),
    (
        "buffers.overwrite",
        "What an output held before a call does not affect the result.",
        "MPI 3.1, 2.3 Procedure Specification",
    ),
    ("buffers.order", "Elements are matched by their logical position, in any memory layout.", _USE),
    (
        "async.result",
        "Once a call or its wait has returned, the result is in the output.",
        "MPI 3.1, 3.7.3 Communication Completion",
    ),
    ("values.valid", "Every element of a result is a valid value of its dtype.", _MATH),
    (
        "values.moved",
        "Moved data arrives byte for byte, in rank order.",
        "MPI 3.1, 5.4 Broadcast and 5.5 Gather",
    ),
    ("values.reduced", "A reduction equals the reference: exactly, or within a derived bound.", _MATH),
    ("values.shape", "A result that the library allocates has the right shape and dtype.", _USE),
    ("values.objects", "Python objects arrive equal to those sent, and of the same types.", _USE),
    (
        "values.identical",
        "All ranks of an allreduce get identical bytes.",
        "MPI 3.1, 5.9.6 All-Reduce; torch.distributed.all_reduce",
    ),
    (
        "async.independent",
        "Operations that are in flight together do not disturb each other.",
        "MPI 3.1, 5.12 Nonblocking Collective Operations",
    ),
    (
        "groups.isolated",
        "Groups that are used at the same time do not disturb each other.",
        "MPI 3.1, 6.2.2 Contexts",
    ),
    (
        "p2p.order",
        "Messages with the same peer and tag arrive in the order in which they were sent.",
        "MPI 3.1, 3.5 Semantics of Point-to-Point Communication",
    ),
    ("p2p.tags", "A receive gets the message that carries its tag.", "MPI 3.1, 3.2.4 Blocking Receive"),
    (
        "p2p.source",
        "A receive from any source names the rank whose message it got.",
        "MPI 3.1, 3.2.5 Return Status",
    ),
    (
        "devices.producer",
        "A call comes after the work that is already queued on the current stream.",
        "NCCL user guide, CUDA Stream Semantics",
    ),
    ("devices.consumer", "After a wait, work on the current stream comes after the call.", _ASYNC),
    (
        "devices.lifetime",
        "A buffer that is freed after an async call is not reused before it is read.",
        _USE,
    ),
    (
        "devices.graphs",
        "A call that was captured in a graph works on the buffers' contents at each replay.",
        "NCCL user guide, Using NCCL with CUDA Graphs",
    ),
    ("devices.placement", "A tensor on the wrong device gets the right answer or a clean refusal.", _USE),
    ("gradients.adjoint", "Backward is the adjoint of forward, over the losses of all ranks.", _MATH),
    ("gradients.local", "In the local mode, backward is the adjoint for this rank's loss alone.", _MATH),
    ("gradients.data_parallel", "Data-parallel training matches one process that sees all batches.", _MATH),
    ("workloads.values", "A workload gives the results of one process that does the same work.", _MATH),
    ("buffers.inputs", "A call leaves its inputs as they were.", "MPI 3.1, 2.3 Procedure Specification"),
    (
        "buffers.released",
        "Once a call is over, the library writes to none of its buffers.",
        "MPI 3.1, 5.1 Introduction and Overview",
    ),
    (
        "barrier.waits",
        "No rank leaves a barrier before the last has entered it.",
        "MPI 3.1, 5.3 Barrier Synchronization",
    ),
    (
        "faults.ranks",
        "In a re-formed world each process has its own rank, in any order given.",
        "torch 2.14, torch.distributed._reconfigure, `handles`",
    ),
    (
        "groups.identity",
        "A group reports each rank's true place, its true size, and who is in it.",
        "MPI 3.1, 6.4.1 Communicator Accessors",
    ),
    ("async.completed", "After its wait has returned, a handle says that it is complete.", _ASYNC),
    ("faults.straggler", "A rank that is late, but within the timeout, changes nothing.", _TIMEOUT),
    (
        "faults.isolation",
        "A group that does not contain a fault's victim keeps working.",
        "the adapter's promise `isolated_groups`",
    ),
    (
        "faults.recovery",
        "After a fault, a new world forms and its calls are right.",
        "the adapter's promise `recreate`, or its `reconfigure`",
    ),
    ("faults.reconfigure", "A world that has no members yet, or lacks one, refuses with an error.", _USE),
    ("faults.leaks", "Repeated use and re-forming leave no descriptor, thread, child or memory.", _USE),
    ("faults.survivors", "A fault in one rank does not crash another.", _FAULT_MODEL),
    ("faults.timeout", "After a fault, every call answers within the timeout.", _TIMEOUT),
    ("faults.shutdown", "Shutting a broken world down returns.", _FAULT_MODEL),
    ("faults.abort", "The library's own abort returns, without an error.", _FAULT_MODEL),
    ("liveness.connects", "Healthy ranks form a world.", "torch.distributed.init_process_group"),
    ("liveness.survives", "A call does not end the process that made it.", _USE),
    (
        "liveness.returns",
        "A call that every member makes returns.",
        "MPI 3.1, 3.5 (Progress) and 5.13 Correctness",
    ),
    (
        "refusal.declared",
        "A call is refused only if it is undeclared and has not worked before, and never by a lost connection.",
        _DECLARED,
    ),
    (
        "torch.workloads",
        "On a backend that is right, torch's own layers run a workload rightly. If not, the fault is torch's.",
        _MATH,
    ),
    (
        "adapter.methods",
        "The adapter has a method for each call that it declares, and keeps to the interface.",
        _DECLARED,
    ),
)

_ADVISORY = (
    ("values.nan_minmax", "MIN and MAX return NaN if any rank has NaN.", _USE),
    ("values.integer_overflow", "Integer reductions that overflow wrap around.", _USE),
    ("values.integer_average", "An integer AVG is the sum divided by the size, towards zero.", _MATH),
    ("values.denormals", "Reductions do not flush denormal numbers to zero.", _USE),
    (
        "values.half_average",
        "An AVG whose result fits its dtype does not overflow on the way.",
        "torch.distributed.ReduceOp, AVG",
    ),
    (
        "buffers.reduce_input",
        "A reduce leaves the input of a rank that is not the root as it was.",
        "MPI 3.1, 5.9.1 Reduce",
    ),
    ("values.repeatable", "The same inputs give the same bits in a second call.", _USE),
    (
        "values.size_invariant",
        "An element's result does not depend on the size of the message around it.",
        _USE,
    ),
    ("buffers.version", "Autograd notices when a call overwrites a tensor that it has saved.", _USE),
    ("buffers.snapshot", "A functional call has read its input by the time that it returns.", _USE),
    ("async.dropped", "An operation whose handle is dropped still completes.", _USE),
    ("async.timeout", "A wait that times out does not hang or crash a rank.", _USE),
    (
        "groups.in_flight",
        "Destroying or aborting a group with work in flight does not hang or crash a rank.",
        _USE,
    ),
    (
        "gradients.module_state",
        "Wrapping a module for data-parallel training gives it rank 0's parameters and buffers.",
        _USE,
    ),
    ("refusal.untouched", "A refused call touches no buffer.", _USE),
    ("refusal.group_works", "After a call that all ranks refused, the group still works.", _USE),
    ("refusal.clean", "A refusal is deliberate, and not an accident such as an IndexError.", _USE),
    ("async.second_wait", "A second wait is harmless.", _USE),
    (
        "async.polling",
        "Polling a handle, without waiting, completes its operation.",
        "MPI 3.1, 3.7.4 Semantics of Nonblocking Communications",
    ),
    (
        "async.future",
        "A handle has a future, which completes and runs its callbacks.",
        "torch.distributed.Work.get_future",
    ),
    ("p2p.self", "A rank can send to itself.", "MPI 3.1, 3.2.4 Blocking Receive; torch.distributed.isend"),
    (
        "faults.lazy_connect",
        "A first call that has yet to connect to a lost peer answers within the timeout.",
        _USE,
    ),
    ("liveness.first_try", "A case passes at the first try. If not, the machine starved its ranks.", _USE),
    ("misuse.size", "Ranks that disagree on size get an error, not wrong data, a hang or a crash.", _USE),
    ("misuse.dtype", "Ranks that disagree on dtype get an error, not wrong data, a hang or a crash.", _USE),
    ("misuse.operator", "Ranks that disagree on the operator get an error, not wrong data.", _USE),
    ("misuse.uuid", "A reconfigure with a used uuid gets an error or works, and does not hang.", _USE),
    ("misuse.root", "Ranks that disagree on the root get an error, not wrong data, a hang or a crash.", _USE),
)

#: The accelerator behaviours that a call can test, and the clause for each.
DEVICE_TRIALS = {
    "producer": "devices.producer",
    "consumer": "devices.consumer",
    "freed": "devices.lifetime",
    "misplaced": "devices.placement",
}

CLAUSES: dict[str, Clause] = {
    id: Clause(id, rule, basis, required)
    for required, rows in ((True, _REQUIRED), (False, _ADVISORY))
    for id, rule, basis in rows
}
SEVERITY: dict[str, int] = {id: place for place, id in enumerate(CLAUSES)}
