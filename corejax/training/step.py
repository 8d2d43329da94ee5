"""The pure training step, and the one program that runs several of them over every device."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from corejax import hardware
from corejax.models.network import Variables
from corejax.training.feeding import with_images
from corejax.training.objectives import Objective, Result
from corejax.training.optimisers import AnyOptimiser
from corejax.training.programs import Program

Figures = dict[str, Any]


class State(NamedTuple):
    """Everything that a step changes."""

    step: Any
    variables: Variables
    optimiser: optax.OptState


def initial_state(variables: Variables, optimiser: AnyOptimiser) -> State:
    """The state before the first step."""
    return State(np.int32(0), variables, optimiser.init(variables["params"]))


def train_step(
    objective: Objective, optimiser: AnyOptimiser, state: State, batch: Any, seed: Any
) -> tuple[State, Figures]:
    """One update. The sharding of `batch` spreads it over the devices; negatives and batch statistics stay global."""
    key, params = jax.random.fold_in(jax.random.key(seed), state.step), state.variables["params"]

    def loss(params: Any) -> tuple[jax.Array, Result]:
        result = objective(state.variables | {"params": params}, batch, key)
        return result.loss, result

    gradient, result = jax.grad(loss, has_aux=True)(params)
    changes, optimiser_state = optimiser.update(gradient, state.optimiser, params)
    variables = {**state.variables, **result.updates, "params": optax.apply_updates(params, changes)}
    return State(state.step + 1, variables, optimiser_state), {"loss": result.loss, **result.figures}


@functools.partial(Program, options=hardware.REPEATABLE, static_argnums=(0, 1), donate_argnums=2)
def train_steps(
    objective: Objective, optimiser: AnyOptimiser, state: State, batches: Any, store: Any, seed: Any, end: Any
) -> tuple[State, Figures]:
    """A step on each of the stacked batches, and their figures, stacked.

    `store` holds the rows of a resident store, or is None. Steps from number `end` on leave the state as it is, so
    that a short dispatch needs no program of its own.
    """

    def step(state: State, batch: Any) -> tuple[State, Figures]:
        return train_step(objective, optimiser, state, with_images(batch, store), seed)

    def step_until_end(state: State, batch: Any) -> tuple[State, Figures]:
        updated, figures = step(state, batch)
        return jax.tree.map(functools.partial(jnp.where, state.step < end), updated, state), figures

    if len(jax.tree.leaves(batches)[0]) > 1:
        return lax.scan(step_until_end, state, batches)
    state, figures = step(state, jax.tree.map(lambda x: x[0], batches))
    return state, jax.tree.map(lambda x: x[None], figures)
