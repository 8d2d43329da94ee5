"""Pooling of feature maps [H, W, N, C], in forms that XLA vectorises."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from corejax.models.maps import pad_axis, shifts


def _larger(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.where(a > b, a, b)  # `maximum` takes eight times as long, over its care for NaN and signed zeros


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _pool_axis(x: jax.Array, axis: int, size: int) -> jax.Array:
    return _pool_axis_forward(x, axis, size)[0]


def _pool_axis_forward(x: jax.Array, axis: int, size: int) -> tuple[jax.Array, jax.Array]:
    before, middle, after = shifts(pad_axis(x, 1, 1, -np.inf, axis), 3, 2, axis)
    best = _larger(_larger(before, middle), after)
    return best, jnp.where(before == best, 0, jnp.where(middle == best, 1, 2)).astype(jnp.int8)


def _pool_axis_backward(axis: int, size: int, winner: jax.Array, grad: jax.Array) -> tuple[jax.Array]:
    """Even pixels lie in one window and odd pixels in two, so nothing needs to be scattered."""
    before, middle, after = (jnp.where(winner == place, grad, 0) for place in range(3))
    pairs = jnp.stack([middle, after + pad_axis(before, -1, 1, 0.0, axis)], axis + 1)
    return (lax.slice_in_dim(lax.collapse(pairs, axis, axis + 2), 0, size, axis=axis),)


_pool_axis.defvjp(_pool_axis_forward, _pool_axis_backward)


def max_pool_by_axis(x: jax.Array) -> jax.Array:
    """Max-pooling down the map, and then across it."""
    return _pool_axis(_pool_axis(x, 0, x.shape[0]), 1, x.shape[1])


def mean_by_product(x: jax.Array) -> jax.Array:
    """The mean over space as a matrix product. XLA would fuse a plain mean, or a one-row product, into a slow loop."""
    pixels = x.shape[0] * x.shape[1]
    return (jnp.full((2, pixels), 1 / pixels) @ x.reshape(pixels, -1))[0].reshape(x.shape[2:])
