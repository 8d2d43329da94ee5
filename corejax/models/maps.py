"""Feature maps, laid out as [height, width, batch, channel]. On an accelerator, XLA picks their order in memory."""

import jax
import numpy as np
from jax import lax

FEWEST_CHANNELS = 8  # that fill a vector, or a tensor core's row


def shifts(x: jax.Array, kernel_size: int, stride: int, axis: int) -> list[jax.Array]:
    """What each place in a window sees as the window slides along one axis."""
    return [
        lax.slice_in_dim(x, offset, x.shape[axis] - kernel_size + offset + 1, stride, axis)
        for offset in range(kernel_size)
    ]


def pad_axis(x: jax.Array, before: int, after: int, value: float, axis: int) -> jax.Array:
    """Pad one axis. A negative width cuts it."""
    widths = [(before, after, 0) if a == axis else (0, 0, 0) for a in range(x.ndim)]
    return lax.pad(x, np.array(value, x.dtype), widths)
