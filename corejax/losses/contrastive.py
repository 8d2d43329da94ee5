"""NT-Xent, the loss of SimCLR and GeoCLR."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from corejax import hardware
from corejax.losses.pairwise import matmul, over_pairs, product_dtype, total, with_gradient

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


def _log_partitions_at_once(views: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`_log_partitions` from the whole bfloat16 matrix, which is written once and read twice.

    Tensor cores compute a matrix faster than memory takes it, so on them this beats computing half of it twice.
    """
    factors, own = views.astype(jnp.bfloat16), jnp.arange(len(views))
    exponentials = lax.optimization_barrier(jnp.exp(matmul(factors, factors.T)).astype(jnp.bfloat16))
    exponentials = exponentials.at[own, own].set(0, unique_indices=True, indices_are_sorted=True)  # in place
    partitions = exponentials.sum(1, dtype=jnp.float32, keepdims=True)
    both = jnp.hstack([views, views / partitions]).astype(jnp.bfloat16)
    as_row, as_column = jnp.split(matmul(exponentials, both), 2, axis=1)
    return jnp.log(partitions).sum(), as_row / partitions + as_column


def _log_partitions(views: jax.Array, cold: bool, dtype: Any, axis_name: str | None) -> tuple[jax.Array, jax.Array]:
    """The sum over views i of log(sum over k != i of exp(v_i . v_k)), and its gradient."""
    on_tensor_cores = dtype == jnp.bfloat16 and hardware.is_accelerated()
    if on_tensor_cores and not cold and axis_name is None and len(views) <= _MOST_VIEWS_AT_ONCE:
        return _log_partitions_at_once(views)

    def peaks(rows: jax.Array, columns: jax.Array, counts: jax.Array) -> Any:
        logits = jnp.where(counts, matmul(rows, columns.T), -jnp.inf)
        return logits.max(1), logits.max(0)

    def exponentials(rows: _Views, columns: _Views, counts: jax.Array) -> list[jax.Array]:
        """As each row sees them, and as each column does: one matrix, unless each must subtract its own peak."""
        logits, shifts = (
            matmul(rows.values, columns.values.T),
            (rows.shifts[:, None], columns.shifts) if cold else (0, 0),
        )
        return [jnp.where(counts, jnp.exp(logits - shift), 0) for shift in shifts]

    def sums(rows: _Views, columns: _Views, counts: jax.Array) -> Any:
        across, down = exponentials(rows, columns, counts)
        return across.sum(1), down.sum(0)

    def pulls(rows: _Views, columns: _Views, counts: jax.Array) -> Any:
        across, down = exponentials(rows, columns, counts)
        weights = across * rows.scales[:, None] + down * columns.scales
        return matmul(weights, columns.values), matmul(weights.T, rows.values)

    zeros, views = 0 * views[:, 0], views.astype(dtype)
    shifts = over_pairs(peaks, lax.stop_gradient(views), axis_name, maximum=True) if cold else zeros
    partitions = over_pairs(sums, _Views(views, shifts), axis_name)
    gradient = over_pairs(pulls, _Views(views, shifts, 1 / partitions), axis_name)
    return total(jnp.log(partitions) + shifts, axis_name), gradient


@functools.partial(jax.jit, static_argnames=("cold", "axis_name"))
def _nt_xent(z1: jax.Array, z2: jax.Array, temperature: float, cold: bool | None, axis_name: str | None) -> jax.Array:
    """`cold` is None where the temperature is traced. The device then branches, which makes a GPU wait for its host."""
    log_partitions = functools.partial(_log_partitions, dtype=product_dtype(z1, z2), axis_name=axis_name)

    def by_temperature(views: jax.Array, is_cold: jax.Array) -> tuple[jax.Array, jax.Array]:
        if cold is not None:
            return log_partitions(views, cold)
        return lax.cond(is_cold, lambda: log_partitions(views, True), lambda: log_partitions(views, False))

    z1, z2 = (unit_length(z) / jnp.sqrt(jnp.float32(temperature)) for z in (z1, z2))
    partitions = with_gradient(by_temperature, axis_name, jnp.concatenate([z1, z2]), temperature < _COLDEST_UNSHIFTED)
    return (partitions / 2 - total((z1 * z2).sum(1), axis_name)) / total(jnp.ones_like(z1[:, 0]), axis_name)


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
    cold = None if isinstance(temperature, jax.Array) else bool(temperature < _COLDEST_UNSHIFTED)
    return _nt_xent(z1, z2, temperature, cold, axis_name)
