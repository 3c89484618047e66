"""One rank's part in a workload."""

import importlib

import torch.distributed as dist

from conformance.adapter.interface import Adapter
from conformance.protocol import messages as m
from conformance.rank.library import library, mistake
from conformance.rank.world import World
from conformance.spec.axes import WORLD
from conformance.spec.case import Workload
from conformance.spec.workloads import WORKLOADS
from conformance.workloads.reference_backend import SEEN
from conformance.workloads.site import Place


def run_workload(world: World, step: Workload, rank: int, size: int, seed: int, outcome: m.Outcome) -> None:
    place = Place(rank, size, world.device, seed)
    function = getattr(
        importlib.import_module(f"conformance.workloads.{WORKLOADS[step.kind].module}"), step.kind
    )
    try:
        if step.kind == "healing":
            library(function, place, step, world.groups[WORLD], world.process)
            return
        if not dist.is_initialized():
            if type(world.adapter).init_default_group is Adapter.init_default_group:
                raise mistake("it promises torch_group, but makes no default group; add init_default_group")
            library(world.adapter.init_default_group)
        library(function, place, step)
    finally:
        # What goes wrong first explains the rest.
        outcome.violations = [
            m.Violation("workloads.values", text, [], diagnosis) for text, diagnosis in place.wrong[:2]
        ]
        outcome.calls, SEEN[:] = list(SEEN), []
