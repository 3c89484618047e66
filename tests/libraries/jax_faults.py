"""JAX's known failures, with JAX alone: `python jax_faults.py` prints what rank 1 of 2 gets, as JSON."""

import json
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.multihost_utils import broadcast_one_to_all


def collective(function, mine):
    sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), ("i",)), jax.P("i"))
    whole = jax.make_array_from_process_local_data(sharding, mine[None])
    mapped = jax.shard_map(
        lambda row: function(row[0])[None], mesh=sharding.mesh, in_specs=jax.P("i"), out_specs=jax.P("i")
    )
    return np.asarray(jax.jit(mapped)(whole).addressable_data(0))[0]


def from_bits(dtype, *words):
    return np.array(words, f"u{np.dtype(dtype).itemsize}").view(dtype)


def bits(array):
    return [hex(word) for word in array.view(f"u{array.itemsize}").flat]


def observe(rank):
    def reduced(function, dtype, *values):
        return str(collective(lambda x: function(x, "i"), np.array([values[rank]], dtype)).item())

    moves = {
        "all_gather": lambda x: lax.all_gather(x, "i")[0],
        "all_to_all": lambda x: lax.all_to_all(x, "i", 0, 0, tiled=True),
        "ppermute": lambda x: lax.ppermute(x, "i", [(0, 1)]),
    }
    nans = from_bits(jnp.bfloat16, 0x7FCB, 0x7FCB), from_bits(jnp.float8_e5m2, 0x7D, 0x7D)
    return {
        "float16 psum of 8192 and 20480": reduced(lax.psum, np.float16, 8192, 20480),
        "float16 psum of 20480 and 8192": reduced(lax.psum, np.float16, 20480, 8192),
        "float8_e5m2 psum of 8192 and 20480": reduced(lax.psum, jnp.float8_e5m2, 8192, 20480),
        "float16 pmax of 8192 and 28672": reduced(lax.pmax, np.float16, 8192, 28672),
        "float16 psum_scatter of 8192 and 20480, both ways round": collective(
            lambda x: lax.psum_scatter(x, "i"),
            np.array([[[8192, 20480]] * 2, [[20480, 8192]] * 2][rank], np.float16),
        ).tolist(),
        "pmax of 1 and nan": reduced(lax.pmax, np.float32, 1, np.nan),
        "broadcast of -0.0, a denormal and a NaN": bits(
            broadcast_one_to_all(from_bits(np.float32, 0x80000000, 1, 0x7F800001))
        ),
        "broadcast of float8_e8m0fnu": bits(broadcast_one_to_all(from_bits(jnp.float8_e8m0fnu, 0, 127))),
        **{
            f"{name} of NaNs": [bits(collective(move, each))[0] for each in nans]
            for name, move in moves.items()
        },
    }


def main(rank, address):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    seen = observe(rank)
    jax.distributed.shutdown()
    if rank == 1:
        print(json.dumps(seen))


if __name__ == "__main__":
    if sys.argv[1:]:
        main(0, sys.argv[1])
    else:
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        with subprocess.Popen([sys.executable, __file__, address], stdout=subprocess.DEVNULL) as first:
            try:
                main(1, address)
            except BaseException:
                first.kill()
                raise
