"""Whether a case is tried at all."""

from conformance.adapter.capabilities import Capabilities
from conformance.generate.calls import form_of
from conformance.generate.signatures import largest_buffer, promises_of
from conformance.pool.placement import slots_of
from conformance.pool.target import Target
from conformance.spec.axes import Call
from conformance.spec.case import Case, Fault, FormWorld
from conformance.spec.faults import FAULTS
from conformance.spec.workloads import WORKLOADS

#: What a forked rank holds by itself, and how many copies of its largest buffer a case needs at its peak.
RANK_BYTES = 48 * 2**20
COPIES = 7


_LACKS = {
    "torch_group": "workloads need a backend that can act as a torch process group",
    "torch_ranks": "it needs a process group that tells torch its rank, and from which torch can make sub-groups",
    "heals": "healing needs a library that goes on without a lost replica, and brings a new one up to date",
}


def process_count(case: Case) -> int:
    return max(
        (max(step.processes) + 1 for step in case.steps if isinstance(step, FormWorld)),
        default=case.world_size,
    )


def not_for_this_adapter(call: Call, capabilities: Capabilities) -> str:
    """Why a call is never handed to this adapter, or an empty string."""
    if missing := sorted(promises_of(call) - set(capabilities.promises)):
        return f"the adapter does not promise {', '.join(missing)}"
    if (form := form_of(call).needs) and not capabilities.knows_form(call.op, form):
        return f"the adapter does not declare the form {form} of {call.op}"
    if call.root and not (capabilities.any_root or call.collective.point_to_point):
        return "the library's root is always rank 0"
    return ""


def not_offered(case: Case, capabilities: Capabilities) -> str:
    """Why the library cannot be asked for this case, or an empty string."""
    for call in dict.fromkeys(case.calls):
        if not call.optional and (reason := not_for_this_adapter(call, capabilities)):
            return reason
    for promise in (promise for step in case.workloads for promise in WORKLOADS[step.kind].promises):
        if promise not in capabilities.promises:
            return f"{_LACKS[promise]} (the adapter does not promise {promise})"
    needed = []
    if len({call.thread for call in case.calls} - {0}) > 1:
        needed.append("concurrent_groups")
    forms = [step for step in case.steps if isinstance(step, FormWorld)]
    if any(form.lazy for form in forms):
        needed.append("lazy_connect")
    if any(form.style == "recreate" for form in forms[1:]):
        needed.append("recreate")
    if missing := sorted(set(needed) - set(capabilities.promises)):
        return f"the adapter does not promise {', '.join(missing)}"
    if unnamed := {call.option for call in case.calls} - {
        "none",
        *(o for rule in capabilities.supports for o in rule.option),
    }:
        return f"the adapter does not declare the option {min(unnamed)}"
    if any(call.outsiders for call in case.calls) and not capabilities.non_members_may_call:
        return "the library forbids a non-member to make the call"
    if any(form.style != "recreate" for form in forms) and capabilities.reconfigure == "none":
        return "the library cannot reconfigure a world in place"
    if any(form.reuse_uuid or not form.ordered for form in forms) and capabilities.reconfigure != "handles":
        return "the library does not reconfigure by handles and uuid"
    for fault in (step for step in case.steps if isinstance(step, Fault)):
        if capabilities.fault_model == "none":
            return "the adapter declares no fault model"
        kind = FAULTS[fault.kind]
        if capabilities.fault_model == "ends_job" and not (
            kind.fatal or kind.part == "delayed" or fault.kind == "abort"
        ):
            return "the library has no timeouts, so only a rank's death or abort can end a wait"
    return ""


def not_possible(case: Case, target: Target, share_devices: bool = False) -> str:
    """Why these machines cannot run this case, or an empty string."""
    processes, size = process_count(case), largest_buffer(case)
    exclusive = case.device != "cpu" and target.capabilities.exclusive_devices and not share_devices
    if exclusive and processes > (cards := len(slots_of(target.nodes, case.device))):
        return f"it needs {processes} {case.device} devices, and there are {cards}"
    needed = -(-processes // len(target.nodes)) * (RANK_BYTES + COPIES * size)
    if needed > 0.8 * (total := min(node.memory for node in target.nodes)):
        return f"it needs about {needed / 2**30:.1f} GiB of memory, and there are {total / 2**30:.1f} GiB"
    return ""
