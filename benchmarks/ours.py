"""corejax's side. Each function returns a call that does one timed piece of work, and waits for it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from benchmarks import inputs
from benchmarks.rows import EMBED_BATCHES, PRETRAIN_STEPS, PROJECTION
from corejax import hardware, losses
from corejax.augment import Augmentation
from corejax.models.network import Network
from corejax.models.weights import random_variables
from corejax.settings import PretrainSettings
from corejax.training import inference, loop
from corejax.training.objectives import Classification
from corejax.training.optimisers import Optimiser
from corejax.training.pretraining import network_for, pretrain_network

hardware.prepare()


def device() -> str:
    """The device's name."""
    return jax.devices()[0].device_kind


def step(arch: str, px: int, batch: int) -> Callable[[], Any]:
    """Forward, backward and an SGD update."""
    network, optimiser = Network(arch, px, head=(12,)), Optimiser("sgd", 1e-3)
    state = hardware.put(loop.initial_state(random_variables(network, 0), optimiser), hardware.replicated())
    data = {"images": inputs.images(batch, px), "labels": np.arange(batch, dtype=np.int32) % 12}
    data = hardware.put(data, hardware.batch_sharding())

    def call() -> None:
        nonlocal state
        state, _ = jax.block_until_ready(
            loop.train_step(Classification(network, Augmentation()), optimiser, state, data, 0)
        )

    return call


def pretrain(px: int, batch: int) -> Callable[[], Any]:
    """GeoCLR with SimCLR's augmentation, from the store: neighbour search, pipeline and loop."""
    store = inputs.store(px)
    settings = PretrainSettings.build(augmentation="simclr", input_px=px, batch_size=batch // 2, steps=PRETRAIN_STEPS)
    network = network_for(settings, px)
    variables = random_variables(network, 0)
    return lambda: pretrain_network(network, variables, store.patches, store.layout.positions(), settings)


def embed(px: int, batch: int) -> Callable[[], Any]:
    """ResNet-18's features of uint8 patches on the host."""
    network, patches = Network("resnet18", px), inputs.images(batch * EMBED_BATCHES, px)
    variables = hardware.put(random_variables(network, 0), hardware.replicated())
    return lambda: inference.apply(network, variables, patches, "embedding")


def nt_xent(pairs: int) -> Callable[[], Any]:
    """The loss and both gradients."""
    z1, z2 = jax.device_put(tuple(inputs.projections(pairs, PROJECTION)))
    function = jax.jit(jax.value_and_grad(losses.nt_xent, (0, 1)))
    return lambda: jax.block_until_ready(function(z1, z2))
