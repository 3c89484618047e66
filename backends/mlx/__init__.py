"""MLX's ring backend."""

from backends.mlx.adapter import Mlx

__all__ = ["Mlx"]
