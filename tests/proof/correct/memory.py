"""Between tensors of any layout and their bytes, in logical order."""

import torch


def as_bytes(flat):
    return flat.view(torch.uint8).numpy() if flat.numel() else torch.empty(0, dtype=torch.uint8).numpy()


def as_tensor(data, dtype):
    return torch.from_numpy(data).view(dtype) if len(data) else torch.empty(0, dtype=dtype)


class Memory:
    def load(self, tensor):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype)
        flat.view(tensor.shape).copy_(tensor.detach())
        return as_bytes(flat)

    def store(self, tensor, data):
        if len(data) != tensor.nbytes:
            raise ValueError(f"got {len(data)} bytes for a tensor of {tensor.nbytes}")
        # Copying bools as bools would turn a mutant's invalid bytes into valid ones.
        target = tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor.detach()
        with torch.inference_mode(tensor.is_inference()):
            target.copy_(as_tensor(data, target.dtype).view(tensor.shape))

    def allocate(self, like):
        # Zeros, so that what a mutant leaves unwritten is the same in every run.
        return torch.zeros(like.shape, dtype=like.dtype)
