"""Tensors on the device `sim`: host memory from a caching allocator, and torch's CPU kernels queued on a stream."""

import functools
import weakref

import numpy as np
import torch
from simulated import runtime
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "sim"
aten = torch.ops.aten
_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
#: The host's view of each block that is in use, by address.
_BLOCKS = {}


def _allocate(nbytes):
    size = max(512, 1 << (nbytes - 1).bit_length())
    free = runtime.current_stream().free[size]
    block = free.pop() if free else torch.from_numpy(np.zeros(size, np.uint8)).untyped_storage()
    _BLOCKS[block.data_ptr()] = block
    storage = torch._C._construct_storage_from_data_pointer(block.data_ptr(), torch.device(NAME, 0), nbytes)
    weakref.finalize(storage, _release, block.data_ptr(), free)
    return storage


def _release(address, free):
    free.append(_BLOCKS.pop(address))


def memory_of(tensor):
    """What a kernel has of a tensor: its memory, with no claim on it. The allocator may hand it out again."""
    if tensor.device.type != NAME:
        return tensor
    view = torch.empty(0, dtype=tensor.dtype)
    if not tensor.numel():
        return view.view(tensor.shape)
    block = _BLOCKS[tensor.untyped_storage().data_ptr()]
    view.set_(block, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _empty_strided(size, stride, dtype=None, **placement):
    dtype = dtype or torch.get_default_dtype()
    span = 1 + sum((length - 1) * step for length, step in zip(size, stride, strict=True)) if all(size) else 0
    tensor = torch._C._acc.create_empty_tensor((0,), dtype)
    arguments = tensor, _allocate(span * dtype.itemsize), 0, size, stride
    return aten.set_.source_Storage_storage_offset.redispatch(_CPU_KERNEL, *arguments)


def _empty(size, dtype=None, memory_format=None, **placement):
    return _empty_strided(size, torch.empty(size, device="meta", memory_format=memory_format).stride(), dtype)


def _copy(target, source, non_blocking=False):
    """As with pageable memory, a copy to or from the host waits for the current stream."""
    copy = functools.partial(memory_of(target).copy_, memory_of(source))
    if target.device == source.device:
        runtime.current_stream().launch(lambda: copy)
    else:
        runtime.current_stream().synchronize()
        copy()
    return target


def _any_operator(operator, *arguments, **options):
    if operator.is_view or operator.overloadpacket is aten.set_:
        return operator.redispatch(_CPU_KERNEL, *arguments, **options)
    tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
    if any(each.device.type != NAME and each.dim() for each in tensors):
        raise RuntimeError(f"{operator} expected all tensors to be on the same device")
    on_host, named = tree_map_only(torch.Tensor, memory_of, (arguments, options))
    run = functools.partial(operator, *on_host, **named)
    given = dict(zip((each.name for each in operator._schema.arguments), arguments, strict=False)) | options
    written = [given[each.name] for each in operator._schema.arguments if each.is_write]
    if not written:
        # It returns a number, or a tensor whose size only the kernel knows.
        runtime.current_stream().synchronize()
        return tree_map_only(torch.Tensor, lambda result: result.to(NAME), run())
    runtime.current_stream().launch(lambda: run)
    return written[0] if len(written) == 1 else tuple(written)


@functools.cache
def register():
    """Give this process the device. That cannot be undone, so importing does not do it."""
    _setup_privateuseone_for_python_backend(NAME, runtime)
    operators, others = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
    for name, kernel in (
        ("empty.memory_format", _empty),
        ("empty_strided", _empty_strided),
        ("copy_", _copy),
    ):
        operators.impl(name, kernel, "PrivateUse1")
    others.fallback(_any_operator, "PrivateUse1")
    # The registrations last as long as these objects.
    return operators, others
