"""NT-Xent, the loss of SimCLR and GeoCLR."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from corejax.losses.pairwise import dot, gather, map_rows, total


def unit_length(z: jax.Array) -> jax.Array:
    """Rows scaled to length one, in float32. A zero row stays zero, with a zero gradient."""
    z = z.astype(jnp.float32)
    squared = (z * z).sum(-1, keepdims=True)
    return jnp.where(squared > 0, z * lax.rsqrt(jnp.maximum(squared, 1e-24)), 0)


@functools.partial(jax.jit, static_argnames="axis_name")
def nt_xent(z1: jax.Array, z2: jax.Array, temperature: float = 0.1, *, axis_name: str | None = None) -> jax.Array:
    """The mean over all 2N views i of -log(exp(s(i, partner) / t) / sum over k != i of exp(s(i, k) / t)).

    s is cosine similarity (Chen et al. 2020, arXiv:2002.05709; Grant et al. 2024, eq. 10 and 11).

    Args:
        z1, z2: [N, D], not yet normalised. Row i of each is a view of the same thing.
        temperature: t.
        axis_name: under `pmap` or `shard_map`, the axis that N is split over. Negatives then come from
            every device, and every device returns the loss of the whole batch.

    Returns:
        A float32 scalar.
    """
    if z1.ndim != 2 or z1.shape != z2.shape:
        raise ValueError(f"z1 and z2 must both be [N, D], not {z1.shape} and {z2.shape}")
    z1, z2 = unit_length(z1), unit_length(z2)
    views = jnp.concatenate([z1, z2])
    everyone = gather(views, axis_name)

    def log_partition(rows: jax.Array, is_self: jax.Array) -> jax.Array:
        return jax.nn.logsumexp(jnp.where(is_self, -jnp.inf, dot(rows, everyone)), axis=1)

    partitions = map_rows(log_partition, views / temperature, len(everyone), axis_name)
    return total(partitions - jnp.tile((z1 * z2).sum(1) / temperature, 2), axis_name) / len(everyone)
