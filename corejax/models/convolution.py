"""Convolution of feature maps [H, W, N, C]. Each rewrite is tested against the plain form."""

import functools

import jax
from jax import lax

from corejax import hardware
from corejax.models.cpu.convolution import conv_by_products
from corejax.models.maps import FEWEST_CHANNELS, pad_axis


def plain_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """XLA's own convolution."""
    layout = ("HWNC", "HWIO", "HWNC")
    return lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout)


def _space_to_depth_conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """A strided convolution of an image, as an unstrided one over its blocks of stride x stride pixels.

    A block's pixels become channels, of which tensor cores need a multiple of eight.
    """
    kernel_size, channels = -(-len(kernel) // stride), x.shape[-1]
    spare = next(n for n in range(FEWEST_CHANNELS) if stride**2 * (channels + n) % FEWEST_CHANNELS == 0)

    def blocks(y: jax.Array, before: int, rows: int, columns: int) -> jax.Array:
        for axis, count in enumerate((rows, columns)):
            y = pad_axis(y, before, count * stride - before - y.shape[axis], 0, axis)
        y = pad_axis(y, 0, spare, 0, 3).reshape(rows, stride, columns, stride, y.shape[2], -1)
        return y.transpose(0, 2, 4, 1, 3, 5).reshape(rows, columns, y.shape[4], -1)

    rows, columns = ((size + 2 * padding - len(kernel)) // stride + kernel_size for size in x.shape[:2])
    kernel = blocks(kernel.swapaxes(2, 3), 0, kernel_size, kernel_size).swapaxes(2, 3)
    return plain_conv(blocks(x, padding, rows, columns), kernel, 1, 0)


@functools.partial(jax.jit, static_argnums=(2, 3))  # layers of one shape are traced once
def conv(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """[H, W, N, C] with a [k, k, C, O] kernel -> [H', W', N, O]."""
    if not hardware.is_accelerated():
        return conv_by_products(x, kernel, stride, padding)
    if len(kernel) == 1:  # subsample first, so that the gradient is no larger than the output
        return plain_conv(lax.slice(x, (0,) * 4, x.shape, (stride, stride, 1, 1)), kernel, 1, 0)
    is_stem = stride > 1 and x.shape[-1] < FEWEST_CHANNELS
    return (_space_to_depth_conv if is_stem else plain_conv)(x, kernel, stride, padding)
