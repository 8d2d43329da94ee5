"""Rewrites of the layers that XLA runs slowly on a CPU. Each is tested against its plain form."""

import jax
import jax.numpy as jnp

from corejax import hardware


def is_rewritten(x: jax.Array) -> bool:
    """Whether the layers take their CPU forms for this input."""
    return not hardware.is_accelerated() and x.dtype == jnp.float32
