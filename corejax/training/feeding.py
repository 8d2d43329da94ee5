"""How batches reach the devices: several steps' worth at a time, as ids into a store held there, or as images."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import grain
import jax
import numpy as np

from corejax import hardware, hosts
from corejax.data.pipelines import prefetched

Images = np.ndarray | Callable[[np.ndarray], np.ndarray]  # a uint8 store [N, H, W, 3], or what reads some ids

_MOST_STEPS = 50  # in a dispatch
_MOST_STREAMED_BYTES = 2**26  # in a dispatch, for each device
_RESIDENT_SHARE = 0.9  # of a device's memory that the store and a step may take together


@dataclass(frozen=True)
class Feed:
    """The inputs of each dispatch: the batches of `length` steps, stacked."""

    images: Images
    batches: grain.MapDataset  # each holds the "ids" of its images
    log_every: int  # no dispatch runs past a multiple of this step
    is_resident: bool = False  # whether the devices hold the store, so that only ids travel

    def _read(self, ids: np.ndarray) -> np.ndarray:
        found = self.images(ids.ravel()) if callable(self.images) else self.images[ids.ravel()]
        return found.reshape(*ids.shape, *found.shape[1:])

    @cached_property
    def _item(self) -> np.ndarray:
        """What one id reads."""
        return self._read(np.zeros(1, int))[0]

    @cached_property
    def length(self) -> int:
        """The steps in a dispatch. A CPU takes one, because its convolutions are far slower inside a loop."""
        if not hardware.is_accelerated():
            return 1
        streamed_bytes = self.batches[0]["ids"].size * self._item.nbytes // jax.device_count()
        most = _MOST_STEPS if self.is_resident else np.clip(_MOST_STREAMED_BYTES // streamed_bytes, 1, _MOST_STEPS)
        return max(length for length in range(1, most + 1) if self.log_every % length == 0)

    def dispatch(self, steps: range) -> dict[str, jax.Array]:
        """The batches of these steps, on the devices. The last one is repeated to make up `length`.

        Each host reads only its own devices' images.
        """
        batches = [self.batches[step] for step in steps]
        batches += batches[-1:] * (self.length - len(steps))
        arrays, sharding = jax.tree.map(lambda *values: np.stack(values), *batches), hardware.batch_sharding(axis=1)
        if self.is_resident:
            return hardware.put(arrays, sharding)
        ids = arrays.pop("ids")
        images = hardware.assemble((*ids.shape, *self._item.shape), sharding, lambda share: self._read(ids[share[:2]]))
        return hardware.put(arrays, sharding) | {"images": images}

    def dispatches(self, start: int) -> Iterator[tuple[range, dict[str, jax.Array]]]:
        """The steps and the batches of each dispatch from step `start` on. Other threads prepare a few ahead."""

        def read(first: int) -> tuple[range, dict[str, jax.Array]]:
            steps = range(max(first, start), min(first + self.length, len(self.batches)))
            return steps, self.dispatch(steps)

        return prefetched(grain.MapDataset.range(start - start % self.length, len(self.batches), self.length).map(read))


def as_rows(store: np.ndarray) -> np.ndarray:
    """A store as the devices hold it, [N, H, W * 3]: a TPU would pad an axis of three channels."""
    return store.reshape(*store.shape[:2], -1)


def with_images(batch: dict[str, Any], rows: jax.Array | None) -> dict[str, Any]:
    """On the device: a batch with its "images", which are gathered from the store's rows if it is resident."""
    if rows is None:
        return batch
    images = rows.at[batch["ids"]].get(mode="promise_in_bounds")
    return batch | {"images": images.reshape(*images.shape[:-1], -1, 3)}


def resident_store(feed: Feed, lower: Callable[[Any, Any], Any]) -> jax.Array | None:
    """The store on every device, if the whole training reads more than it holds and it fits beside a step.

    `lower(batches, store)` lowers the program, whose needs the compiler then gives exactly.
    """
    if callable(feed.images) or len(feed.batches) * feed.batches[0]["ids"].size < len(feed.images):
        return None
    rows, room = as_rows(feed.images), hosts.on_first(hardware.memory_bytes) * _RESIDENT_SHARE
    if rows.nbytes > room:
        return None
    store = jax.ShapeDtypeStruct(rows.shape, rows.dtype, sharding=hardware.replicated())
    try:
        needs = lower(dataclasses.replace(feed, is_resident=True).dispatch(range(1)), store).compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):  # a TPU's compiler refuses a program that does not fit
            return None
        raise
    fits = needs.argument_size_in_bytes + needs.temp_size_in_bytes <= room
    return hardware.put(rows, hardware.replicated()) if fits else None
