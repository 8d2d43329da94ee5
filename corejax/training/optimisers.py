"""Optimisers and learning-rate schedules."""

from dataclasses import dataclass

import jax
import numpy as np
import optax


@dataclass(frozen=True)
class Optimiser:
    """Acts as an Optax transformation. It compares by value, so that equal ones share a compiled step."""

    name: str  # sgd, adam or rmsprop
    learning_rate: float
    cosine_steps: int = 0  # warm up for a tenth of these steps, then fall to zero; 0 keeps the rate constant
    weight_decay: float = 0.0  # added to the kernels' gradients, as in PyTorch
    clip_norm: float | None = None
    accumulate: int = 1  # batches in an update

    def init(self, params: optax.Params) -> optax.OptState:
        """The first state. It is all zeros, so it is made on the host, with nothing to compile."""
        return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(self.build().init, params))

    def update(
        self, gradient: optax.Updates, state: optax.OptState, params: optax.Params
    ) -> tuple[optax.Updates, optax.OptState]:
        """As in Optax."""
        return self.build().update(gradient, state, params)

    def build(self) -> optax.GradientTransformation:
        """The Optax transformation."""
        rate: optax.ScalarOrSchedule = self.learning_rate
        if self.cosine_steps > 1:
            warm_up = self.cosine_steps // 10
            rate = optax.warmup_cosine_decay_schedule(
                self.learning_rate / (warm_up + 1), self.learning_rate, warm_up, self.cosine_steps
            )
        steps = [optax.clip_by_global_norm(self.clip_norm)] if self.clip_norm else []
        if self.weight_decay:
            steps.append(
                optax.add_decayed_weights(self.weight_decay, lambda tree: jax.tree.map(lambda x: x.ndim > 1, tree))
            )
        if self.name == "sgd":
            steps.append(optax.sgd(rate, momentum=0.9))
        else:
            steps.append(
                optax.adam(rate) if self.name == "adam" else optax.rmsprop(rate, decay=0.99, eps_in_sqrt=False)
            )
        chain = optax.chain(*steps)
        return optax.MultiSteps(chain, self.accumulate).gradient_transformation() if self.accumulate > 1 else chain


AnyOptimiser = Optimiser | optax.GradientTransformation
