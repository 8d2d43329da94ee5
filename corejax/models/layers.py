"""Layers over feature maps laid out as [height, width, batch, channel].

On an accelerator they are the plain XLA operations, and XLA picks the layout in memory. For float32 on
CPU, where those are several times too slow, they are rewritten; each rewrite is tested against its plain form.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from corejax.models import winograd

_EPSILON = 1e-5
_CACHED_PIXELS = 200_000
# Past these, Winograd's transforms cost more than they save.
_FEWEST_CHANNELS, _LARGEST_MAP, _LARGEST_STRIDED_MAP = 8, 64, 6


def is_rewritten(x: jax.Array) -> bool:
    """Whether the layers take their CPU forms for this input."""
    return jax.default_backend() == "cpu" and x.dtype == jnp.float32


def cached_images(px: int) -> int:
    """How many images of this height a CPU's cache holds the first maps of: a power of two."""
    return 2 ** int(np.clip(np.log2(_CACHED_PIXELS / px**2), 2, 7))


def plain_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """XLA's own convolution."""
    layout = ("HWNC", "HWIO", "HWNC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout)


def _shifts(x: jax.Array, taps: int, stride: int, axis: int) -> list[jax.Array]:
    """What each tap of a window sees as the window slides along one axis."""
    return [lax.slice_in_dim(x, tap, x.shape[axis] - taps + tap + 1, stride, axis) for tap in range(taps)]


def _phased_shifts(x: jax.Array, taps: int, stride: int, padding: int, axis: int) -> list[jax.Array]:
    """`_shifts` of the padded map, through a reshape: the gradient of a strided slice is slow."""
    count = (x.shape[axis] + 2 * padding - taps) // stride + 1
    steps = count + (taps - 1) // stride
    x = _pad_axis(x, padding, steps * stride - padding - x.shape[axis], 0.0, axis)
    x = x.reshape(*x.shape[:axis], steps, stride, *x.shape[axis + 1 :])
    phases = [lax.index_in_dim(x, phase, axis + 1, keepdims=False) for phase in range(min(stride, taps))]
    return [
        lax.slice_in_dim(phases[tap % stride], tap // stride, tap // stride + count, 1, axis) for tap in range(taps)
    ]


def _unfolded_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """One matrix product over every window."""
    shifts = functools.partial(_phased_shifts, taps=len(kernel), stride=stride, padding=padding)
    if x.shape[-1] < _FEWEST_CHANNELS:  # short runs copy slowly, so join them first
        windows = shifts(lax.optimization_barrier(jnp.concatenate(shifts(x, axis=1), -1)), axis=0)
    else:
        windows = [window for rows in shifts(x, axis=0) for window in shifts(rows, axis=1)]
    x = jnp.concatenate(windows, -1)
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)).reshape(*x.shape[:3], -1)


@functools.partial(jax.jit, static_argnums=(2, 3))  # layers of one shape are traced once
def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """[H, W, N, C] with a [k, k, C, O] kernel -> [H', W', N, O]."""
    if not is_rewritten(x):
        return plain_conv(x, kernel, stride, padding)
    if len(kernel) == 1 or x.shape[-1] < _FEWEST_CHANNELS or (stride > 1 and max(x.shape[:2]) > _LARGEST_STRIDED_MAP):
        return _unfolded_conv(x, kernel, stride, padding)
    if max(x.shape[:2]) <= _LARGEST_MAP:
        return winograd.convolve(x, kernel, stride, padding)
    return jax.checkpoint(_unfolded_conv, static_argnums=(2, 3))(x, kernel, stride, padding)  # too large to keep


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
    return _pool_axis(_pool_axis(x, 0, x.shape[0]), 1, x.shape[1]) if is_rewritten(x) else plain_max_pool(x)


def mean_pool(x: jax.Array) -> jax.Array:
    """[H, W, N, C] -> the mean over space, float32 [N, C]."""
    if not is_rewritten(x):
        return x.mean((0, 1), dtype=jnp.float32)
    pixels = x.shape[0] * x.shape[1]  # as a product of two rows, or XLA fuses it with the last block, and crawls
    return (jnp.full((2, pixels), 1 / pixels) @ x.reshape(pixels, -1))[0].reshape(x.shape[2:])


def _channel_mean(x: jax.Array) -> jax.Array:
    return x.reshape(-1, x.shape[-1]).mean(0)


def _spread(x: jax.Array, *values: jax.Array) -> list[jax.Array]:
    """Values [C] that are about to be broadcast over x.

    XLA does not vectorise a loop that broadcasts over channels and then reshapes. So one whole row of the map is
    written out first, by a matrix product, which it cannot fuse.
    """
    if not is_rewritten(x) or x.ndim < 4 or len(x) <= 2:
        return list(values)
    halves = jnp.full((x.shape[1] * x.shape[2], 2), 0.5)
    return [(halves @ jnp.stack([v, v])).reshape(x.shape[1:]) for v in values]


def _affine(x: jax.Array, scale: jax.Array, bias: jax.Array, mean: jax.Array, var: jax.Array) -> jax.Array:
    gain = scale * lax.rsqrt(var + _EPSILON)
    gain, offset = _spread(x, gain, bias - mean * gain)
    return (x * gain + offset).astype(x.dtype)


def plain_batch_norm(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    """The normalised x, and the mean and variance of each channel, which pass on no gradient."""
    mean, square = _channel_mean(x.astype(jnp.float32)), _channel_mean(x.astype(jnp.float32) ** 2)
    moments = mean, jnp.maximum(square - mean * mean, 0)
    return _affine(x, scale, bias, *moments), lax.stop_gradient(moments)


def _batch_norm_forward(x: jax.Array, scale: jax.Array, bias: jax.Array) -> tuple[Any, Any]:
    normalised, moments = plain_batch_norm(x, scale, bias)
    return (normalised, moments), (x, scale, *moments)


def _batch_norm_backward(saved: Any, grads: Any) -> tuple[jax.Array, jax.Array, jax.Array]:
    (x, scale, mean, var), grad = saved, grads[0].astype(jnp.float32)
    inverse, count = lax.rsqrt(var + _EPSILON), x.size // len(scale)
    bias_grad = _channel_mean(grad)
    scale_grad = (_channel_mean(grad * x) - bias_grad * mean) * inverse
    slope = scale * scale_grad * inverse**2
    gain, slope, offset = _spread(x, scale * inverse, slope, slope * mean - scale * inverse * bias_grad)
    return (grad * gain - x * slope + offset).astype(x.dtype), scale_grad * count, bias_grad * count


batch_norm = jax.custom_vjp(plain_batch_norm)
batch_norm.defvjp(_batch_norm_forward, _batch_norm_backward)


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
        if not train:
            return _affine(x, scale, bias, running_mean.value, running_var.value)
        count, (x, (mean, var)) = x.size // shape[0], batch_norm(x, scale, bias)
        running_mean.value += 0.1 * (mean - running_mean.value)
        running_var.value += 0.1 * (var * (count / max(count - 1, 1)) - running_var.value)
        return x
