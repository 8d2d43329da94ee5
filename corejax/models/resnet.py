"""ResNet-18 and ResNet-50 (He et al. 2016, arXiv:1512.03385), with torchvision's layer names."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from corejax.models.layers import BatchNorm, Conv, max_pool

BLOCKS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}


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
        for i, (features, taps, stride) in enumerate(convs, 1):
            y = Conv(features, taps, stride, name=f"conv{i}")(y if i == 1 else nn.relu(y))
            y = BatchNorm(name=f"bn{i}")(y, train)
        if x.shape != y.shape:
            x = Conv(y.shape[-1], 1, self.stride, name="downsample_0")(x)
            x = BatchNorm(name="downsample_1")(x, train)
        return nn.relu(x + y)


class ResNet(nn.Module):
    """Normalised images [N, H, W, 3] -> the mean over space of the stem and of each stage, each [N, C] float32."""

    arch: str = "resnet18"

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> list[jax.Array]:
        x = Conv(64, 7, 2, name="conv1")(images.transpose(1, 2, 0, 3))
        x = nn.relu(max_pool(BatchNorm(name="bn1")(x, train)))  # the same as pooling last, on a quarter of the map
        maps = [x]
        for stage, blocks in enumerate(BLOCKS[self.arch]):
            for i in range(blocks):
                stride = 2 if stage and not i else 1
                x = Block(64 << stage, stride, self.arch == "resnet50", name=f"layer{stage + 1}_{i}")(x, train)
            maps.append(x)
        return [x.mean((0, 1), dtype=jnp.float32) for x in maps]
