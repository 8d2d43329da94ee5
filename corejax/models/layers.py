"""The layers that hold variables, over feature maps [H, W, N, C]."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from corejax.models.convolution import conv
from corejax.models.cpu.broadcasting import widened
from corejax.models.normalisation import affine, batch_norm, gain_and_offset, pooled_batch_norm
from corejax.models.pooling import max_pool


@jax.custom_jvp
def output_relu(x: jax.Array) -> jax.Array:
    """ReLU whose gradient reads its output. XLA would otherwise compute x again, from all that was added up in it."""
    return nn.relu(x)


@output_relu.defjvp
def _output_relu_jvp(inputs: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    y = jax.lax.optimization_barrier(nn.relu(*inputs))
    return y, jnp.where(y > 0, *tangents, 0)


class Conv(nn.Module):
    """A square convolution that keeps the map's size, apart from its stride.

    On a 1 x 1 map, all of a kernel but its centre would only see padding, so only that is kept. At 32 px the rest
    would be more than half of ResNet-18's weights.
    """

    features: int
    kernel_size: int
    stride: int = 1
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, gain: jax.Array | None = None) -> jax.Array:
        """`gain` scales each output channel, by way of the kernel."""
        size = 1 if x.shape[:2] == (1, 1) else self.kernel_size
        kernel = self.param("kernel", nn.initializers.he_normal(), (size, size, x.shape[-1], self.features))
        x = conv(x, (kernel if gain is None else kernel * gain).astype(x.dtype), self.stride, size // 2)
        return x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype) if self.use_bias else x


class BatchNorm(nn.Module):
    """Batch normalisation over the last axis with PyTorch's constants, and then max-pooling if `pool`."""

    pool: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, train: bool, convolution: Conv | None = None) -> jax.Array:
        """Normalises x, or `convolution(x)`.

        For inference the gain goes into the convolution's kernel. cuDNN then adds the offset and any residual, and
        applies ReLU, before it writes the map.
        """
        shape = (convolution.features if convolution else x.shape[-1],)
        scale, bias = self.param("scale", nn.initializers.ones, shape), self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        if not train:
            gain, offset = gain_and_offset(scale, bias, (running_mean.value, running_var.value))
            if not convolution:
                return max_pool(affine(x, gain, offset)) if self.pool else affine(x, gain, offset)
            x = max_pool(convolution(x, gain)) if self.pool else convolution(x, gain)
            return x + widened(x, offset)[0].astype(x.dtype)
        x = convolution(x) if convolution else x
        count = x.size // shape[0]
        x, (mean, var) = (pooled_batch_norm if self.pool else batch_norm)(x, scale, bias)
        running_mean.value += 0.1 * (mean - running_mean.value)
        running_var.value += 0.1 * (var * (count / max(count - 1, 1)) - running_var.value)
        return x
