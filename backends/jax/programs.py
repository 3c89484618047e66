"""Compiling a collective for the ranks of a mesh, and running it on this rank's arrays.

JAX compiles for each shape and dtype, which costs far more than a small call. So the first rank to need a
program compiles it, and the others load its executable.
"""

from __future__ import annotations

import fcntl
import functools
import hashlib
import importlib
import os
import pickle
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

#: What each rank runs: from the options and its own inputs to its results.
Body = Callable[..., Sequence[Any]]

AXIS = "ranks"
#: How many executables a rank keeps loaded. Each has memory mappings, of which Linux allows only so many.
_LOADED = 256


@functools.cache
def jax() -> Any:
    importlib.import_module("jax.experimental.multihost_utils")
    importlib.import_module("jax.experimental.serialize_executable")
    return importlib.import_module("jax")


@functools.cache
def sharding_over(members: tuple[int, ...]) -> Any:
    """The first dimension, cut into a row for each of these world ranks."""
    devices = [jax().local_devices(process_index=rank)[0] for rank in members]
    return jax().NamedSharding(jax().sharding.Mesh(devices, (AXIS,)), jax().P(AXIS))


class Program(NamedTuple):
    """All that an executable depends on."""

    body: Body
    options: tuple[Any, ...]
    members: tuple[int, ...]
    #: The global shape and the dtype of each input.
    inputs: tuple[tuple[tuple[int, ...], Any], ...]

    def compile(self) -> Any:
        def on_rows(*rows: Any) -> list[Any]:
            return [result[None] for result in self.body(*self.options, *(row[0] for row in rows))]

        sharding = sharding_over(self.members)
        mapped = jax().shard_map(
            on_rows, mesh=sharding.mesh, in_specs=sharding.spec, out_specs=sharding.spec, check_vma=False
        )
        inputs = [jax().ShapeDtypeStruct(*each, sharding=sharding) for each in self.inputs]
        return jax().jit(mapped).lower(*inputs).compile()


def _shared_directory() -> Path:
    """In the `TMPDIR` that the ranks of a run share. It holds code, so nobody else may be able to write to it."""
    settings = sorted(each for each in os.environ.items() if each[0].startswith(("JAX_", "XLA_")))
    directory = Path(tempfile.gettempdir(), f"jax-{_digest(os.getuid(), jax().__version__, settings)}")
    directory.mkdir(mode=0o700, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{directory} is not private to this user")
    return directory


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


class Programs:
    def __init__(self) -> None:
        self.directory = _shared_directory()
        self._executable = functools.lru_cache(maxsize=_LOADED)(self._load)

    def run(
        self, body: Body, options: tuple[Any, ...], members: tuple[int, ...], inputs: Sequence[Any]
    ) -> list[Any]:
        """Start `body` on this rank's NumPy arrays. Each result is a global array with a row for each member."""
        sharding = sharding_over(members)
        (device,) = sharding.addressable_devices
        arrays = [
            jax().make_array_from_single_device_arrays(
                (len(members), *each.shape), sharding, [jax().device_put(each[None], device)]
            )
            for each in inputs
        ]
        program = Program(body, options, members, tuple((each.shape, each.dtype) for each in arrays))
        return list(self._executable(program)(*arrays))

    def _load(self, program: Program) -> Any:
        serializer = jax().experimental.serialize_executable
        path = self.directory / _digest(program.body.__name__, jax().process_count(), *program[1:])
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                executable = program.compile()
                # A rank may be killed while it writes.
                draft = path.with_suffix(".draft")
                draft.write_bytes(pickle.dumps(serializer.serialize(executable)))
                draft.rename(path)
                return executable
        devices = list(sharding_over(program.members).mesh.devices)
        return serializer.deserialize_and_load(*pickle.loads(path.read_bytes()), execution_devices=devices)
