"""Running a trained network over many images, on every device."""

import contextlib
import functools
from typing import Any

import grain
import jax
import numpy as np

from corejax import hardware, hosts
from corejax.augment import resize
from corejax.data.pipelines import prefetched
from corejax.models.layers import cached_images
from corejax.models.network import Network, Variables
from corejax.progress import progress

_MOST_ON_CPU = 512
_ACCELERATOR_PIXELS_PER_BATCH = 1024 * 96 * 96


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(network: Network, output: str, variables: Variables, images: jax.Array) -> jax.Array:
    outputs = network.apply(variables, resize(images, network.input_px))
    return jax.lax.with_sharding_constraint(getattr(outputs, output), hardware.replicated())


def batch_size_for(network: Network) -> int:
    """How many images to run at once."""
    if jax.default_backend() != "cpu":
        return max(8 * round(_ACCELERATOR_PIXELS_PER_BATCH / network.input_px**2 / 8), 8) * jax.device_count()
    chunks = 2 if network.arch == "dinov2" else 8  # a convolutional network's last kernels need many images to pay
    return min(chunks * cached_images(network.input_px), _MOST_ON_CPU) * jax.device_count()


@hosts.shared
def apply(network: Network, variables: Variables, images: Any, output: str, title: str | None = None) -> np.ndarray:
    """The "embedding" or the "head" of uint8 images [N, H, W, 3], which need only slice. A title shows progress."""
    hardware.prepare()
    size, sharding = batch_size_for(network), hardware.batch_sharding()
    if isinstance(jax.tree.leaves(variables)[0], np.ndarray):
        variables = hardware.put(variables, hardware.replicated())

    def read(start: int) -> np.ndarray:
        batch = np.array(images[start : start + size])
        return batch if len(batch) == size else np.resize(batch, (size, *batch.shape[1:]))

    results: list[Any] = []
    with progress(title, len(images), "images") if title else contextlib.nullcontext(lambda _: None) as advance:
        for batch in prefetched(grain.MapDataset.range(0, len(images), size).map(read)):
            results.append(_forward(network, output, variables, hardware.put(batch, sharding)))
            results[-2:-1] = jax.device_get(results[-2:-1])  # stay one batch ahead of the device
            advance(min(size, len(images) - size * (len(results) - 1)))
    return np.concatenate(results)[: len(images)]
