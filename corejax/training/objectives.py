"""What the loop minimises. An objective maps (variables, batch, key) to (loss, (batch_stats, figures to log)).

Objectives compare by value, so that equal ones share a compiled step.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from corejax import hardware
from corejax.augment import Augmentation, augment
from corejax.losses import affinity_kl, clustering_kl, nt_xent
from corejax.losses.contrastive import unit_length
from corejax.models.network import Network, Outputs, Variables

Result = tuple[jax.Array, tuple[Any, dict[str, jax.Array]]]


@dataclass(frozen=True)
class Objective:
    """A network that sees augmented images."""

    network: Network
    augmentation: Augmentation

    def forward(self, variables: Variables, images: jax.Array, key: jax.Array) -> tuple[jax.Array, Outputs, Any]:
        """A view of each image [..., H, W, 3] as one flat batch, the outputs, and the new batch statistics."""
        images = lax.collapse(images, 0, -3)
        views = augment(key, images, self.augmentation, self.network.input_px, self.network.compute_dtype)
        outputs, updated = self.network.apply(variables, views, train=True, mutable="batch_stats")
        return views, outputs, updated["batch_stats"]

    def __call__(self, variables: Variables, batch: dict[str, jax.Array], key: jax.Array) -> Result:
        raise NotImplementedError


def _spread(x: jax.Array) -> jax.Array:
    """How far the rows' directions differ: 0 when embeddings have collapsed, at most 1."""
    return jnp.sqrt(unit_length(x).var(0).sum())


@dataclass(frozen=True)
class Contrastive(Objective):
    """SimCLR and GeoCLR: they differ only in the pairs that the batch holds."""

    temperature: float

    def __call__(self, variables: Variables, batch: dict[str, jax.Array], key: jax.Array) -> Result:
        _, outputs, batch_stats = self.forward(variables, batch["images"], key)
        head = hardware.gathered(outputs.head)
        z = head.reshape(len(batch["images"]), 2, -1)
        return nt_xent(z[:, 0], z[:, 1], self.temperature), (batch_stats, {"spread": _spread(head)})


@dataclass(frozen=True)
class Reconstruction(Objective):
    """AE, and with an affinity weight LGA (Grant et al. 2024, eq. 2, 3 and 9)."""

    affinity_weight: float = 0.0
    d_max: float = 1.5
    kernel: str = "gaussian"
    cluster_weight: float = 0.0  # needs params["centres"]

    def __call__(self, variables: Variables, batch: dict[str, jax.Array], key: jax.Array) -> Result:
        views, outputs, batch_stats = self.forward(variables, batch["images"], key)
        loss = jnp.mean(((outputs.head - views) / jnp.array(self.network.std)) ** 2)
        figures = {"reconstruction": loss, "spread": _spread(outputs.embedding)}
        if self.affinity_weight:
            latents, positions = hardware.gathered((outputs.embedding, lax.collapse(batch["positions"], 0, -1)))
            figures["affinity"] = affinity_kl(latents, positions, self.d_max, kernel=self.kernel)
            loss += self.affinity_weight * figures["affinity"]
        if self.cluster_weight:
            figures["clustering"] = clustering_kl(outputs.embedding, variables["params"]["centres"])
            loss += self.cluster_weight * figures["clustering"]
        return loss, (batch_stats, figures)


@dataclass(frozen=True)
class Classification(Objective):
    """Cross-entropy. Where an item has several crops [B, crops, H, W, 3], their logits are averaged."""

    frozen: bool = False  # train the head alone; batch statistics still update

    def __call__(self, variables: Variables, batch: dict[str, jax.Array], key: jax.Array) -> Result:
        if self.frozen:
            params = variables["params"]
            variables = variables | {"params": params | {"backbone": lax.stop_gradient(params["backbone"])}}
        _, outputs, batch_stats = self.forward(variables, batch["images"], key)
        labels = batch["labels"]
        logits = outputs.head.reshape(len(labels), -1, outputs.head.shape[-1]).mean(1)
        targets = jax.nn.one_hot(labels, logits.shape[1])  # integer labels would put a scatter in the gradient
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        return loss, (batch_stats, {"accuracy": jnp.mean(logits.argmax(1) == labels)})
