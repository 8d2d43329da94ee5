"""The location-guided autoencoder's affinity loss."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from corejax.losses.pairwise import gather, matmul, over_pairs, product_dtype, squared_distances, total, with_gradient

_LEAST_LOG = -50.0  # smaller affinities change nothing, and their products are slow to underflow


class _Points(NamedTuple):
    latents: jax.Array
    with_ones: jax.Array  # the latents and a column of ones, so that one product also sums the weights
    coordinates: list[jax.Array]


def _apart(rows: list[jax.Array], columns: list[jax.Array]) -> Any:
    return sum((row[:, None] - column) ** 2 for row, column in zip(rows, columns, strict=True))


def _divergence(
    latents: jax.Array, positions: jax.Array, d_max: jax.Array, *, kernel: str, dtype: Any, axis_name: str | None
) -> tuple[jax.Array, jax.Array]:
    """The loss and its gradient, which is t-SNE's: 4 times the sum over j of (p - q)(h_i - h_j) / (1 + d^2)."""
    latents = latents.astype(dtype)
    points = _Points(latents, jnp.column_stack([latents, jnp.ones_like(latents[:, 0])]), list(positions.T))

    def closeness(rows: Any, columns: Any, counts: jax.Array) -> Any:
        return (jnp.where(counts, -_apart(rows, columns), -jnp.inf).max(),) * 2

    if kernel == "gaussian":  # in a sparse batch every affinity would underflow, so they are relative to the largest
        nearest = lax.cond(
            total((jnp.diff(positions, axis=0) ** 2).sum(1) < 4 * d_max**2, axis_name) > 0,
            lambda: jnp.float32(0),  # two successive points are near, so it is not sparse
            lambda: -over_pairs(closeness, lax.stop_gradient(points.coordinates), axis_name, maximum=True),
        )

    def sums(rows: _Points, columns: _Points, counts: jax.Array) -> Any:
        apart = _apart(rows.coordinates, columns.coordinates)
        if kernel == "gaussian":
            p = jnp.exp(jnp.maximum((nearest - apart) * (0.5 / d_max**2), _LEAST_LOG))
        else:
            p = 1 / (1 + jnp.minimum(apart, d_max**2))
        q = 1 / (1 + squared_distances(rows.latents, columns.latents))
        p, q = p * counts, q * counts  # with `where`, XLA would read a whole tile of zeros
        totals = [x.sum(1).sum() for x in (p, q, p * jnp.log((p + 1e-35) / (q + 1e-35)))]
        weights = p * q, q * q
        return (
            (totals, [matmul(x, columns.with_ones) for x in weights]),
            (totals, [matmul(x.T, rows.with_ones) for x in weights]),
        )

    (p_sum, q_sum, log_ratio), (attraction, repulsion) = over_pairs(sums, points, axis_name)
    pull = 4 * (attraction / p_sum - repulsion / q_sum)
    return log_ratio / p_sum + jnp.log(q_sum / p_sum), pull[:, -1:] * latents - pull[:, :-1]


@functools.partial(jax.jit, static_argnames=("kernel", "axis_name"))
def affinity_kl(
    latents: jax.Array, positions: jax.Array, d_max: float, *, kernel: str, axis_name: str | None = None
) -> jax.Array:
    """KL(P || Q) between affinities in space and between latents (Grant et al. 2024, eq. 7 to 9).

    Both are normalised over all pairs i != j. q is proportional to 1 / (1 + |h_i - h_j|^2), and p, for two
    positions d apart, to 1 / (1 + min(d^2, d_max^2)) (`student`) or exp(-d^2 / (2 d_max^2)) (`gaussian`).

    Args:
        latents: [N, D]. If they are bfloat16, so are the factors of the matrix products.
        positions: [N, K], in the unit of `d_max`. `student` depends on that unit: use patch widths.
        d_max: the reach of location.
        kernel: "student" or "gaussian".
        axis_name: under `pmap` or `shard_map`, the axis that N is split over. Every device then returns
            the loss of the whole batch.

    Returns:
        A float32 scalar. Only `latents` has a gradient.
    """
    if kernel not in ("student", "gaussian"):
        raise ValueError(f"kernel must be 'student' or 'gaussian', not {kernel!r}")
    if latents.ndim != 2 or positions.ndim != 2 or len(latents) != len(positions):
        raise ValueError(f"latents and positions must be [N, D] and [N, K], not {latents.shape} and {positions.shape}")
    dtype = product_dtype(latents)
    latents, positions = latents.astype(jnp.float32), lax.stop_gradient(positions).astype(jnp.float32)
    if len(everyone := gather(latents, axis_name)) < 2:
        return jnp.zeros(())
    if dtype == jnp.float32:  # bfloat16's products are exact as they are, and centred values would need rounding again
        latents -= lax.stop_gradient(everyone.mean(0))
    divergence = functools.partial(_divergence, kernel=kernel, dtype=dtype, axis_name=axis_name)
    return with_gradient(divergence, axis_name, latents, positions, jnp.float32(d_max))
