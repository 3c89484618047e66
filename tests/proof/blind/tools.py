"""What the mutants share. Tensors go through the correct `Memory`, whatever else is mixed in."""

import threading

import numpy as np
import torch
from correct.memory import Memory, as_bytes, as_tensor

from blind.trigger import fires

KIB = 1 << 10
MIB = 1 << 20

read = Memory().load
write = Memory().store


def choose(mutant, right, wrong):
    """The wrong array, if it is any different and the mutant is active."""
    same = np.array_equal(right.view(np.uint8), wrong.view(np.uint8))
    return wrong if not same and fires(mutant) else right


def splice(mutant, data, start, patch):
    """The bytes with the patch laid over them, if it changes any and the mutant is active."""
    place = slice(start, start + len(patch))
    if not np.array_equal(data[place], patch) and fires(mutant):
        data = data.copy()
        data[place] = patch
    return data


def overwrite(mutant, tensor, start, patch):
    """As `splice`, on the bytes of a tensor."""
    right = read(tensor)
    if (chosen := splice(mutant, right, start, patch)) is not right:
        write(tensor, chosen)


def scaled(data, dtype, factor):
    real = dtype.to_real()
    return as_bytes((as_tensor(data, real).double() * factor).to(real))


def in_place(request):
    return bool(request.inputs and request.outputs) and request.output is request.input


def span(tensor):
    """How many elements of storage lie from its first element to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((length - 1) * stride for length, stride in steps) if tensor.numel() else 0


def permuted(tensor):
    """Whether it is dense, but not in logical order."""
    return not tensor.is_contiguous() and span(tensor) == tensor.numel() and 0 not in tensor.stride()


def raw(tensor, offset=None):
    """What a library sees that takes only an address and a count. The storage must be long enough."""
    offset = tensor.storage_offset() if offset is None else offset
    return torch.as_strided(tensor.detach(), (tensor.numel(),), (1,), offset).view(tensor.shape)


def count(owner, name):
    """Count an event on an object that outlives the call; the first is 1."""
    vars(owner)[name] = number = vars(owner).get(name, 0) + 1
    return number


def stall(channel):
    """Wait for a message that nobody sends, until the group's timeout."""
    channel.collect(channel.post(channel.rank, channel.key(True, -1)))


def hang():
    """Wait for ever, whatever the timeout."""
    threading.Event().wait()


def crash():
    """Stands for a fault that would kill the process."""
    raise RuntimeError("segmentation fault")
