"""Convolution of feature maps [H, W, N, C]. Each rewrite is tested against the plain form."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from corejax.models import winograd
from corejax.models.maps import is_rewritten, pad_axis

_FEWEST_CHANNELS = 8  # that fill a vector, or a tensor core's row
_LARGEST_MAP, _LARGEST_STRIDED_MAP = 64, 6  # past these, Winograd's transforms cost more than they save


def plain_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """XLA's own convolution."""
    layout = ("HWNC", "HWIO", "HWNC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout)


def _space_to_depth_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """A strided convolution of an image, as an unstrided one over its blocks of stride x stride pixels.

    A block's pixels become channels, of which tensor cores need a multiple of eight.
    """
    kernel_size, channels = -(-len(kernel) // stride), x.shape[-1]
    spare = next(n for n in range(_FEWEST_CHANNELS) if stride**2 * (channels + n) % _FEWEST_CHANNELS == 0)

    def blocks(y: jax.Array, before: int, rows: int, columns: int) -> jax.Array:
        for axis, count in enumerate((rows, columns)):
            y = pad_axis(y, before, count * stride - before - y.shape[axis], 0, axis)
        y = pad_axis(y, 0, spare, 0, 3).reshape(rows, stride, columns, stride, y.shape[2], -1)
        return y.transpose(0, 2, 4, 1, 3, 5).reshape(rows, columns, y.shape[4], -1)

    rows, columns = ((size + 2 * padding - len(kernel)) // stride + kernel_size for size in x.shape[:2])
    kernel = blocks(kernel.swapaxes(2, 3), 0, kernel_size, kernel_size).swapaxes(2, 3)
    return plain_conv(blocks(x, padding, rows, columns), kernel, 1, 0)


def _phased_shifts(x: jax.Array, kernel_size: int, stride: int, padding: int, axis: int) -> list[jax.Array]:
    """`maps.shifts` of the padded map, through a reshape: the gradient of a strided slice is slow."""
    count = (x.shape[axis] + 2 * padding - kernel_size) // stride + 1
    steps = count + (kernel_size - 1) // stride
    x = pad_axis(x, padding, steps * stride - padding - x.shape[axis], 0.0, axis)
    x = x.reshape(*x.shape[:axis], steps, stride, *x.shape[axis + 1 :])
    phases = [lax.index_in_dim(x, phase, axis + 1, keepdims=False) for phase in range(min(stride, kernel_size))]
    return [
        lax.slice_in_dim(phases[offset % stride], offset // stride, offset // stride + count, 1, axis)
        for offset in range(kernel_size)
    ]


def _unfolded_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """One matrix product over every window."""
    shifts = functools.partial(_phased_shifts, kernel_size=len(kernel), stride=stride, padding=padding)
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
        if len(kernel) == 1:  # take its pixels first, so that its gradient is no larger than they are
            return plain_conv(lax.slice(x, (0,) * 4, x.shape, (stride, stride, 1, 1)), kernel, 1, 0)
        is_stem = stride > 1 and x.shape[-1] < _FEWEST_CHANNELS
        return (_space_to_depth_conv if is_stem else plain_conv)(x, kernel, stride, padding)
    if len(kernel) == 1 or x.shape[-1] < _FEWEST_CHANNELS or (stride > 1 and max(x.shape[:2]) > _LARGEST_STRIDED_MAP):
        return _unfolded_conv(x, kernel, stride, padding)
    if max(x.shape[:2]) <= _LARGEST_MAP:
        return winograd.convolve(x, kernel, stride, padding)
    return jax.checkpoint(_unfolded_conv, static_argnums=(2, 3))(x, kernel, stride, padding)  # too large to keep
