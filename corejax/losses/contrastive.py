"""NT-Xent, the loss of SimCLR and GeoCLR."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from corejax import hardware
from corejax.losses.pairwise import (
    gather,
    matmul,
    matmul_both_ways,
    over_pairs,
    product_dtype,
    total,
    transposed,
    with_gradient,
)

_COLDEST_UNSHIFTED = 1 / 60  # below this temperature, exp(similarity / t) comes near the limits of float32
_MOST_VIEWS_AT_ONCE = 16_384  # their bfloat16 matrix takes 512 MiB


def unit_length(z: jax.Array) -> jax.Array:
    """Rows scaled to length one, in float32. A zero row stays zero, with a zero gradient."""
    z = z.astype(jnp.float32)
    squared = (z * z).sum(-1, keepdims=True)
    return jnp.where(squared == 0, 0, z * lax.rsqrt(jnp.maximum(squared, 1e-24)))


class _Views(NamedTuple):
    values: jax.Array
    shifts: jax.Array  # what each view takes off its logits
    scales: Any = None  # what turns its exponentials into probabilities


def _negatives_at_once(views: jax.Array, positives: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`_negatives` from the whole bfloat16 matrix, which is written once and read twice.

    Tensor cores compute a matrix faster than memory takes it, and this moves fewer bytes than tiles of half of it.
    """
    factors, own = views.astype(jnp.bfloat16), jnp.arange(len(views))[:, None]
    exponentials = lax.optimization_barrier(jnp.exp(matmul(factors, factors.T)).astype(jnp.bfloat16))
    exponentials = exponentials.at[own, own // 2 * 2 + jnp.arange(2)].set(0, unique_indices=True)  # in place
    partitions = exponentials.sum(1, dtype=jnp.float32)
    log_odds = jnp.log(partitions) - positives
    scales = (jax.nn.sigmoid(log_odds) / partitions)[:, None]
    as_row, as_column = jnp.split(matmul(exponentials, jnp.hstack([views, views * scales]).astype(jnp.bfloat16)), 2, 1)
    return log_odds, as_row * scales + as_column


def _negatives(
    views: jax.Array, positives: jax.Array, cold: bool, dtype: Any, axis_name: str | None
) -> tuple[jax.Array, jax.Array]:
    """The log odds of each view's negatives against its partner, and the negatives' part of the loss's gradient."""
    on_tensor_cores = dtype == jnp.bfloat16 and hardware.is_accelerated()
    if on_tensor_cores and not cold and axis_name is None and len(views) <= _MOST_VIEWS_AT_ONCE:
        return _negatives_at_once(views, positives)

    def peaks(rows: jax.Array, columns: jax.Array, counts: jax.Array) -> Any:
        logits = jnp.where(counts, matmul(rows, columns.T), -jnp.inf)
        return logits.max(1), logits.max(0)

    def exponentials(rows: _Views, columns: _Views, counts: jax.Array) -> list[jax.Array]:
        """As each row sees them, and as each column does: one matrix, unless each must subtract its own peak."""
        logits = matmul(rows.values, transposed(columns.values))
        shifts = (rows.shifts[:, None], columns.shifts) if cold else (0, 0)
        return [jnp.where(counts, jnp.exp(logits - shift), 0) for shift in shifts]

    def sums(rows: _Views, columns: _Views, counts: jax.Array) -> Any:
        across, down = exponentials(rows, columns, counts)
        return across.sum(1), down.sum(0)

    def pulls(rows: _Views, columns: _Views, counts: jax.Array) -> Any:
        across, down = exponentials(rows, columns, counts)
        weights = across * rows.scales[:, None] + down * columns.scales
        return matmul_both_ways(weights, rows.values, columns.values)

    over_negatives = functools.partial(over_pairs, axis_name=axis_name, group=2, cached_rows=1024)
    factors = views.astype(dtype)
    shifts = over_negatives(peaks, lax.stop_gradient(factors), maximum=True) if cold else 0 * positives
    partitions = over_negatives(sums, _Views(factors, shifts))
    log_odds = jnp.log(partitions) + shifts - positives
    return log_odds, over_negatives(pulls, _Views(factors, shifts, jax.nn.sigmoid(log_odds) / partitions))


def _summed_loss(pairs: jax.Array, cold: bool, dtype: Any, axis_name: str | None) -> tuple[jax.Array, jax.Array]:
    """The sum of the views' losses and its gradient, for pairs [N, 2 * D] whose products are the logits.

    A view's loss is the softplus of its log odds. Partners stay in float32 and apart from the negatives, so nothing
    cancels when they come to agree.
    """
    views = pairs.reshape(len(pairs), 2, -1)
    positives = (views[:, 0] * views[:, 1]).sum(1).repeat(2)
    log_odds, pushes = _negatives(lax.collapse(views, 0, 2), positives, cold, dtype, axis_name)
    pulls = jax.nn.sigmoid(log_odds).reshape(-1, 2).sum(1)[:, None, None] * views[:, ::-1]
    return total(jax.nn.softplus(log_odds), axis_name), pushes.reshape(pairs.shape) - pulls.reshape(pairs.shape)


@functools.partial(jax.jit, static_argnames=("cold", "axis_name"))
def _nt_xent(z1: jax.Array, z2: jax.Array, temperature: float, cold: bool | None, axis_name: str | None) -> jax.Array:
    """`cold` is None where the temperature is traced. The device then branches, which makes a GPU wait for its host."""
    summed_loss = functools.partial(_summed_loss, dtype=product_dtype(z1, z2), axis_name=axis_name)

    def by_temperature(pairs: jax.Array, is_cold: jax.Array) -> tuple[jax.Array, jax.Array]:
        if cold is not None:
            return summed_loss(pairs, cold)
        return lax.cond(is_cold, lambda: summed_loss(pairs, True), lambda: summed_loss(pairs, False))

    if (count := len(gather(z1, axis_name))) < 2:
        return jnp.zeros((), jnp.float32)  # no view has a negative
    pairs = jnp.hstack([unit_length(z1), unit_length(z2)]) / jnp.sqrt(jnp.float32(temperature))
    return with_gradient(by_temperature, axis_name, pairs, temperature < _COLDEST_UNSHIFTED) / (2 * count)


def nt_xent(z1: jax.Array, z2: jax.Array, temperature: float = 0.1, *, axis_name: str | None = None) -> jax.Array:
    """The mean over all 2N views i of -log(exp(s(i, partner) / t) / sum over k != i of exp(s(i, k) / t)).

    s is cosine similarity (Chen et al. 2020, arXiv:2002.05709; Grant et al. 2024, eq. 10 and 11).

    Args:
        z1, z2: [N, D], not yet normalised. Row i of each is a view of the same thing. If both are bfloat16, so
            are the factors of the matrix products.
        temperature: t.
        axis_name: under `pmap` or `shard_map`, the axis that N is split over. Negatives then come from
            every device, and every device returns the loss of the whole batch.

    Returns:
        A float32 scalar.
    """
    if z1.ndim != 2 or z1.shape != z2.shape:
        raise ValueError(f"z1 and z2 must both be [N, D], not {z1.shape} and {z2.shape}")
    cold = None if isinstance(temperature, jax.Array) else bool(temperature < _COLDEST_UNSHIFTED)
    return _nt_xent(z1, z2, temperature, cold, axis_name)
