"""`script(backend)`: the source text of torch.distributed's calls, for an adapter's own `script`."""

from backends.native.source_text import script

__all__ = ["script"]
