"""Running a trained network over many images, on every device."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import grain
import jax
import numpy as np

from corejax import hardware
from corejax.augment import resize
from corejax.data.pipelines import prefetched
from corejax.models.network import Network, Variables
from corejax.progress import progress

_PIXELS_PER_BATCH = {"cpu": 128 * 32 * 32}  # small enough that the maps stay in cache
_ACCELERATOR_PIXELS_PER_BATCH = 1024 * 96 * 96


@functools.partial(jax.jit, static_argnums=(0, 1))
def _forward(network: Network, output: str, variables: Variables, images: jax.Array) -> jax.Array:
    outputs = network.apply(variables, resize(images, network.input_px))
    return jax.lax.with_sharding_constraint(getattr(outputs, output), hardware.replicated())


def batch_size_for(network: Network) -> int:
    """How many images to run at once."""
    pixels = _PIXELS_PER_BATCH.get(jax.default_backend(), _ACCELERATOR_PIXELS_PER_BATCH)
    return max(8 * round(pixels / network.input_px**2 / 8), 8 if network.input_px > 128 else 32) * jax.device_count()


def stream(network: Network, variables: Variables, images: Any, output: str) -> Iterator[np.ndarray]:
    """The "embedding" or the "head" of uint8 images [N, H, W, 3], batch by batch. `images` need only slice."""
    hardware.prepare()
    size, sharding = batch_size_for(network), hardware.batch_sharding()
    if isinstance(jax.tree.leaves(variables)[0], np.ndarray):
        variables = hardware.put(variables, hardware.replicated())

    def read(start: int) -> tuple[np.ndarray, int]:
        batch = np.array(images[start : start + size])
        return (batch if len(batch) == size else np.resize(batch, (size, *batch.shape[1:]))), len(batch)

    running = []
    for batch, count in prefetched(grain.MapDataset.range(0, len(images), size).map(read)):
        running.append((_forward(network, output, variables, hardware.put(batch, sharding)), count))
        if len(running) > 1:
            result, count = running.pop(0)
            yield np.asarray(result)[:count]
    yield from (np.asarray(result)[:count] for result, count in running)


def apply(network: Network, variables: Variables, images: Any, output: str, title: str | None = None) -> np.ndarray:
    """All of `stream` as one array. With a title, its progress is shown."""
    batches = []
    with progress(title, len(images), "images") if title else contextlib.nullcontext(lambda _: None) as advance:
        for batch in stream(network, variables, images, output):
            batches.append(batch)
            advance(len(batch))
    return np.concatenate(batches)
