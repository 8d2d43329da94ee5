"""The location-guided autoencoder's affinity loss."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from corejax.losses.pairwise import gather, map_rows, squared_distances, total


@functools.partial(jax.jit, static_argnames=("kernel", "axis_name"))
def affinity_kl(
    latents: jax.Array, positions: jax.Array, d_max: float, *, kernel: str, axis_name: str | None = None
) -> jax.Array:
    """KL(P || Q) between affinities in space and between latents (Grant et al. 2024, eq. 7 to 9).

    Both are normalised over all pairs i != j. q is proportional to 1 / (1 + |h_i - h_j|^2), and p, for two
    positions d apart, to 1 / (1 + min(d^2, d_max^2)) (`student`) or exp(-d^2 / (2 d_max^2)) (`gaussian`).

    Args:
        latents: [N, D].
        positions: [N, K], in the unit of `d_max`. `student` depends on that unit: use patch widths.
        d_max: the reach of location.
        kernel: "student" or "gaussian".
        axis_name: under `pmap` or `shard_map`, the axis that N is split over. Every device then returns
            the loss of the whole batch.

    Returns:
        A float32 scalar.
    """
    if kernel not in ("student", "gaussian"):
        raise ValueError(f"kernel must be 'student' or 'gaussian', not {kernel!r}")
    if latents.ndim != 2 or positions.ndim != 2 or len(latents) != len(positions):
        raise ValueError(f"latents and positions must be [N, D] and [N, K], not {latents.shape} and {positions.shape}")
    latents, positions = latents.astype(jnp.float32), lax.stop_gradient(positions).astype(jnp.float32)
    all_latents, all_positions = gather(latents, axis_name), gather(positions, axis_name)
    if len(all_latents) < 2:
        return jnp.zeros(())
    centre = lax.stop_gradient(all_latents.mean(0))
    all_latents -= centre

    def row_sums(rows: tuple[jax.Array, jax.Array], is_self: jax.Array) -> tuple[jax.Array, ...]:
        apart = sum((rows[1][:, k, None] - all_positions[:, k]) ** 2 for k in range(positions.shape[1]))
        log_p = -jnp.log1p(jnp.minimum(apart, d_max**2)) if kernel == "student" else -apart / (2 * d_max**2)
        peak = jnp.where(is_self, -jnp.inf, log_p).max(1)  # in a sparse batch, every affinity would underflow
        log_p = jnp.where(is_self, 0, log_p - peak[:, None])
        p, inverse_q = jnp.where(is_self, 0, jnp.exp(log_p)), 1 + squared_distances(rows[0], all_latents)
        return peak, p.sum(1), (p * (log_p + jnp.log(inverse_q))).sum(1), jnp.where(is_self, 0, 1 / inverse_q).sum(1)

    peak, p, log_ratio, q = map_rows(row_sums, (latents - centre, positions), len(all_latents), axis_name)
    peak -= gather(peak, axis_name).max()
    weight = jnp.exp(peak)
    p_sum = total(weight * p, axis_name)
    return total(weight * (log_ratio + peak * p), axis_name) / p_sum + jnp.log(total(q, axis_name) / p_sum)
