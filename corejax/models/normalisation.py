"""Batch normalisation over the last axis, with float32 statistics and its gradient in closed form."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from corejax import hardware
from corejax.models.cpu.broadcasting import widened
from corejax.models.pooling import max_pool

Moments = tuple[jax.Array, jax.Array]  # each channel's mean and variance

_EPSILON = 1e-5


def _channel_sum(x: jax.Array, factor: jax.Array | None = None) -> jax.Array:
    """Of x, or of its product with `factor`, in float32. A reshape here would lose the batch's sharding."""
    is_square = factor is x
    if x.dtype == jnp.bfloat16 and not hardware.is_accelerated():
        x, factor = lax.optimization_barrier((x, factor))  # sums that shared a conversion would have it written out
    x = x.astype(jnp.float32)
    return (x if factor is None else x * (x if is_square else factor)).sum(tuple(range(x.ndim - 1)))


def _moments(x: jax.Array) -> Moments:
    count = x.size // x.shape[-1]
    mean, square = _channel_sum(x) / count, _channel_sum(x, x) / count
    return mean, jnp.maximum(square - mean * mean, 0)


def gain_and_offset(scale: jax.Array, bias: jax.Array, moments: Moments) -> tuple[jax.Array, jax.Array]:
    """The normalisation as x * gain + offset."""
    gain = scale * lax.rsqrt(moments[1] + _EPSILON)
    return gain, bias - moments[0] * gain


def affine(x: jax.Array, gain: jax.Array, offset: jax.Array) -> jax.Array:
    """x * gain + offset, computed in float32."""
    gain, offset = widened(x, gain, offset)
    return (x * gain + offset).astype(x.dtype)


def plain_batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, Moments]:
    """The normalised x, and its moments, which pass on no gradient."""
    moments = _moments(x)
    return affine(x, *gain_and_offset(scale, bias, moments)), lax.stop_gradient(moments)


def _batch_norm_forward(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[Any, Any]:
    normalised, moments = plain_batch_norm(x, scale, bias)
    return (normalised, moments), (x, scale, *moments)


def _gradients(saved: Any, kept: jax.Array, grad: jax.Array, unpooled_grad: jax.Array) -> tuple[jax.Array, ...]:
    """The gradients of x, scale and bias.

    `kept` holds the values of x that reach the output: all of them, or those that win a pool. `grad` is the output's
    gradient, and `unpooled_grad` is the same, put back in the places of x.
    """
    x, scale, mean, var = saved
    inverse, count = lax.rsqrt(var + _EPSILON), x.size // len(scale)
    bias_grad = _channel_sum(grad)
    scale_grad = (_channel_sum(grad, kept) - bias_grad * mean) * inverse
    slope = scale * scale_grad * inverse**2 / count
    gain, slope, offset = widened(x, scale * inverse, slope, slope * mean - scale * inverse * bias_grad / count)
    return (unpooled_grad * gain - x * slope + offset).astype(x.dtype), scale_grad, bias_grad


batch_norm = jax.custom_vjp(plain_batch_norm)
batch_norm.defvjp(_batch_norm_forward, lambda saved, grads: _gradients(saved, saved[0], grads[0], grads[0]))


def _pool_first_forward(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[Any, Any]:
    """Max-pooling commutes with a positive gain. So pool first, with the channels of negative gain negated."""
    moments, sign = _moments(x), jnp.where(scale < 0, -1, 1).astype(x.dtype)
    turned, unpool = jax.vjp(max_pool, x * sign)
    pooled = turned * sign
    return (affine(pooled, *gain_and_offset(scale, bias, moments)), moments), ((x, scale, *moments), pooled, unpool)


def _pool_first_backward(residuals: Any, grads: Any) -> tuple[jax.Array, ...]:
    saved, pooled, unpool = residuals
    return _gradients(saved, pooled, grads[0], *unpool(grads[0]))


# `batch_norm` and then `max_pool`. It normalises, and sums gradients, on only the pooled map.
pooled_batch_norm = jax.custom_vjp(lambda *inputs: _pool_first_forward(*inputs)[0])
pooled_batch_norm.defvjp(_pool_first_forward, _pool_first_backward)
