"""Keeping a network's large maps in the CPU's cache."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax import lax

from corejax import hardware

_CACHED_PIXELS = 200_000


def cached_images(px: int) -> int:
    """How many images of this height a CPU's cache holds the first maps of: a power of two."""
    return 2 ** int(np.clip(np.log2(_CACHED_PIXELS / px**2), 2, 7))


def in_cached_chunks(layers: Callable[[Any, jax.Array], Any], module: nn.Module, images: jax.Array) -> Any:
    """`layers(module, images)` for inference; in float32, a few images at a time. Results have the batch first."""
    chunk = cached_images(images.shape[1])
    if hardware.is_accelerated() or images.dtype != np.float32 or len(images) <= chunk or len(images) % chunk:
        return layers(module, images)
    in_turn = nn.scan(lambda scanned, _, part: (None, layers(scanned, part)), variable_broadcast=True)
    results = in_turn(module, None, images.reshape(-1, chunk, *images.shape[1:]))[1]
    return jax.tree.map(lambda y: lax.collapse(y, 0, 2), results)
