"""DINOv2-small (Oquab et al. 2023, arXiv:2304.07193), a vision transformer that we use frozen."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from corejax import hardware
from corejax.models.texture import texture_pool

TOKEN_PX = 14
WIDTH, _HEADS, _BLOCKS, _TRAINED_GRID = 384, 6, 12, 37


def _bicubic(size: int) -> np.ndarray:
    """[size, 37]: PyTorch's bicubic resampling, whose kernel differs from JAX's."""
    centres = (np.arange(size) + 0.5) * _TRAINED_GRID / size - 0.5
    sources = np.floor(centres)[:, None] + np.arange(-1, 3)
    d = np.abs(sources - centres[:, None])
    weights = np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, -0.75 * (((d - 5) * d + 8) * d - 4))
    return np.einsum("st,stg->sg", weights, sources.clip(0, _TRAINED_GRID - 1)[..., None] == np.arange(_TRAINED_GRID))


def attend(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Attention over [N, tokens, heads, width]. Where cuDNN can fuse it, its matrices are never written out."""
    if query.dtype == jnp.bfloat16 and hardware.has_fused_attention():
        return jax.nn.dot_product_attention(query, key, value, implementation="cudnn")
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    weights = jax.nn.softmax((query / query.shape[-1] ** 0.5 @ key.mT).astype(jnp.float32))
    return (weights.astype(value.dtype) @ value).swapaxes(1, 2)


def _gelu(x: jax.Array) -> jax.Array:
    """The tanh form is off by less than bfloat16's rounding, and cuBLAS applies it as it writes a product."""
    if x.dtype == jnp.bfloat16 and hardware.is_accelerated():
        return nn.gelu(x, approximate=True)
    wide = x.astype(jnp.float32)
    return (wide * (1 + jax.lax.erf(wide * 0.5**0.5)) / 2).astype(x.dtype)


class Dense(nn.Module):
    """A linear layer in its input's precision. `gain` scales each output, by way of the weights."""

    features: int

    @nn.compact
    def __call__(self, x: jax.Array, gain: jax.Array | float = 1) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return x @ (kernel * gain).astype(x.dtype) + (bias * gain).astype(x.dtype)


class Block(nn.Module):
    """Self-attention and an MLP, each scaled and added to the tokens.

    All images' tokens are the rows of one matrix [N * tokens, 384], so that XLA has no reason to transpose them.
    """

    tokens: int  # of one image

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale1, scale2 = (self.param(f"layer_scale{i}", nn.initializers.ones, (WIDTH,)) for i in (1, 2))
        y = nn.LayerNorm(dtype=x.dtype, name="norm1")(x)
        heads = (-1, self.tokens, _HEADS, WIDTH // _HEADS)
        y = attend(*(Dense(WIDTH, name=name)(y).reshape(heads) for name in ("query", "key", "value")))
        x += Dense(WIDTH, name="output")(y.reshape(x.shape), scale1)
        y = Dense(4 * WIDTH, name="fc1")(nn.LayerNorm(dtype=x.dtype, name="norm2")(x))
        return x + Dense(WIDTH, name="fc2")(_gelu(y), scale2)


class DinoV2(nn.Module):
    """Normalised images [N, H, W, 3] -> the mean token after each of 12 blocks, then the final class token.

    Each is [N, 384], float32. Pixels past the last whole token of 14 px are not seen. With `token_blocks`, it gives
    every token after each of those blocks instead, as [N, rows * columns * 384].
    """

    token_blocks: tuple[int, ...] = ()
    texture: bool = False  # whether each block gives `texture_pool`, in place of its mean token

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> list[jax.Array]:
        n, rows, columns = len(images), images.shape[1] // TOKEN_PX, images.shape[2] // TOKEN_PX
        x = images[:, : rows * TOKEN_PX, : columns * TOKEN_PX].reshape(n, rows, TOKEN_PX, columns, TOKEN_PX * 3)
        x = nn.Dense(WIDTH, dtype=x.dtype, name="projection")(x.swapaxes(2, 3).reshape(n, rows * columns, -1))
        first = self.param("cls_token", nn.initializers.zeros, (1, 1, WIDTH))
        places = self.param("position_embeddings", nn.initializers.zeros, (1, 1 + _TRAINED_GRID**2, WIDTH))
        grid = places[0, 1:].reshape(_TRAINED_GRID, _TRAINED_GRID, WIDTH)
        grid = jnp.einsum("ri,cj,ijd->rcd", _bicubic(rows), _bicubic(columns), grid).reshape(-1, WIDTH)
        x = jnp.concatenate([jnp.tile(first + places[:, :1], (n, 1, 1)), x + grid], axis=1).astype(images.dtype)
        stages, tokens = [], []
        for i in range(_BLOCKS):
            x = Block(x.shape[1], name=f"layer_{i}")(x.reshape(-1, WIDTH)).reshape(x.shape)
            stages.append(texture_pool(x[:, 1:]) if self.texture else x[:, 1:].mean(1, dtype=jnp.float32))
            tokens.append(x[:, 1:].reshape(n, -1))
        if self.token_blocks:
            return [tokens[i] for i in self.token_blocks]
        return [*stages, nn.LayerNorm(name="layernorm")(x[:, 0]).astype(jnp.float32)]


# What turns the names of our variables into those of Hugging Face's model.
TORCH_RENAMES = (
    (r"^(?=cls_token|position_embeddings)", "embeddings."),
    (r"^(?=projection)", "embeddings.patch_embeddings."),
    (r"^(?=layer_)", "encoder."),
    (r"(?=query|key|value)", "attention.attention."),
    (r"output", "attention.output.dense"),
    (r"(?=fc\d)", "mlp."),
    (r"(?<=layer_scale\d)", ".lambda1"),
)
