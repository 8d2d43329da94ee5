"""How large a batch is, and how long a training, on the devices that are present."""

import jax

from corejax import hardware
from corejax.settings.training import DEFAULT_BATCH_SIZE, DEFAULT_EPOCHS, MOST_STEPS_ON_ACCELERATOR, MOST_STEPS_ON_CPU

_FEWEST_STEPS = 1000  # that a larger default batch must leave


def device_batch_size(wanted: int, items: int) -> int:
    """The batch size nearest below `wanted` that the items fill and the devices share equally."""
    devices = jax.device_count()
    return max(min(wanted, max(items, 2)) // devices, 1) * devices


def default_batch_size(patches: int) -> int:
    """128 anchors for each accelerator, or for as many of them as still leave the default epochs 1,000 steps."""
    filled = DEFAULT_EPOCHS * patches // (_FEWEST_STEPS * DEFAULT_BATCH_SIZE)
    return DEFAULT_BATCH_SIZE * max(min(jax.device_count() if hardware.is_accelerated() else 1, filled), 1)


def default_most_steps() -> int:
    """Where a training of the default length stops, however long the hole."""
    return MOST_STEPS_ON_ACCELERATOR if hardware.is_accelerated() else MOST_STEPS_ON_CPU
