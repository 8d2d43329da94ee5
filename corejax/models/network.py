"""A backbone with the head that its objective needs."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from corejax import hardware
from corejax.models.autoencoder import AlexNet, Decoder
from corejax.models.dinov2 import DinoV2
from corejax.models.resnet import BLOCKS, ResNet

Variables = dict[str, Any]  # "params" and "batch_stats"
_OTHER_BACKBONES = {"alexnet": AlexNet, "dinov2": DinoV2}


class Outputs(NamedTuple):
    """What a network computes, in float32. Under `jit`, the part that goes unused costs nothing."""

    embedding: jax.Array  # [N, D]: the latent layer if there is one, or else the stages' pooled features
    head: jax.Array  # projections or logits [N, head[-1]], or an autoencoder's images


class Network(nn.Module):
    """Images [N, px, px, 3], from 0 to 1 -> `Outputs`."""

    arch: str
    input_px: int
    latent_size: int | None = None
    head: tuple[int, ...] = ()  # the widths of an MLP; alexnet has its decoder instead
    width_px: int | None = None  # of the input, if it is not square
    stages: tuple[int, ...] = ()  # those that the embedding joins (default: all)
    probe: int = 0  # classes of a linear layer on the embedding, in place of the MLP
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)  # ImageNet's
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    dtype: Any = None  # default: the device's

    @property
    def compute_dtype(self) -> Any:
        """The precision of the backbone's arithmetic."""
        return self.dtype or hardware.compute_dtype()

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> Outputs:
        dtype, mean, std = self.compute_dtype, jnp.array(self.mean), jnp.array(self.std)
        backbone = (
            ResNet(self.arch, name="backbone") if self.arch in BLOCKS else _OTHER_BACKBONES[self.arch](name="backbone")
        )
        stages = backbone(((images - mean) / std).astype(dtype), train)
        x, embedding = stages[-1], jnp.concatenate([stages[i] for i in self.stages] or stages, axis=1)
        if self.latent_size:
            x = embedding = nn.Dense(self.latent_size, name="latent")(x)
        if self.arch == "alexnet":
            return Outputs(embedding, Decoder(self.input_px, name="decoder")(x.astype(dtype), train) * std + mean)
        if self.probe:
            return Outputs(embedding, nn.Dense(self.probe, name="probe", precision="highest")(embedding))
        for i, width in enumerate(self.head):
            x = nn.Dense(width, name=f"head{i}")(nn.relu(x) if i else x)
        return Outputs(embedding, x)

    def describe(self) -> dict[str, Any]:
        """The JSON that `from_description` rebuilds this from."""
        names = {field.name for field in dataclasses.fields(self)} - {"parent", "name", "dtype"}
        return {name: getattr(self, name) for name in sorted(names)}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Network":
        """The network that `describe` described."""
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in description.items()}
        return cls(**fields)
