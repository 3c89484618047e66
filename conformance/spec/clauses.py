"""The specification, as data: the right answer or a clean refusal, never a silent wrong one.

Required clauses are listed most severe first. A case that breaks several is filed under the first.
"""

from reports.records import Clause

_MATH = "arithmetic"
_MPI = "the MPI standard"
_DOCS = "the library's own documentation"
_USE = "what callers rely on"

_REQUIRED = (
    ("buffers.bounds", "A call writes nothing outside its outputs.", _MPI),
    ("faults.no_wrong_data", "On a broken group, a call returns the right data or an error.", _USE),
    ("refusal.no_wrong_data", "When one rank refuses a call, no other returns wrong data as success.", _USE),
    ("groups.destroyed", "A call on a destroyed group returns the right data or an error.", _USE),
    ("groups.outsiders", "A rank outside a group keeps its buffers, and is not waited for.", _DOCS),
    ("groups.root", "The root of a call is the rank that the caller named.", _MPI),
    ("buffers.overwrite", "What an output held before a call does not affect the result.", _MPI),
    ("buffers.order", "Elements are matched by their logical position, in any memory layout.", _DOCS),
    ("async.result", "Once a call or its wait has returned, the result is in the output.", _DOCS),
    ("values.valid", "Every element of a result is a valid value of its dtype.", _MATH),
    ("values.moved", "Moved data arrives byte for byte, in rank order.", _MPI),
    ("values.reduced", "A reduction equals the reference: exactly, or within a derived bound.", _MATH),
    ("values.shape", "A result that the library allocates has the right shape and dtype.", _DOCS),
    ("values.objects", "Python objects arrive equal to those sent, and of the same types.", _DOCS),
    ("values.identical", "All ranks of an allreduce get identical bytes.", _DOCS),
    ("async.independent", "Operations that are in flight together do not disturb each other.", _MPI),
    ("groups.isolated", "Groups that are used at the same time do not disturb each other.", _MPI),
    ("p2p.order", "Messages with the same peer and tag arrive in the order in which they were sent.", _MPI),
    ("p2p.tags", "A receive gets the message that carries its tag.", _MPI),
    ("p2p.source", "A receive from any source names the rank whose message it got.", _MPI),
    ("devices.producer", "A call comes after the work that is already queued on the current stream.", _DOCS),
    ("devices.consumer", "After a wait, work on the current stream comes after the call.", _DOCS),
    (
        "devices.lifetime",
        "A buffer that is freed after an async call is not reused before it is read.",
        _DOCS,
    ),
    ("devices.placement", "A tensor on the wrong device gets the right answer or a clean refusal.", _USE),
    ("gradients.adjoint", "Backward is the adjoint of forward, over the losses of all ranks.", _MATH),
    ("gradients.local", "In the local mode, backward is the adjoint for this rank's loss alone.", _MATH),
    ("gradients.data_parallel", "Data-parallel training matches one process that sees all batches.", _MATH),
    ("buffers.inputs", "A call leaves its inputs as they were.", _MPI),
    ("buffers.released", "Once a call is over, the library writes to none of its buffers.", _MPI),
    ("barrier.waits", "No rank leaves a barrier before the last has entered it.", _MPI),
    ("faults.ranks", "In a re-formed world each process has its own rank, in any order given.", _DOCS),
    ("groups.identity", "A group reports each rank's true place, its true size, and who is in it.", _DOCS),
    ("async.completed", "After its wait has returned, a handle says that it is complete.", _DOCS),
    ("faults.straggler", "A rank that is late, but within the timeout, changes nothing.", _DOCS),
    ("faults.isolation", "A group that does not contain a fault's victim keeps working.", _DOCS),
    ("faults.recovery", "After a fault, a new world forms and its calls are right.", _DOCS),
    ("faults.reconfigure", "A world that has no members yet, or lacks one, refuses with an error.", _DOCS),
    ("faults.leaks", "Repeated use and re-forming leave no descriptor, thread, child or memory.", _USE),
    ("faults.survivors", "A fault in one rank does not crash another.", _DOCS),
    ("faults.timeout", "After a fault, every call answers within the timeout.", _DOCS),
    ("faults.shutdown", "Shutting a broken world down returns.", _USE),
    ("liveness.survives", "A call does not end the process that made it.", _USE),
    ("liveness.returns", "A call that every member makes returns.", _MPI),
    ("refusal.declared", "A call is refused only if undeclared, and never by a lost connection.", _DOCS),
)

_ADVISORY = (
    ("values.nan_minmax", "MIN and MAX return NaN if any rank has NaN.", "torch.minimum, torch.maximum"),
    ("values.integer_overflow", "Integer reductions that overflow wrap around.", "torch's arithmetic"),
    ("values.integer_average", "An integer AVG is the sum divided by the size, towards zero.", _MATH),
    ("values.denormals", "Reductions do not flush denormal numbers to zero.", "IEEE 754"),
    ("values.half_average", "An AVG whose result fits its dtype does not overflow on the way.", _MATH),
    ("buffers.reduce_input", "A reduce leaves the input of a rank that is not the root as it was.", _MPI),
    ("refusal.untouched", "A refused call touches no buffer.", _USE),
    ("refusal.group_works", "After a call that all ranks refused, the group still works.", _USE),
    ("async.second_wait", "A second wait is harmless.", _USE),
    ("async.polling", "Polling a handle, without waiting, completes its operation.", _MPI),
    ("async.future", "A handle has a future, which completes and runs its callbacks.", _DOCS),
    ("p2p.self", "A rank can send to itself.", _MPI),
    ("liveness.first_try", "A case that passes does so without first hanging or timing out.", _USE),
    ("misuse.size", "Ranks that disagree on size get an error, not wrong data, a hang or a crash.", _USE),
    ("misuse.dtype", "Ranks that disagree on dtype get an error, not wrong data, a hang or a crash.", _USE),
    ("misuse.operator", "Ranks that disagree on the operator get an error, not wrong data.", _USE),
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
