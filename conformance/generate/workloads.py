"""Whether a workload makes sense."""

from itertools import pairwise

from conformance.spec.case import Case, Workload
from conformance.spec.workloads import MESHES, WORKLOADS


def why_no_workload(step: Workload, world: int) -> str | None:
    kind, mesh = WORKLOADS.get(step.kind), MESHES.get(step.mesh)
    if not kind or step.variant not in kind.variants or not mesh:
        return f"there is no workload {step.kind} with the variant {step.variant} and the mesh {step.mesh}"
    if world < kind.min_world or world % kind.multiple or world % mesh.multiple:
        return f"it does not fit a world of {world}"
    if step.kind != "dtensor":
        return None
    words = {"r", "p", *(f"s{dim}" for dim in range(len(step.shape)))}
    path = [each.split(".") for each in step.placements]
    if not path or any(len(each) != mesh.dims or not words.issuperset(each) for each in path):
        return "its placements do not fit the mesh and the shape"
    if any(after == "p" != before for pair in pairwise(path) for before, after in zip(*pair, strict=True)):
        return "torch lets no caller redistribute to Partial"
    return None


def is_workload(case: Case) -> bool:
    """Such cases share ranks only with each other: their meshes and groups are never freed."""
    return case.op == "dtensor" or bool(case.workloads)
