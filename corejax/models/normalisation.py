"""Batch normalisation over the last axis, with float32 statistics and its gradient in closed form."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from corejax.models.maps import is_rewritten
from corejax.models.pooling import max_pool

Moments = tuple[jax.Array, jax.Array]  # each channel's mean and variance

_EPSILON = 1e-5


def _channel_mean(x: jax.Array) -> jax.Array:
    return x.mean(tuple(range(x.ndim - 1)))  # not by a reshape, which would lose the batch's sharding


def _moments(x: jax.Array) -> Moments:
    mean, square = _channel_mean(x.astype(jnp.float32)), _channel_mean(x.astype(jnp.float32) ** 2)
    return mean, jnp.maximum(square - mean * mean, 0)


def spread(x: jax.Array, *values: jax.Array) -> list[jax.Array]:
    """Values [C] that are about to be broadcast over x.

    XLA does not vectorise a loop that broadcasts over channels and then reshapes. So one whole row of the map is
    written out first, by a matrix product, which it cannot fuse.
    """
    if not is_rewritten(x) or x.ndim < 4 or len(x) <= 2:
        return list(values)
    halves = jnp.full((x.shape[1] * x.shape[2], 2), 0.5)
    return [(halves @ jnp.stack([v, v])).reshape(x.shape[1:]) for v in values]


def gain_and_offset(scale: jax.Array, bias: jax.Array, moments: Moments) -> tuple[jax.Array, jax.Array]:
    """The normalisation as x * gain + offset."""
    gain = scale * lax.rsqrt(moments[1] + _EPSILON)
    return gain, bias - moments[0] * gain


def affine(x: jax.Array, gain: jax.Array, offset: jax.Array) -> jax.Array:
    """x * gain + offset, computed in float32."""
    gain, offset = spread(x, gain, offset)
    return (x * gain + offset).astype(x.dtype)


def plain_batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, Moments]:
    """The normalised x, and its moments, which pass on no gradient."""
    moments = _moments(x)
    return affine(x, *gain_and_offset(scale, bias, moments)), lax.stop_gradient(moments)


def _batch_norm_forward(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[Any, Any]:
    normalised, moments = plain_batch_norm(x, scale, bias)
    return (normalised, moments), (x, scale, *moments)


def _batch_norm_backward(saved: Any, grads: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    (x, scale, mean, var), grad = saved, grads[0].astype(jnp.float32)
    inverse, count = lax.rsqrt(var + _EPSILON), x.size // len(scale)
    bias_grad = _channel_mean(grad)
    scale_grad = (_channel_mean(grad * x) - bias_grad * mean) * inverse
    slope = scale * scale_grad * inverse**2
    gain, slope, offset = spread(x, scale * inverse, slope, slope * mean - scale * inverse * bias_grad)
    return (grad * gain - x * slope + offset).astype(x.dtype), scale_grad * count, bias_grad * count


batch_norm = jax.custom_vjp(plain_batch_norm)
batch_norm.defvjp(_batch_norm_forward, _batch_norm_backward)


def pooled_batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, Moments]:
    """`batch_norm` and then `max_pool`.

    A maximum commutes with a rising affine map. So an accelerator pools first, with the falling channels turned over,
    and then normalises and sums gradients over a quarter of the map.
    """
    if is_rewritten(x):
        x, moments = batch_norm(x, scale, bias)
        return max_pool(x), moments
    moments, sign = _moments(x), jnp.where(scale < 0, -1, 1).astype(x.dtype)
    gain, offset = gain_and_offset(scale, bias, moments)
    return affine(max_pool(x * sign), gain * sign, offset), lax.stop_gradient(moments)
