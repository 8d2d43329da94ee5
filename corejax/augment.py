"""Augmentation as array functions, run on the device inside the train step.

Crop, resize, flip and blur are linear along each axis, so together they are two small matrix products an image.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from corejax import hardware

__all__ = ["AUGMENTATIONS", "Augment", "Augmentation", "jitter_colour", "resize", "rotate"]

# (key, uint8 images [N, H, W, 3], px) -> a random view of each, float32 [N, px, px, 3], from 0 to 1
Augment = Callable[[jax.Array, jax.Array, int], jax.Array]

_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]], np.float32)


def _resampling(start: jax.Array, span: jax.Array, size: int, out_px: int) -> jax.Array:
    """[N, out_px, size]: antialiased bilinear weights that read `span` pixels from `start`. A negative span flips."""
    step = span[:, None, None] / out_px
    centres = start[:, None, None] + step * (jnp.arange(out_px)[:, None] + 0.5)
    weights = jnp.maximum(0, 1 - jnp.abs(jnp.arange(size) + 0.5 - centres) / jnp.maximum(jnp.abs(step), 1))
    return weights / weights.sum(-1, keepdims=True)


def _blurring(sigma_px: jax.Array, size: int) -> jax.Array:
    """[N, size, size]: Gaussian weights."""
    return jax.nn.softmax(-0.5 * ((jnp.arange(size)[:, None] - jnp.arange(size)) / sigma_px[:, None, None]) ** 2)


def _transform(images: jax.Array, down: jax.Array, across: jax.Array, dtype: DTypeLike) -> jax.Array:
    """Apply one matrix to each image's rows and another to its columns, channel by channel, in `dtype`."""
    n, height, width, channels = images.shape
    planes = images.astype(dtype).transpose(0, 1, 3, 2).reshape(n, height, channels * width)
    planes = (down.astype(dtype) @ planes).reshape(n, -1, width) @ across.astype(dtype).mT
    return planes.reshape(n, down.shape[-2], channels, -1).transpose(0, 1, 3, 2).astype(jnp.float32)


def resize(images: jax.Array, out_px: int, dtype: DTypeLike = jnp.float32) -> jax.Array:
    """uint8 [N, H, W, 3] -> float32 from 0 to 1, `out_px` high and in proportion. Its products run in `dtype`."""
    x = images.astype(jnp.float32) / 255
    _, height, width, _ = x.shape
    if height == out_px:
        return x
    down, across = (
        _resampling(jnp.zeros(1), jnp.full(1, size), size, round(size * out_px / height)) for size in (height, width)
    )
    return _transform(x, jnp.tile(down, (len(x), 1, 1)), across[0], dtype)


def jitter_colour(key: jax.Array, images: jax.Array, strength: float, grey_p: float) -> jax.Array:
    """Brightness, contrast, saturation and hue (with p = 0.8), then grey, as one affine map of each image's colours."""
    draws = jax.random.uniform(key, (6, len(images)))
    change = (2 * draws[:4] - 1) * strength * (draws[4] < 0.8)
    (brightness, contrast, saturation), hue = 1 + 0.8 * change[:3], 0.2 * change[3] * 2 * jnp.pi
    saturation = saturation * (draws[5] >= grey_p)
    cos, sin, zero = saturation * jnp.cos(hue), saturation * jnp.sin(hue), jnp.zeros_like(hue)
    chroma = jnp.stack([zero + 1, zero, zero, zero, cos, -sin, zero, sin, cos], -1).reshape(-1, 3, 3)
    matrix = (brightness * contrast)[:, None, None] * jnp.einsum("ij,njk,kl->nil", np.linalg.inv(_YIQ), chroma, _YIQ)
    offset = (1 - contrast) * brightness * (images.mean((1, 2)) @ _YIQ[0])
    mixed = sum(images[..., c, None] * matrix[:, None, None, :, c] for c in range(3))
    return jnp.clip(mixed + offset[:, None, None, None], 0, 1)


def rotate(images: jax.Array, degrees: jax.Array) -> jax.Array:
    """Turn each image [N, H, W, C] anticlockwise about its centre, by nearest pixel. Edges fill the corners."""
    n, height, width, _ = images.shape
    cos, sin = (f(jnp.deg2rad(degrees))[:, None, None] for f in (jnp.cos, jnp.sin))
    y, x = jnp.arange(height)[:, None] - (height - 1) / 2, jnp.arange(width) - (width - 1) / 2
    rows = jnp.round(cos * y + sin * x + (height - 1) / 2).astype(int).clip(0, height - 1)
    columns = jnp.round(cos * x - sin * y + (width - 1) / 2).astype(int).clip(0, width - 1)
    return jax.vmap(lambda image, r, c: image[r, c])(images, rows, columns)


@dataclass(frozen=True)
class Augmentation:
    """The built-in `Augment`: how a view may differ from its image. The default changes nothing."""

    min_area: float = 1.0  # of the random crop
    jitter: float = 0.0  # as a share of SimCLR's strength
    grey_p: float = 0.0
    blur_p: float = 0.0
    flip_across: bool = False
    flip_down: bool = False
    rotate_deg: float = 0.0
    dtype: Any = None  # of the matrix products (default: the device's)

    def __call__(self, key: jax.Array, images: jax.Array, out_px: int) -> jax.Array:
        """uint8 [N, H, W, 3] -> a random view of each, float32 [N, out_px, out_px, 3], from 0 to 1."""
        dtype = self.dtype or hardware.compute_dtype()
        if self == Augmentation(dtype=self.dtype):
            return resize(images, out_px, dtype)
        key, colour_key = jax.random.split(key)
        area, aspect, top, left, flip_down, flip_across, blurs, sigma, turns, angle = jax.random.uniform(
            key, (10, len(images))
        )
        if self.rotate_deg:
            images = rotate(images, (turns < 0.5) * (2 * angle - 1) * self.rotate_deg)
        area = self.min_area + (1 - self.min_area) * area
        aspect = jnp.minimum(4 / 3, 1 / area) ** (2 * aspect - 1)  # as far from square as still fits

        def along(size: int, share: jax.Array, offset: jax.Array, flipped: jax.Array) -> jax.Array:
            span = size * jnp.sqrt(share)
            start = offset * (size - span)
            weights = _resampling(
                jnp.where(flipped, start + span, start), jnp.where(flipped, -span, span), size, out_px
            )
            if self.blur_p:  # SimCLR's sigma is for 224 px
                blur = _blurring(jnp.where(blurs < self.blur_p, (0.1 + 1.9 * sigma) * out_px / 224, 1e-3), out_px)
                return blur.astype(dtype) @ weights.astype(dtype)
            return weights

        down = along(images.shape[1], area / aspect, top, self.flip_down & (flip_down < 0.5))
        across = along(images.shape[2], area * aspect, left, self.flip_across & (flip_across < 0.5))
        x = images.astype(jnp.float32) / 255
        if self.jitter or self.grey_p:
            x = jitter_colour(colour_key, x, self.jitter, self.grey_p)
        return _transform(x, down, across, dtype)


AUGMENTATIONS = {
    "none": Augmentation(),
    "flips": Augmentation(flip_across=True, flip_down=True),
    "gentle": Augmentation(min_area=0.5, jitter=0.15, flip_across=True, flip_down=True),  # colour tells rocks apart
    "simclr": Augmentation(min_area=0.08, jitter=1.0, grey_p=0.2, blur_p=0.5, flip_across=True),  # Chen et al. 2020
}
