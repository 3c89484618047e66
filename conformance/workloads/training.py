"""Training steps with data, sharded and tensor parallelism."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from conformance.workloads.meshes import make_mesh
from conformance.workloads.model import STEPS, Baseline, batch, make_model
from conformance.workloads.site import Place, piece


def _data_parallel(
    place: Place, hidden: int, model: Any, dtype: torch.dtype, unsynced: Callable[[], Any] | None = None
) -> None:
    """Each rank has batches of its own. With `unsynced`, a step has two, and the first runs in that context."""
    baseline = Baseline(place, make_model(place, hidden))
    contexts: list[Callable[[], Any]] = [*([unsynced] if unsynced else []), contextlib.nullcontext]
    for turn in range(STEPS):
        for part, context in enumerate(contexts):
            batches = [batch(place, (turn, part, rank)) for rank in range(place.size)]
            expected = [baseline.add(*each) for each in batches][place.rank]
            inputs, targets = (each.to(place.device) for each in batches[place.rank])
            with context():
                outputs = model(inputs)
                outputs.backward(targets.to(outputs.dtype))
            place.expect(f"step {turn} output", outputs, expected)
        baseline.finish_step(enumerate(model.parameters()), place.size, dtype)


def ddp(place: Place, step: Any) -> None:
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    # The other ranks must get their weights from rank 0.
    module = make_model(place, 8, place.rank or "").to(place.device)
    # The buckets are rebuilt after the first step, and a cap this small then gives each parameter its own.
    options: dict[str, Any] = {"bucket_cap_mb": 1e-5} if step.variant != "plain" else {}
    model = torch.nn.parallel.DistributedDataParallel(
        module, gradient_as_bucket_view=step.variant == "views", **options
    )
    if step.variant == "compressed":
        model.register_comm_hook(None, fp16_compress_hook)
    dtype = torch.float16 if step.variant == "compressed" else torch.float32
    _data_parallel(place, 8, model, dtype, model.no_sync if step.variant == "no_sync" else None)


def _sharded(place: Place, step: Any, mesh_name: str) -> None:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    mesh, layout = make_mesh(mesh_name, place.rank, place.size, place.device.type)
    hidden = layout.shape[-1] + 1 if step.variant == "uneven" else 2 * layout.shape[-1]
    dtype = torch.bfloat16 if step.variant == "mixed" else torch.float32
    model: Any = make_model(place, hidden).to(place.device)
    for module in (model[1], model[3], model):
        fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, dtype))

    @contextlib.contextmanager
    def unsynced() -> Iterator[None]:
        model.set_requires_gradient_sync(False)
        yield
        model.set_requires_gradient_sync(True)

    _data_parallel(place, hidden, model, dtype, unsynced if step.variant == "accumulated" else None)


def fsdp2(place: Place, step: Any) -> None:
    _sharded(place, step, "line")


def hsdp(place: Place, step: Any) -> None:
    _sharded(place, step, "grid")


def _model_parallel(place: Place, split_rows: bool) -> None:
    """All ranks work on one batch. With `split_rows`, each has some of its rows outside the two linear layers."""
    from torch.distributed.tensor import Replicate, Shard, parallel

    mesh = make_mesh("line", place.rank, place.size, place.device.type)[0]
    baseline, rows = (
        Baseline(place, make_model(place, 2 * place.size)),
        Shard(0) if split_rows else Replicate(),
    )
    plan: dict[str, Any] = {
        "1": parallel.ColwiseParallel(input_layouts=rows),
        "3": parallel.RowwiseParallel(output_layouts=rows),
    }
    plan |= {"0": parallel.SequenceParallel(sequence_dim=0)} if split_rows else {}
    model = parallel.parallelize_module(make_model(place, 2 * place.size).to(place.device), mesh, plan)
    for turn in range(STEPS):
        whole = batch(place, turn, 2 * place.size)
        inputs, targets, expected = (
            piece(each, 0, place.rank, place.size) if split_rows else each
            for each in (*whole, baseline.add(*whole))
        )
        outputs = model(inputs.to(place.device))
        outputs.backward(targets.to(place.device))
        place.expect(f"step {turn} output", outputs, expected)
        baseline.finish_step(enumerate(model.parameters()))


def tensor_parallel(place: Place, step: Any) -> None:
    _model_parallel(place, split_rows=False)


def sequence_parallel(place: Place, step: Any) -> None:
    _model_parallel(place, split_rows=True)
