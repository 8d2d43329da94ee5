"""DINOv2-small (Oquab et al. 2023, arXiv:2304.07193), a vision transformer that we use frozen."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

TOKEN_PX = 14
_WIDTH, _HEADS, _BLOCKS, _TRAINED_GRID = 384, 6, 12, 37


def _bicubic(size: int) -> np.ndarray:
    """[size, 37]: PyTorch's bicubic resampling, whose kernel differs from JAX's."""
    centres = (np.arange(size) + 0.5) * _TRAINED_GRID / size - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(taps - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("st,stg->sg", weights, taps.clip(0, _TRAINED_GRID - 1)[..., None] == np.arange(_TRAINED_GRID))


class Block(nn.Module):
    """Self-attention and an MLP, each scaled and added to the tokens [N, T, 384]."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def dense(width: int, name: str, y: jax.Array) -> jax.Array:
            return nn.Dense(width, dtype=x.dtype, name=name)(y.reshape(-1, y.shape[-1])).reshape(*y.shape[:2], width)

        def scaled(name: str, y: jax.Array) -> jax.Array:
            return y * self.param(name, nn.initializers.ones, (_WIDTH,)).astype(y.dtype)

        y = nn.LayerNorm(dtype=x.dtype, name="norm1")(x)
        q, k, v = (
            dense(_WIDTH, name, y).reshape(*x.shape[:2], _HEADS, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        attention = jax.nn.softmax((q / 8 @ k.swapaxes(2, 3)).astype(jnp.float32)).astype(x.dtype)
        x += scaled("layer_scale1", dense(_WIDTH, "output", (attention @ v).swapaxes(1, 2).reshape(x.shape)))
        y = dense(4 * _WIDTH, "fc1", nn.LayerNorm(dtype=x.dtype, name="norm2")(x))
        return x + scaled("layer_scale2", dense(_WIDTH, "fc2", y * (1 + jax.lax.erf(y * 0.5**0.5)) / 2))


class DinoV2(nn.Module):
    """Normalised images [N, H, W, 3] -> the mean token after each of 12 blocks, then the final class token.

    Each is [N, 384], float32. Pixels past the last whole token of 14 px are not seen.
    """

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> list[jax.Array]:
        n, rows, columns = len(images), images.shape[1] // TOKEN_PX, images.shape[2] // TOKEN_PX
        x = images[:, : rows * TOKEN_PX, : columns * TOKEN_PX].reshape(n, rows, TOKEN_PX, columns, TOKEN_PX * 3)
        x = nn.Dense(_WIDTH, dtype=x.dtype, name="projection")(x.swapaxes(2, 3).reshape(n, rows * columns, -1))
        first = self.param("cls_token", nn.initializers.zeros, (1, 1, _WIDTH))
        places = self.param("position_embeddings", nn.initializers.zeros, (1, 1 + _TRAINED_GRID**2, _WIDTH))
        grid = places[0, 1:].reshape(_TRAINED_GRID, _TRAINED_GRID, _WIDTH)
        grid = jnp.einsum("ri,cj,ijd->rcd", _bicubic(rows), _bicubic(columns), grid).reshape(-1, _WIDTH)
        x = jnp.concatenate([jnp.tile(first + places[:, :1], (n, 1, 1)), x + grid], axis=1).astype(images.dtype)
        stages = []
        for i in range(_BLOCKS):
            x = Block(name=f"layer_{i}")(x)
            stages.append(x[:, 1:].mean(1, dtype=jnp.float32))
        return [*stages, nn.LayerNorm(name="layernorm")(x[:, 0]).astype(jnp.float32)]
