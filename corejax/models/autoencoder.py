"""The AlexNet autoencoder of Grant et al. 2024 (section 2.1.5), padded so that it takes any input size."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from corejax.models.layers import BatchNorm, Conv

_STRIDE = 4
# Each convolution's width, its kernel size, and whether it is pooled.
_CONVS = ((96, 11, True), (256, 5, True), (384, 3, False), (384, 3, False), (256, 3, True))


def _map_sizes(input_px: int) -> list[int]:
    """The side of the map that each convolution puts out, and then of the last pooled one."""
    sizes = [-(-input_px // _STRIDE)]
    for _, _, pooled in _CONVS:
        sizes.append(-(-sizes[-1] // 2) if pooled else sizes[-1])
    return sizes


def _hidden_layers(x: jax.Array, input_px: int, train: bool) -> jax.Array:
    """AlexNet's two layers of 4,096 units, narrower where a small input leaves little to connect."""
    for _ in range(2):
        x = nn.Dense(min(4096, 512 * _map_sizes(input_px)[-1] ** 2), use_bias=False, dtype=x.dtype)(x)
        x = nn.relu(BatchNorm()(x, train))
    return x


class AlexNet(nn.Module):
    """Normalised images [N, H, W, 3] -> a list of the last hidden layer [N, C], float32."""

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> list[jax.Array]:
        x = images.transpose(1, 2, 0, 3)
        for i, (width, kernel_size, pooled) in enumerate(_CONVS):
            x = nn.relu(BatchNorm(pool=pooled)(x, train, Conv(width, kernel_size, 1 if i else _STRIDE)))
        x = x.transpose(2, 0, 1, 3).reshape(len(images), -1)
        return [_hidden_layers(x, images.shape[1], train).astype(jnp.float32)]


class Decoder(nn.Module):
    """AlexNet in reverse: latents [N, D] -> normalised images [N, px, px, 3]."""

    input_px: int

    @nn.compact
    def __call__(self, latents: jax.Array, train: bool = False) -> jax.Array:
        n, sizes = len(latents), _map_sizes(self.input_px)
        x = nn.Dense(sizes[-1] ** 2 * _CONVS[-1][0], dtype=latents.dtype)(_hidden_layers(latents, self.input_px, train))
        x = nn.relu(x).reshape(n, sizes[-1], sizes[-1], -1).transpose(1, 2, 0, 3)
        for i, (_, kernel_size, pooled) in reversed(list(enumerate(_CONVS))):
            if pooled:
                x = x.repeat(2, axis=0).repeat(2, axis=1)[: sizes[i], : sizes[i]]
            if i:
                x = nn.relu(BatchNorm()(x, train, Conv(_CONVS[i - 1][0], kernel_size)))
        # A transposed 12 x 12 convolution of stride 4, as 3 x 3 ones for each of its 16 phases.
        x = Conv(_STRIDE * _STRIDE * 3, 3, use_bias=True)(x).reshape(sizes[0], sizes[0], n, _STRIDE, _STRIDE, 3)
        x = x.transpose(2, 0, 3, 1, 4, 5).reshape(n, sizes[0] * _STRIDE, sizes[0] * _STRIDE, 3)
        return x[:, : self.input_px, : self.input_px]
