"""The source text of torch.distributed's calls, for `collconf replay --script`."""

import torch.distributed as dist

_NEW_NAMES = hasattr(dist, "all_gather_single")
_GATHER = "all_gather_single" if _NEW_NAMES else "all_gather_into_tensor"
_SCATTER = "reduce_scatter_single" if _NEW_NAMES else "reduce_scatter_tensor"
_ON = "group={group}, async_op={asynchronous})"
_SPLITS = "{output_splits}, {input_splits}"

_PLAIN = {
    "allreduce": "dist.all_reduce({inputs}[0], {op}, ",
    "allreduce_coalesced": "dist.all_reduce_coalesced({inputs}, {op}, ",
    "allgather": "dist.all_gather({outputs}, {inputs}[0], ",
    "allgather_single": f"dist.{_GATHER}({{outputs}}[0], {{inputs}}[0], ",
    "allgather_coalesced": (
        "dist.all_gather_coalesced([{outputs}[{count} * r :][: {count}] for r in range({size})], {inputs}, "
    ),
    "reduce_scatter": "dist.reduce_scatter({outputs}[0], {inputs}, {op}, ",
    "reduce_scatter_single": f"dist.{_SCATTER}({{outputs}}[0], {{inputs}}[0], {{op}}, ",
    "alltoall": "dist.all_to_all({outputs}, {inputs}, ",
    "alltoall_single": f"dist.all_to_all_single({{outputs}}[0], {{inputs}}[0], {_SPLITS}, ",
    "broadcast": "dist.broadcast({inputs}[0], {global_root}, ",
    "reduce": "dist.reduce({inputs}[0], {global_root}, {op}, ",
    "gather": "dist.gather({inputs}[0], {outputs} or None, {global_root}, ",
    "gather_single": "dist.gather_single({inputs}[0], ({outputs} or [None])[0], {global_root}, ",
    "scatter": "dist.scatter({outputs}[0], {inputs} or None, {global_root}, ",
    "barrier": "dist.barrier(",
}
_FUNCTIONAL = {
    "allreduce": "all_reduce({inputs}[0], {operator!r}, ",
    "allreduce_coalesced": "all_reduce_coalesced({inputs}, {operator!r}, ",
    "allgather_single": f"{_GATHER.replace('into_', '')}({{inputs}}[0], 0, ",
    "allgather_single_coalesced": f"{_GATHER}_coalesced({{inputs}}, ",
    "reduce_scatter_single": f"{_SCATTER}({{inputs}}[0], {{operator!r}}, 0, ",
    "reduce_scatter_single_coalesced": f"{_SCATTER}_coalesced({{inputs}}, {{operator!r}}, [0] * {{count}}, ",
    "allgather_along": f"{_GATHER.replace('into_', '')}({{inputs}}[0], {{dim}}, ",
    "reduce_scatter_along": f"{_SCATTER}({{inputs}}[0], {{operator!r}}, {{dim}}, ",
    "alltoall_single": f"all_to_all_single({{inputs}}[0], {_SPLITS}, ",
    "broadcast": "broadcast({inputs}[0], {root}, ",
}
_AUTOGRAD = {
    "allreduce": "all_reduce({inputs}[0], {op}, ",
    "allgather": "all_gather({inputs}[0], ",
    "allgather_single": "_all_gather_base({outputs}[0], {inputs}[0], ",
    "reduce_scatter": "reduce_scatter({outputs}[0], {inputs}, {op}, ",
    "alltoall": "all_to_all({outputs}, {inputs}, ",
    "alltoall_single": f"all_to_all_single({{outputs}}[0], {{inputs}}[0], {_SPLITS}, ",
    "broadcast": "broadcast({inputs}[0], {global_root}, ",
    "reduce": "reduce({inputs}[0], {global_root}, {op}, ",
    "gather": "gather({inputs}[0], {global_root}, ",
    "scatter": "scatter({inputs} or [{outputs}[0].clone().requires_grad_() for _ in range({size})], {global_root}, ",
}
_IMPORTS = """\
from datetime import timedelta

import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.nn.functional as differentiable


def coalesced(function, outputs, inputs, *arguments, group, async_op):
    with dist._coalescing_manager(group, async_ops=async_op) as manager:
        for output, input in zip(outputs, inputs):
            function(output, input, *arguments, group=group)
    return manager.works[0] if async_op else None


def split(ranks):
    group = dist.group.WORLD.split_group(ranks)
    if group is not None:
        dist.distributed_c10d._world.pg_group_ranks[group] = {{rank: at for at, rank in enumerate(ranks)}}
    return group
"""


def script(backend: str) -> dict[str, str]:
    plain = _PLAIN | {f"{name}_ragged": _PLAIN[name] for name in ("allgather", "reduce_scatter", "alltoall")}
    plain["allgather_single_coalesced"] = f"coalesced(dist.{_GATHER}, {{outputs}}, {{inputs}}, "
    plain["reduce_scatter_single_coalesced"] = f"coalesced(dist.{_SCATTER}, {{outputs}}, {{inputs}}, {{op}}, "
    return {
        "imports": _IMPORTS,
        "connect": (
            'os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"\n'
            f'dist.init_process_group({backend!r}, "file://" + directory + "/store", '
            "rank=rank, world_size=WORLD_SIZE, timeout=timedelta(seconds=TIMEOUT))\n"
            "group0 = dist.group.WORLD"
        ),
        "new_group": "dist.new_group({ranks}, timedelta(seconds=TIMEOUT), use_local_synchronization={members_only})",
        "torch_group": "",
        "disconnect": "dist.destroy_process_group()",
        "split_group": "split({ranks})",
        "block": "dist._coalescing_manager({group})",
        "resolve": "{result}.wait() if isinstance({result}, funcol.AsyncCollectiveTensor) else {result}",
        "barrier_monitored": "dist.monitored_barrier({group})",
        **{
            f"{name}_functional": f"funcol.i{name}_inplace({{tensor}}, {{global_peer}}, {{tag}}, {{group}}).wait()"
            for name in ("send", "recv")
        },
        "free_group": "dist.destroy_process_group({group})",
        "rank": "dist.get_rank({group})",
        "op": "dist.ReduceOp.{name}",
        "premul": "dist._make_nccl_premul_sum({factor})",
        "wait": "{work}.wait()",
        "done": '{work}.is_completed() if hasattr({work}, "is_completed") else {work}.done()',
        **{
            name: f"dist.{name}({{tensor}}, {{global_peer}}, {{group}}, {{tag}})"
            for name in ("send", "recv", "isend", "irecv")
        },
        **{name: start + _ON for name, start in plain.items()},
        **{f"{name}_autograd": f"differentiable.{start}{{group}})" for name, start in _AUTOGRAD.items()},
        **{
            f"{name}_{api}": f"funcol.{start}{{group}})"
            for name, start in _FUNCTIONAL.items()
            for api in ("functional", "autograd_functional")
        },
    }
