"""BYOL (Grill et al. 2020, arXiv:2006.07733) on neighbouring patches, as a method of your own.

python examples/byol.py RUN LABELS, on a run that has been through `corejax ingest`. If it is stopped, it resumes.
"""

import sys
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import corejax
from corejax.models import Variables
from corejax.training import Method, Objective, Result


class Predictor(nn.Module):
    @nn.compact
    def __call__(self, z: jax.Array) -> jax.Array:
        hidden = jax.nn.standardize(nn.Dense(512)(z), axis=0)  # over the batch, as batch norm does
        return nn.Dense(z.shape[-1])(nn.relu(hidden))


@dataclass(frozen=True)
class Byol(Objective):
    """From a view of each patch, predict what a slow copy of the network makes of its neighbour."""

    momentum: float = 0.99

    def init(self, variables: Variables, key: jax.Array) -> Variables:
        """Add the predictor to the learned parameters, and the slow copy as a collection of its own."""
        predictor = Predictor().init(key, jnp.zeros((2, self.network.head[-1])))["params"]
        return variables | {"params": variables["params"] | {"predictor": predictor}, "target": variables["params"]}

    def __call__(self, variables: Variables, batch: dict[str, jax.Array], key: jax.Array) -> Result:
        params, target = variables["params"], variables["target"]
        _, online, updates = self.forward(variables, batch["images"], key)
        _, slow, _ = self.forward(variables | {"params": target}, batch["images"], key)
        predictions = Predictor().apply({"params": params["predictor"]}, online.head)
        partners = slow.head.reshape(len(batch["images"]), 2, -1)[:, ::-1].reshape(predictions.shape)
        loss = 2 * optax.cosine_distance(predictions, partners, epsilon=1e-6).mean()
        followed = optax.incremental_update({name: params[name] for name in target}, target, 1 - self.momentum)
        directions = online.head / jnp.linalg.norm(online.head, axis=1, keepdims=True)
        spread = jnp.sqrt(directions.var(0).sum())  # training stops if a figure of this name falls to 0
        return Result(loss, updates | {"target": followed}, {"spread": spread})


BYOL = Method(Byol, partner="neighbour", name="byol")

if __name__ == "__main__":
    run, labels = sys.argv[1:]
    corejax.pretrain(run, method=BYOL, epochs=5)
    corejax.classify(run, labels)
    print(corejax.encoders(run).to_string(index=False))
