"""Texture as the covariances of a map's channels, after bilinear pooling (Lin et al. 2015, arXiv:1504.07889)."""

import jax
import jax.numpy as jnp
import numpy as np

COVARIANCES = 3072  # of each map. All of them would score no higher, and fill the memory on a large set


def texture_pool(x: jax.Array) -> jax.Array:
    """[N, places, C] -> float32 [N, C + 3072]: the means, and signed roots of covariances with the next channels."""
    mean, channels = x.mean(1, dtype=jnp.float32), np.arange(x.shape[2])
    centred = x - mean[:, None].astype(x.dtype)
    covariance = jnp.matmul(centred.mT, centred, preferred_element_type=jnp.float32) / x.shape[1]
    partners = (channels + np.arange(COVARIANCES // len(channels))[:, None]) % len(channels)
    some = covariance[:, channels, partners].reshape(len(x), -1)
    return jnp.concatenate([mean, jnp.sign(some) * jnp.sqrt(jnp.abs(some))], axis=1)
