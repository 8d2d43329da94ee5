"""ResNet-18 and ResNet-50 (He et al. 2016, arXiv:1512.03385), with torchvision's layer names."""

import flax.linen as nn
import jax

from corejax.models.cpu.cache import in_cached_chunks
from corejax.models.layers import BatchNorm, Conv, output_relu
from corejax.models.pooling import mean_pool
from corejax.models.texture import texture_pool

_LARGE_STAGES = 2  # the first stages, whose maps take more memory than their kernels


def first_layers(stages: int) -> tuple[str, ...]:
    """How the names start of the stem's layers, and of the blocks of this many stages."""
    return "conv1", "bn1", *(f"layer{stage + 1}_" for stage in range(stages))


class Block(nn.Module):
    """A residual block: two 3 x 3 convolutions, or a bottleneck of three."""

    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.bottleneck:
            convs = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            convs = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for i, (features, kernel_size, stride) in enumerate(convs, 1):
            conv = Conv(features, kernel_size, stride, name=f"conv{i}")
            y = BatchNorm(name=f"bn{i}")(y if i == 1 else nn.relu(y), train, conv)
        if x.shape != y.shape:
            x = BatchNorm(name="downsample_1")(x, train, Conv(y.shape[-1], 1, self.stride, name="downsample_0"))
        return output_relu(x + y)


class ResNet(nn.Module):
    """Normalised images [N, H, W, 3] -> the mean over space of the stem and of each stage, each [N, C] float32."""

    blocks: tuple[int, ...] = (2, 2, 2, 2)  # in each stage
    bottleneck: bool = False
    texture: bool = False  # whether each stage after the stem gives `texture_pool`, in place of its mean

    @nn.nowrap
    def _pooled(self, x: jax.Array) -> jax.Array:
        return texture_pool(x.reshape(-1, *x.shape[2:]).swapaxes(0, 1)) if self.texture else mean_pool(x)

    @nn.nowrap
    def _stages(self, x: jax.Array, stages: range, train: bool) -> tuple[jax.Array, list[jax.Array]]:
        pooled = []
        for stage in stages:
            for i in range(self.blocks[stage]):
                stride = 2 if stage and not i else 1
                x = Block(64 << stage, stride, self.bottleneck, name=f"layer{stage + 1}_{i}")(x, train)
            pooled.append(self._pooled(x))
        return x, pooled

    @nn.nowrap
    def _large_maps(self, images: jax.Array, train: bool) -> tuple[jax.Array, list[jax.Array]]:
        x = BatchNorm(pool=True, name="bn1")(images.transpose(1, 2, 0, 3), train, Conv(64, 7, 2, name="conv1"))
        stem = nn.relu(x)  # the same as pooling last, on a quarter of the map
        x, pooled = self._stages(stem, range(_LARGE_STAGES), train)
        return x.transpose(2, 0, 1, 3), [mean_pool(stem), *pooled]

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> list[jax.Array]:
        if train:
            x, pooled = self._large_maps(images, train)
        else:
            x, pooled = in_cached_chunks(lambda resnet, part: resnet._large_maps(part, train), self, images)
        return pooled + self._stages(x.transpose(1, 2, 0, 3), range(_LARGE_STAGES, 4), train)[1]
