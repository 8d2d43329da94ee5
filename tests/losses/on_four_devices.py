"""Run by test_losses in a process with four CPU devices. Prints each check that passes."""

import functools
import re

import jax
import numpy as np
from jax.sharding import PartitionSpec

from corejax import hardware
from corejax.augment import AUGMENTATIONS
from corejax.losses import affinity_kl, clustering_kl, nt_xent
from corejax.models.network import Network
from corejax.models.weights import random_variables
from corejax.training.objectives import Contrastive
from corejax.training.optimisers import Optimiser
from corejax.training.step import initial_state, train_step

rng = np.random.default_rng(0)
CENTRES = rng.standard_normal((3, 6), np.float32)
LOSSES = {
    "nt_xent": lambda a, b, axis: nt_xent(a, b, axis_name=axis),
    "cold": lambda a, b, axis: nt_xent(a, b, 0.01, axis_name=axis),
    "sparse": lambda a, b, axis: affinity_kl(a, b * 30, 1.5, kernel="gaussian", axis_name=axis),
    "student": lambda a, b, axis: affinity_kl(a, b, 1.5, kernel="student", axis_name=axis),
    "gaussian": lambda a, b, axis: affinity_kl(a, b, 1.5, kernel="gaussian", axis_name=axis),
    "clustering": lambda a, b, axis: clustering_kl(a, CENTRES, axis_name=axis),
}


def check_loss(loss, count):
    a, b = rng.standard_normal((2, count, 6), np.float32)
    value, gradient = jax.value_and_grad(loss)(a, b, None)
    specs = {"in_specs": PartitionSpec("batch"), "out_specs": PartitionSpec()}
    sharded = jax.shard_map(lambda a, b: loss(a, b, "batch"), mesh=hardware.batch_sharding().mesh, **specs)
    mapped = jax.pmap(lambda a, b: loss(a, b, "batch"), "batch")
    for split in (jax.jit(sharded), lambda a, b: mapped(a.reshape(4, -1, 6), b.reshape(4, -1, 6)).mean()):
        split_value, split_gradient = jax.value_and_grad(split)(a, b)
        np.testing.assert_allclose(split_value, value, rtol=1e-4)
        np.testing.assert_allclose(split_gradient, gradient, atol=1e-4 * np.abs(gradient).max())


def check_step():
    network, optimiser = Network("resnet18", 16, head=(8,)), Optimiser("sgd", 0.01)
    objective = Contrastive(network, AUGMENTATIONS["gentle"], 0.5)
    state, batch = (
        initial_state(random_variables(network, 0), optimiser),
        {"images": rng.integers(0, 256, (8, 2, 16, 16, 3), np.uint8)},
    )
    step = jax.jit(functools.partial(train_step, objective, optimiser))
    one = jax.device_get(step(jax.tree.map(np.array, state), batch, 0))
    state, batch = hardware.put(state, hardware.replicated()), hardware.put(batch, hardware.batch_sharding())
    compiled = step.lower(state, batch, 0).compile()
    gathered = re.findall(r"= \w+\[([\d,]+)\]\S* all-gather", compiled.as_text())
    assert len(gathered) <= 2, gathered  # the projections, and the windows that a CPU's stem unfolds
    four = jax.device_get(compiled(state, batch, 0))
    for ours, theirs in zip(jax.tree.leaves(one), jax.tree.leaves(four), strict=True):  # momentum holds the gradient
        assert np.linalg.norm(np.ravel(ours - theirs)) <= 0.02 * np.linalg.norm(np.ravel(ours)) + 1e-5


if __name__ == "__main__":
    assert jax.device_count() == 4
    for name, loss in LOSSES.items():
        for count in (8, 2404):
            check_loss(loss, count)
        print(name)
    check_step()
    print("step")
