"""The autoencoders' optional clustering loss."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from corejax.losses.pairwise import squared_distances, total


@functools.partial(jax.jit, static_argnames="axis_name")
def clustering_kl(latents: jax.Array, centres: jax.Array, *, axis_name: str | None = None) -> jax.Array:
    """The mean KL divergence from sharpened to soft cluster assignments (Grant et al. 2024, eq. 3 to 6).

    q_ik is proportional to 1 / (1 + |h_i - c_k|^2). The target p_ik is proportional to q_ik^2 / f_k, where
    f_k is the sum of q_ik over the batch; no gradient flows through it.

    Args:
        latents: [N, D].
        centres: [K, D].
        axis_name: under `pmap` or `shard_map`, the axis that N is split over.

    Returns:
        A float32 scalar.
    """
    centres = centres.astype(jnp.float32)
    origin = lax.stop_gradient(centres.mean(0))
    log_q = jax.nn.log_softmax(-jnp.log1p(squared_distances(latents.astype(jnp.float32) - origin, centres - origin)))
    sizes = total(jnp.exp(log_q), axis_name)
    log_p = lax.stop_gradient(jax.nn.log_softmax(2 * log_q - jnp.log(sizes)))
    return total((jnp.exp(log_p) * (log_p - log_q)).sum(1), axis_name) / lax.stop_gradient(sizes.sum())
