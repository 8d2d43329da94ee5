"""What the loop minimises."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax

from corejax import hardware
from corejax.augment import Augment, Augmentation
from corejax.errors import CorejaxError
from corejax.losses import affinity_kl, clustering_kl, nt_xent
from corejax.losses.contrastive import unit_length
from corejax.models.network import Network, Outputs, Variables
from corejax.models.resnet import first_layers

Batch = dict[str, jax.Array]


class Result(NamedTuple):
    """What an objective gives for one batch."""

    loss: jax.Array  # a scalar, which is differentiated with respect to variables["params"]
    updates: Variables  # new values of other collections, such as "batch_stats"
    figures: dict[str, jax.Array]  # scalars to log


@dataclass(frozen=True)
class Objective:
    """A loss on a network that sees augmented images. Subclass it, as a frozen dataclass, and define `__call__`."""

    network: Network
    augment: Augment

    def init(self, variables: Variables, key: jax.Array) -> Variables:
        """The network's variables, with any that the objective adds. Those under "params" are learned."""
        return variables

    def forward(self, variables: Variables, images: jax.Array, key: jax.Array) -> tuple[jax.Array, Outputs, Variables]:
        """uint8 [..., H, W, 3] -> a view of each image as one flat batch, the outputs, and the updated collections."""
        views = self.augment(key, lax.collapse(images, 0, -3), self.network.input_px)
        if views.shape[1] != self.network.input_px or not jnp.issubdtype(views.dtype, jnp.floating):
            raise CorejaxError(
                f"the augmentation gives {views.dtype}{list(views.shape)};"
                f" return floats from 0 to 1, {self.network.input_px} px high, as corejax.augment.resize does"
            )
        mutable, rngs = [name for name in variables if name != "params"], {"dropout": jax.random.fold_in(key, 1)}
        outputs, updates = self.network.apply(variables, views, train=True, mutable=mutable, rngs=rngs)
        return views, outputs, dict(updates)

    def __call__(self, variables: Variables, batch: Batch, key: jax.Array) -> Result:
        """`batch` holds uint8 "images" and whatever else its pipeline gives. `key` differs at every step."""
        raise NotImplementedError


def _with_frozen(variables: Variables, prefixes: tuple[str, ...]) -> Variables:
    """No gradient reaches the backbone's layers whose names start so. Their batch statistics still update."""
    params = variables["params"]
    layers = {name: lax.stop_gradient(x) if name.startswith(prefixes) else x for name, x in params["backbone"].items()}
    return variables | {"params": params | {"backbone": layers}}


def _spread(x: jax.Array) -> jax.Array:
    """How far the rows' directions differ: 0 when embeddings have collapsed, at most 1."""
    return jnp.sqrt(unit_length(x).var(0).sum())


@dataclass(frozen=True)
class Contrastive(Objective):
    """SimCLR and GeoCLR: they differ only in the pairs that the batch holds."""

    temperature: float = 0.1
    frozen_stages: int = 0  # of a ResNet, with its stem

    def __call__(self, variables: Variables, batch: Batch, key: jax.Array) -> Result:
        if self.frozen_stages:
            variables = _with_frozen(variables, first_layers(self.frozen_stages))
        _, outputs, updates = self.forward(variables, batch["images"], key)
        head = hardware.gathered(outputs.head)
        z = head.reshape(len(batch["images"]), 2, -1)
        return Result(nt_xent(z[:, 0], z[:, 1], self.temperature), updates, {"spread": _spread(head)})


@dataclass(frozen=True)
class Reconstruction(Objective):
    """AE, and with an affinity weight LGA (Grant et al. 2024, eq. 2, 3 and 9)."""

    affinity_weight: float = 0.0
    d_max: float = 1.5
    kernel: str = "gaussian"
    cluster_weight: float = 0.0  # needs params["centres"]

    def __call__(self, variables: Variables, batch: Batch, key: jax.Array) -> Result:
        views, outputs, updates = self.forward(variables, batch["images"], key)
        loss = jnp.mean(((outputs.head - views) / jnp.array(self.network.std)) ** 2)
        figures = {"reconstruction": loss, "spread": _spread(outputs.embedding)}
        if self.affinity_weight:
            latents, positions = hardware.gathered((outputs.embedding, lax.collapse(batch["positions"], 0, -1)))
            figures["affinity"] = affinity_kl(latents, positions, self.d_max, kernel=self.kernel)
            loss += self.affinity_weight * figures["affinity"]
        if self.cluster_weight:
            figures["clustering"] = clustering_kl(outputs.embedding, variables["params"]["centres"])
            loss += self.cluster_weight * figures["clustering"]
        return Result(loss, updates, figures)


@dataclass(frozen=True)
class Classification(Objective):
    """Cross-entropy. Where an item has several crops [B, crops, H, W, 3], their logits are averaged."""

    frozen: bool = False  # train the head alone; batch statistics still update

    def __call__(self, variables: Variables, batch: Batch, key: jax.Array) -> Result:
        if self.frozen:
            variables = _with_frozen(variables, ("",))
        _, outputs, updates = self.forward(variables, batch["images"], key)
        labels = batch["labels"]
        logits = outputs.head.reshape(len(labels), -1, outputs.head.shape[-1]).mean(1)
        targets = jax.nn.one_hot(labels, logits.shape[1])  # integer labels would put a scatter in the gradient
        loss = optax.softmax_cross_entropy(logits, targets).mean()
        return Result(loss, updates, {"accuracy": jnp.mean(logits.argmax(1) == labels)})


def is_built_in(objective: object) -> bool:
    """Whether all its code is ours. Equal objectives then compute the same, and can share a compiled step."""
    if not isinstance(objective, Objective) or type(objective).__module__ != __name__:
        return False
    return isinstance(objective.network.arch, str) and type(objective.augment) is Augmentation
