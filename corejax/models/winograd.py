"""Convolution as a few matrix products, by Winograd's minimal filtering (Lavin & Gray 2016, arXiv:1509.09308).

Along one axis, a convolution is `output @ ((kernel @ w) * (input @ x))` for three constant matrices. With
feature maps laid out as [height, width, batch, channel], each of these acts on a leading axis, so the
whole convolution and its gradients are plain matrix products, which XLA runs near the CPU's peak.
Padding, tiling and stride are folded into the matrices.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)  # more points save more products, but cost float32 too many digits


class Plan(NamedTuple):
    """One axis of a convolution, cut into tiles that each take the same number of products."""

    input: np.ndarray  # [products, tiles, input size]
    kernel: np.ndarray  # [products, live taps]
    output: np.ndarray  # [products, tiles, output size]
    taps: slice  # the others only ever see padding


def _toom_cook(outputs: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The input, kernel and output matrices that correlate with `outputs + taps - 1` products."""
    products = outputs + taps - 1
    if taps == 1:
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)

    def evaluate(terms: int) -> np.ndarray:  # a polynomial, at the points and at infinity
        return np.vstack([np.vander(_POINTS[: products - 1], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluate(products)).T, evaluate(taps), evaluate(outputs)


def _tiled(size: int, out_size: int, taps: slice, stride: int, padding: int, tile: int) -> Plan:
    """A strided convolution is a sum of unstrided ones, each over one phase of the input."""
    live, tiles = np.arange(taps.start, taps.stop), -(-out_size // tile)
    inputs, kernels, outputs = [], [], []
    for phase in (live[start::stride] for start in range(min(stride, len(live)))):
        b, g, a = _toom_cook(tile, len(phase))
        first = np.arange(tiles)[:, None] * tile
        read = (first + np.arange(len(b))) * stride + phase[0] - padding
        inputs.append(np.einsum("pi,tis->pts", b, read[..., None] == np.arange(size)))
        outputs.append(np.einsum("pi,tis->pts", a, (first + np.arange(tile))[..., None] == np.arange(out_size)))
        kernels.append(g @ (phase[:, None] == live))
    return Plan(np.concatenate(inputs), np.concatenate(kernels), np.concatenate(outputs), taps)


@functools.cache
def plan(size: int, taps: int, stride: int, padding: int) -> Plan:
    """The plan with the fewest products."""
    out_size = (size + 2 * padding - taps) // stride + 1
    live = slice(max(0, padding - (out_size - 1) * stride), min(taps, size + padding))
    if (size, out_size, stride, live.stop - live.start) == (2, 2, 1, 3):
        b, g, a = _toom_cook(2, 2)  # slide the two pixels over the three taps: 3 products, not 4
        return Plan(g[:, None], b, a[:, None, ::-1], live)
    longest = -(-(live.stop - live.start) // stride)
    tiles = range(1, min(4, len(_POINTS) + 2 - longest) + 1)
    plans = [_tiled(size, out_size, live, stride, padding, tile) for tile in tiles]
    return min(plans, key=lambda p: (p.input.shape[1] + 0.1) * len(p.input))  # 0.1: the kernel's own transform


def _apply(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix @ x` over any leading axes of x."""
    if matrix.shape[0] == matrix.shape[1] and np.array_equal(matrix, np.eye(len(matrix))):
        return x
    return jnp.broadcast_to(matrix.astype(np.float32), x.shape[:-2] + matrix.shape) @ x


def convolve(x: jax.Array, kernel: jax.Array, stride: int, padding: int) -> jax.Array:
    """[H, W, N, C] float32 with a [k, k, C, O] kernel -> [H', W', N, O]."""
    height, width, n, channels = x.shape
    rows, columns = (plan(size, len(kernel), stride, padding) for size in (height, width))
    (p, t, out_height), (q, u, out_width) = rows.output.shape, columns.output.shape
    kernel = kernel[rows.taps, columns.taps]
    kernel = _apply(np.kron(rows.kernel, columns.kernel), kernel.reshape(-1, channels * kernel.shape[-1]))
    kernel = kernel.reshape(p * q, channels, -1)
    if height * width <= 36 or t * u == 1:  # both axes at once
        forward, back = (np.einsum("pth,quw->pqtuhw", r, c).reshape(p * q * t * u, -1) for r, c in
                         [(rows.input, columns.input), (rows.output, columns.output)])  # fmt: skip
        x = _apply(forward, x.reshape(height * width, -1)).reshape(p * q, -1, channels)
        return _apply(back.T, (x @ kernel).reshape(len(back), -1)).reshape(out_height, out_width, n, -1)
    x = _apply(rows.input.swapaxes(0, 1).reshape(-1, height), x.reshape(height, -1))
    x = _apply(columns.input.reshape(-1, width), x.reshape(t * p, width, -1))
    x = x.reshape(t, p * q, u * n, channels) @ jnp.broadcast_to(kernel, (t, *kernel.shape))
    x = _apply(columns.output.reshape(-1, out_width).T, x.reshape(t * p, q * u, -1))
    x = _apply(rows.output.swapaxes(0, 1).reshape(-1, out_height).T, x.reshape(t * p, -1))
    return x.reshape(out_height, out_width, n, -1)
