"""Broadcasting a value for each channel over a map."""

import jax
import jax.numpy as jnp

from corejax import hardware


def widened(x: jax.Array, *values: jax.Array) -> list[jax.Array]:
    """Values [C] that are about to be broadcast over x.

    XLA does not vectorise a float32 loop that broadcasts over channels and then reshapes. So one whole row of the map
    is written out first, by a matrix product, which it cannot fuse.
    """
    if hardware.is_accelerated() or x.dtype != jnp.float32 or x.ndim < 4 or len(x) <= 2:
        return list(values)
    halves = jnp.full((x.shape[1] * x.shape[2], 2), 0.5)
    return [(halves @ jnp.stack([v, v])).reshape(x.shape[1:]) for v in values]
