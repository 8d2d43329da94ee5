"""Sums over all pairs of a batch, in memory that grows linearly, on one device or several."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

_TILE_PAIRS = {"cpu": 2**20}  # what stays in cache
_ACCELERATOR_TILE_PAIRS = 2**25


def gather(x: jax.Array, axis_name: str | None) -> jax.Array:
    """The rows of every device."""
    return x if axis_name is None else lax.all_gather(x, axis_name, tiled=True)


def total(x: jax.Array, axis_name: str | None) -> jax.Array:
    """The sum over the rows of every device."""
    return x.sum(0) if axis_name is None else lax.psum(x.sum(0), axis_name)


def dot(rows: jax.Array, columns: jax.Array) -> jax.Array:
    """[R, D] and [C, D] -> [R, C], in true float32 on every device."""
    return jnp.matmul(rows, columns.T, precision=lax.Precision.HIGHEST)


def squared_distances(rows: jax.Array, columns: jax.Array) -> jax.Array:
    """[R, D] and [C, D] -> [R, C], by a matrix product. Centre both first."""
    return jnp.maximum((rows**2).sum(1)[:, None] + (columns**2).sum(1) - 2 * dot(rows, columns), 0)


def map_rows(function: Callable[[Any, jax.Array], Any], rows: Any, columns: int, axis_name: str | None) -> Any:
    """`function(tile, is_self)` over tiles of this device's rows, joined again.

    `is_self` [tile, columns] marks where a row meets itself among the gathered columns. The backward
    pass recomputes each tile, so no more than one is ever held.
    """
    count = len(jax.tree.leaves(rows)[0])
    places = jnp.arange(count) + (0 if axis_name is None else lax.axis_index(axis_name) * count)

    def tile_result(tile: tuple[Any, jax.Array]) -> Any:
        return function(tile[0], tile[1][:, None] == jnp.arange(columns))

    tiles = -(-count // max(64, _TILE_PAIRS.get(jax.default_backend(), _ACCELERATOR_TILE_PAIRS) // columns))
    if tiles == 1:
        return tile_result((rows, places))
    padded = (jnp.arange(tiles * -(-count // tiles)) % count).reshape(tiles, -1)
    results = lax.map(jax.checkpoint(tile_result), jax.tree.map(lambda x: x[padded], (rows, places)))
    return jax.tree.map(lambda x: x.reshape(-1)[:count], results)
