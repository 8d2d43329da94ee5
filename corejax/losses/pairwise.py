"""Sums over all pairs of a batch, in memory that grows linearly, on one device or several."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from corejax import hardware

_ACCELERATOR_TILE_ROWS = 4096

Visit = Callable[[Any, Any, jax.Array], tuple[Any, Any]]


def gather(x: jax.Array, axis_name: str | None) -> jax.Array:
    """The rows of every device."""
    return x if axis_name is None else lax.all_gather(x, axis_name, tiled=True)


def total(x: jax.Array, axis_name: str | None) -> jax.Array:
    """The sum over the rows of every device."""
    return x.sum(0) if axis_name is None else lax.psum(x.sum(0), axis_name)


def product_dtype(*inputs: jax.Array) -> Any:
    """bfloat16 if all the inputs are, so that their matrix products run on tensor cores; otherwise float32."""
    return jnp.bfloat16 if all(x.dtype == jnp.bfloat16 for x in inputs) else jnp.float32


def matmul(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a @ b`, summed in float32. The factors take `b`'s type, and float32 ones are true float32 on every device."""
    precision = lax.Precision.HIGHEST if b.dtype == jnp.float32 else None
    return jnp.matmul(a.astype(b.dtype), b, precision=precision, preferred_element_type=jnp.float32)


def transposed(x: jax.Array) -> jax.Array:
    """x.T. On a CPU it is written out, since XLA multiplies a transposed bfloat16 matrix in float32."""
    if x.dtype != jnp.bfloat16 or hardware.is_accelerated():
        return x.T
    return lax.optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])


def matmul_both_ways(weights: jax.Array, rows: jax.Array, columns: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`weights @ columns` and `weights.T @ rows`, on a CPU without transposing the large matrix."""
    weights = weights.astype(rows.dtype)
    if hardware.is_accelerated():
        return matmul(weights, columns), matmul(weights.T, rows)
    return matmul(weights, columns), lax.optimization_barrier(matmul(transposed(rows), weights)).T


def squared_distances(rows: jax.Array, columns: jax.Array) -> jax.Array:
    """[R, D] and [C, D] -> float32 [R, C], by a matrix product. Centre both first."""
    across, down = ((x.astype(jnp.float32) ** 2).sum(1) for x in (rows, columns))
    return jnp.maximum(across[:, None] + down - 2 * matmul(rows, transposed(columns)), 0)


def over_pairs(
    visit: Visit, points: Any, axis_name: str | None, *, maximum: bool = False, group: int = 1, cached_rows: int = 768
) -> Any:
    """For each of this device's points, the sum (or the maximum) of what all the other points give it.

    `visit(rows, columns, counts)` sees two tiles of points, and a mask [rows, columns] of the pairs that count. It
    returns what these give to each row and to each column, so only half of the matrix is ever computed. A
    scalar stands for the tile as a whole, and comes back as one value for the whole batch. Points come in runs of
    `group`, and the pairs within a run do not count. On a CPU a tile has up to `cached_rows`.
    """
    own = len(jax.tree.leaves(points)[0])
    points = jax.tree.map(lambda x: gather(x, axis_name), points)
    count = len(jax.tree.leaves(points)[0])
    devices, device = count // own, 0 if axis_name is None else lax.axis_index(axis_name)
    tiles = -(-count // (_ACCELERATOR_TILE_ROWS if hardware.is_accelerated() else cached_rows))
    size = count if tiles == 1 else -(-count // (16 * tiles)) * 16

    def tiled(x: jax.Array) -> jax.Array:
        return jnp.pad(x, [(0, tiles * size - count)] + [(0, 0)] * (x.ndim - 1)).reshape(tiles, size, *x.shape[1:])

    points = jax.tree.map(tiled, (jnp.arange(count) // group + 1, points))

    def tile(i: Any, j: Any) -> tuple[Any, Any]:
        taken = [jax.tree.map(itemgetter(k), points) for k in (i, j)]
        if tiles > 1:  # or XLA slices them anew for every pair, in a loop that it does not vectorise
            taken = lax.optimization_barrier(taken)
        (row, rows), (column, columns) = taken
        return visit(rows, columns, (row[:, None] != column) & (row[:, None] > 0) & (column > 0))

    def collect(results: Any, pair: jax.Array) -> tuple[Any, None]:
        def add(x: jax.Array, *gifts: jax.Array) -> jax.Array:
            return (x.at[pair].max if maximum else x.at[pair].add)(jnp.stack(gifts), mode="drop")

        return jax.tree.map(add, results, *tile(*pair)), None

    results = lax.map(lambda i: tile(i, i)[0], jnp.arange(tiles))
    if tiles > 1:
        pairs = np.transpose(np.triu_indices(tiles, 1))
        pairs = np.pad(pairs, [(0, -len(pairs) % devices), (0, 0)], constant_values=tiles)  # an equal share for each
        start = results if maximum else jax.tree.map(lambda x: x / devices, results)
        results = lax.scan(collect, start, jnp.asarray(pairs).reshape(devices, -1, 2)[device])[0]
        if axis_name is not None:
            results = (lax.pmax if maximum else lax.psum)(results, axis_name)

    def joined(x: jax.Array) -> jax.Array:
        if x.ndim > 1:
            return lax.dynamic_slice_in_dim(lax.collapse(x, 0, 2), device * own, own)
        x = x.max() if maximum else x.sum()
        return x if axis_name is None else lax.pmean(x, axis_name)  # equal already, but shard_map cannot tell

    return jax.tree.map(joined, results)


def with_gradient(value_and_gradient: Callable[..., Any], axis_name: str | None, x: jax.Array, *fixed: Any) -> Any:
    """The scalar of `value_and_gradient(x, *fixed)`, whose derivative in `x` is the gradient that comes with it.

    Automatic differentiation would keep every tile. Where no derivative is taken, the compiler drops the gradient.
    """

    def rule(inputs: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
        value, gradient = value_and_gradient(*inputs)
        return value, total((gradient * tangents[0]).sum(1), axis_name)

    value = jax.custom_jvp(lambda *inputs: value_and_gradient(*inputs)[0])
    value.defjvp(rule)
    return value(x, *fixed)
