"""Convolution as matrix products, which XLA runs near the CPU's peak."""

import functools

import jax
import jax.numpy as jnp
from jax import lax

from corejax.models.cpu import onednn, winograd
from corejax.models.maps import FEWEST_CHANNELS, pad_axis

_LARGEST_MAP, _LARGEST_STRIDED_MAP = 64, 6  # past these, Winograd's transforms cost more than they save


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


def _joined_rows(x: jax.Array, kernel_size: int, stride: int, padding: int) -> jax.Array:
    """An image with each window's row as its channels. Its own three are too few to copy or multiply quickly."""
    return lax.optimization_barrier(jnp.concatenate(_phased_shifts(x, kernel_size, stride, padding, 1), -1))


def _unfolded_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """One matrix product over every window."""
    shifts = functools.partial(_phased_shifts, kernel_size=len(kernel), stride=stride, padding=padding)
    if x.shape[-1] < FEWEST_CHANNELS:
        windows = shifts(_joined_rows(x, len(kernel), stride, padding), axis=0)
    else:
        windows = [window for rows in shifts(x, axis=0) for window in shifts(rows, axis=1)]
    x = jnp.concatenate(windows, -1)
    return (x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)).reshape(*x.shape[:3], -1)


def _onednn_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    if len(kernel) == 1 and stride > 1:
        x = _phased_shifts(_phased_shifts(x, 1, stride, 0, 0)[0], 1, stride, 0, 1)[0]
        stride = 1
    if x.shape[-1] >= FEWEST_CHANNELS:
        return onednn.convolve(x, kernel, (stride, stride), (padding, padding))
    rows = _joined_rows(x, len(kernel), stride, padding)
    return onednn.convolve(rows, kernel.reshape(len(kernel), 1, rows.shape[-1], -1), (stride, 1), (padding, 0))


def conv_by_products(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """By Winograd's method where that pays, and otherwise by unfolding the windows."""
    if x.dtype == jnp.bfloat16:
        return _onednn_conv(x, kernel, stride, padding)
    if len(kernel) == 1 or x.shape[-1] < FEWEST_CHANNELS or (stride > 1 and max(x.shape[:2]) > _LARGEST_STRIDED_MAP):
        return _unfolded_conv(x, kernel, stride, padding)
    if max(x.shape[:2]) <= _LARGEST_MAP:
        return winograd.convolve(x, kernel, stride, padding)
    return jax.checkpoint(_unfolded_conv, static_argnums=(2, 3))(x, kernel, stride, padding)  # too large to keep
