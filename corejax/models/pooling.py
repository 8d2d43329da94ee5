"""Pooling of feature maps [H, W, N, C].

XLA's own gradient of max-pooling is a scatter. That is slow on a CPU, and on a GPU its atomic sums differ from run to
run. Ours keeps each window's winner, and each pixel then looks up the windows that it lies in.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from corejax import hardware
from corejax.models.cpu.pooling import max_pool_by_axis, mean_by_product
from corejax.models.maps import pad_axis, shifts


def plain_max_pool(x: jax.Array) -> jax.Array:
    """XLA's own pooling."""
    return lax.reduce_window(x, -np.inf, lax.max, (3, 3, 1, 1), (2, 2, 1, 1), [(1, 1)] * 2 + [(0, 0)] * 2)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool_at_once(x: jax.Array, size: tuple[int, ...]) -> jax.Array:
    """Both axes in one pass over the map, where a CPU takes two passes that stay in its cache."""
    return plain_max_pool(x)


def _pool_at_once_forward(x: jax.Array, size: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    padded = pad_axis(pad_axis(x, 1, 1, -np.inf, 0), 1, 1, -np.inf, 1)
    best, *others = (pixels for row in shifts(padded, 3, 2, 0) for pixels in shifts(row, 3, 2, 1))
    winner = jnp.zeros(best.shape, jnp.int8)
    for number, pixels in enumerate(others, 1):
        best, winner = jnp.maximum(best, pixels), jnp.where(pixels > best, np.int8(number), winner)
    return lax.optimization_barrier((best, winner))  # or XLA finds them again wherever they are used


def _pool_at_once_backward(size: tuple[int, ...], winner: jax.Array, grad: jax.Array) -> tuple[jax.Array]:
    """Pixel (2i + a, 2j + b) lies in window (i, j), and if a or b is 1, also in the next one along that axis."""
    height, width, *rest = grad.shape
    grad, gathered = lax.optimization_barrier(grad), jnp.zeros((height, 2, width, 2, *rest), grad.dtype)
    a, b = (lax.broadcasted_iota(jnp.int8, gathered.shape, axis) for axis in (1, 3))
    for down, across in itertools.product((0, 1), repeat=2):
        its_winner, its_grad = (
            jnp.expand_dims(pad_axis(pad_axis(y, -down, down, 0, 0), -across, across, 0, 1), (1, 3))
            for y in (winner, grad)
        )
        row, column = a + 1 - 2 * down, b + 1 - 2 * across  # of the pixel within that window
        gathered += jnp.where((its_winner == 3 * row + column) & (row >= 0) & (column >= 0), its_grad, 0)
    return (gathered.reshape(2 * height, 2 * width, *rest)[: size[0], : size[1]],)


_pool_at_once.defvjp(_pool_at_once_forward, _pool_at_once_backward)


def max_pool(x: jax.Array) -> jax.Array:
    """The maximum of 3 x 3 windows, with stride 2 and padding 1."""
    return _pool_at_once(x, x.shape[:2]) if hardware.is_accelerated() else max_pool_by_axis(x)


def mean_pool(x: jax.Array) -> jax.Array:
    """[H, W, N, C] -> the mean over space, float32 [N, C]."""
    return (
        mean_by_product(x)
        if x.dtype == jnp.float32 and not hardware.is_accelerated()
        else x.mean((0, 1), dtype=jnp.float32)
    )
