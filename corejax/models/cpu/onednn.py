"""Convolution of bfloat16 maps [H, W, N, C] and its gradients, each in a form that XLA hands to oneDNN.

XLA only does so for forward convolutions with channels last. A map is such an input as it stands, if it is taken for
one volume whose third axis is the batch. oneDNN's inner loop then runs along the batch, and skips all padding.
"""

import functools

import jax
import jax.numpy as jnp
from jax import lax

Pair = tuple[int, int]  # down the map, and across it


def _correlate(
    x: jax.Array, kernel: jax.Array, before: Pair, count: Pair, strides: Pair = (1, 1), spacing: Pair = (1, 1)
) -> jax.Array:
    """`count` outputs, of which the first starts `before` pixels outside x. `spacing` is that of the kernel."""
    reached = [(count[a] - 1) * strides[a] + (kernel.shape[a] - 1) * spacing[a] + 1 - before[a] for a in (0, 1)]
    volume = lax.conv_general_dilated(
        x[None],
        kernel[:, :, None],
        (*strides, 1),
        [(before[a], max(reached[a] - x.shape[a], 0)) for a in (0, 1)] + [(0, 0)],  # XLA keeps negative ones to itself
        rhs_dilation=(*spacing, 1),
        dimension_numbers=("NDHWC", "DHWIO", "NDHWC"),
    )
    volume = lax.optimization_barrier(volume)  # or XLA appends later sums, some of which oneDNN runs very slowly
    return volume[0, : count[0], : count[1]]


def _pair(values: list[int]) -> Pair:
    return values[0], values[1]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def convolve(x: jax.Array, kernel: jax.Array, strides: Pair, padding: Pair) -> jax.Array:
    """[H, W, N, C] with a [k, l, C, O] kernel -> [H', W', N, O]."""
    count = [(x.shape[a] + 2 * padding[a] - kernel.shape[a]) // strides[a] + 1 for a in (0, 1)]
    return _correlate(x, kernel, padding, _pair(count), strides)


def _input_gradient(grad: jax.Array, x: jax.Array, kernel: jax.Array, strides: Pair, padding: Pair) -> jax.Array:
    """Each phase of the input meets only some places of a strided kernel, so each has its own convolution."""
    flipped, count = kernel[::-1, ::-1].swapaxes(2, 3), _pair([-(-x.shape[a] // strides[a]) for a in (0, 1)])

    def phase(*offsets: int) -> jax.Array:
        (above, row), (left, column) = (
            divmod(kernel.shape[a] - 1 - padding[a] - offsets[a], strides[a]) for a in (0, 1)
        )
        places = lax.optimization_barrier(flipped[row :: strides[0], column :: strides[1]])  # hides the flip from XLA
        return _correlate(grad, places, (above, left), count)

    phases = jnp.stack([jnp.stack([phase(a, b) for b in range(strides[1])], 2) for a in range(strides[0])], 1)
    return phases.reshape(count[0] * strides[0], -1, *x.shape[2:])[: x.shape[0], : x.shape[1]]


def _backward(strides: Pair, padding: Pair, saved: tuple[jax.Array, ...], grad: jax.Array) -> tuple[jax.Array, ...]:
    """For the kernel's gradient, batch and channels swap roles, and the output's gradient slides over the input."""
    x, kernel = saved
    kernel_grad = _correlate(x.swapaxes(2, 3), grad, padding, _pair(list(kernel.shape)), spacing=strides)
    return _input_gradient(grad, x, kernel, strides, padding), kernel_grad


convolve.defvjp(lambda x, kernel, *form: (convolve(x, kernel, *form), (x, kernel)), _backward)
