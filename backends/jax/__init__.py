"""JAX's collectives on CPUs, with a process for each device."""

from backends.jax.adapter import Jax

__all__ = ["Jax"]
