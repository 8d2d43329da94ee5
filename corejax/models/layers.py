"""Layers over feature maps laid out as [height, width, batch, channel].

On an accelerator they are the plain XLA operations, and XLA picks the layout in memory. For float32 on
CPU, where those are several times too slow, they are rewritten; each rewrite is tested against its plain form.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from corejax.models import winograd

_LARGEST_WINOGRAD_MAP = 64  # past this, the transforms cost more than they save


def _rewritten(x: jax.Array) -> bool:
    return jax.default_backend() == "cpu" and x.dtype == jnp.float32


def plain_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """XLA's own convolution."""
    layout = ("HWNC", "HWIO", "HWNC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout)


def _shifts(x: jax.Array, taps: int, stride: int, axis: int) -> list[jax.Array]:
    """What each tap of a window sees as the window slides along one axis."""
    return [lax.slice_in_dim(x, tap, x.shape[axis] - taps + tap + 1, stride, axis) for tap in range(taps)]


def _unfolded_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """One matrix product over every window: the quickest way when there are few input channels."""
    taps = len(kernel)
    x = jnp.pad(x, [(padding, padding)] * 2 + [(0, 0)] * 2)
    for axis in (1, 0):
        x = lax.optimization_barrier(jnp.concatenate(_shifts(x, taps, stride, axis), -1))
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)).reshape(*x.shape[:3], -1)


@functools.partial(jax.jit, static_argnums=(2, 3))  # layers of one shape are traced once
def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """[H, W, N, C] with a [k, k, C, O] kernel -> [H', W', N, O]."""
    if not _rewritten(x):
        return plain_conv(x, kernel, stride, padding)
    if len(kernel) == 1 and not padding:
        x = x[::stride, ::stride]
        return (x.reshape(-1, x.shape[-1]) @ kernel[0, 0]).reshape(*x.shape[:3], -1)
    if x.shape[-1] < 8:
        return _unfolded_conv(x, kernel, stride, padding)
    if max(x.shape[:2]) <= _LARGEST_WINOGRAD_MAP:
        return winograd.convolve(x, kernel, stride, padding)
    return plain_conv(x, kernel, stride, padding)


def plain_max_pool(x: jax.Array) -> jax.Array:
    """XLA's own pooling."""
    return lax.reduce_window(x, -np.inf, lax.max, (3, 3, 1, 1), (2, 2, 1, 1), [(1, 1)] * 2 + [(0, 0)] * 2)


def _pad_axis(x: jax.Array, before: int, after: int, value: float, axis: int) -> jax.Array:
    return lax.pad(x, value, [(before, after, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)])


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _pool_axis(x: jax.Array, axis: int, size: int) -> jax.Array:
    return _pool_axis_forward(x, axis, size)[0]


def _pool_axis_forward(x: jax.Array, axis: int, size: int) -> tuple[jax.Array, jax.Array]:
    before, middle, after = _shifts(_pad_axis(x, 1, 1, -np.inf, axis), 3, 2, axis)
    best = jnp.maximum(jnp.maximum(before, middle), after)
    return best, jnp.where(before == best, 0, jnp.where(middle == best, 1, 2)).astype(jnp.int8)


def _pool_axis_backward(axis: int, size: int, winner: jax.Array, grad: jax.Array) -> tuple[jax.Array]:
    """Even pixels lie in one window and odd pixels in two, so nothing needs to be scattered."""
    before, middle, after = (jnp.where(winner == tap, grad, 0) for tap in range(3))
    pairs = jnp.stack([middle, after + _pad_axis(before, -1, 1, 0.0, axis)], axis + 1)
    return (lax.slice_in_dim(lax.collapse(pairs, axis, axis + 2), 0, size, axis=axis),)


_pool_axis.defvjp(_pool_axis_forward, _pool_axis_backward)


def max_pool(x: jax.Array) -> jax.Array:
    """The maximum of 3 x 3 windows, with stride 2 and padding 1."""
    return _pool_axis(_pool_axis(x, 0, x.shape[0]), 1, x.shape[1]) if _rewritten(x) else plain_max_pool(x)


def _moments(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    x = x.astype(jnp.float32).reshape(-1, x.shape[-1])
    mean = x.mean(0)
    return mean, jnp.maximum((x * x).mean(0) - mean * mean, 0)


class Conv(nn.Module):
    """A square convolution that keeps the map's size, apart from its stride.

    On a 1 x 1 map, all taps but the centre would only see padding, so they are not kept. At 32 px they would be
    more than half of ResNet-18's weights.
    """

    features: int
    taps: int
    stride: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        taps = 1 if x.shape[:2] == (1, 1) else self.taps
        shape = (taps, taps, x.shape[-1], self.features)
        x = conv(x, self.param("kernel", nn.initializers.he_normal(), shape).astype(x.dtype), self.stride, taps // 2)
        return x + self.param("bias", nn.initializers.zeros, shape[-1:]).astype(x.dtype) if self.use_bias else x


class BatchNorm(nn.Module):
    """Batch normalisation over the last axis with PyTorch's constants, and float32 statistics."""

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        shape = x.shape[-1:]
        scale, bias = self.param("scale", nn.initializers.ones, shape), self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = _moments(x) if train else (running_mean.value, running_var.value)
        if train:
            count = x.size // shape[0]
            running_mean.value += 0.1 * (mean - running_mean.value)
            running_var.value += 0.1 * (var * (count / max(count - 1, 1)) - running_var.value)
        gain = scale * lax.rsqrt(var + 1e-5)
        return (x * gain + (bias - mean * gain)).astype(x.dtype)
