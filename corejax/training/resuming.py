"""The checkpoint that a training keeps about once a minute. It is written while the devices go on."""

import contextlib
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from corejax.errors import CorejaxError
from corejax.training import checkpoints

EVERY_S = 60.0

History = list[dict[str, float]]


class RollingCheckpoint(contextlib.AbstractContextManager):
    """The latest state of a training, in a folder; with no folder, nothing is kept. Only the first host writes."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._saved_at = folder, time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def load(self, like: Any) -> tuple[Any, History] | None:
        """The saved tree, in the structure of `like`, and the figures logged until then."""
        if not (self._folder and (latest := checkpoints.latest(self._folder))):
            return None
        return checkpoints.load(latest, like), checkpoints.read_notes(latest)["history"]

    def is_due(self) -> bool:
        """Whether it is time for `save`."""
        return bool(self._folder) and jax.process_index() == 0 and time.monotonic() - self._saved_at >= EVERY_S

    def save(self, tree: Any, history: History) -> None:
        """Start to write arrays that no later step will overwrite. After a failed write, none follows."""
        if not self._last_error():
            self._writing, self._saved_at = self._writer.submit(self._write, tree, list(history)), time.monotonic()

    def raise_failed_write(self) -> None:
        """Raise the error of a write that has failed. It does not wait for one that is under way."""
        if self._writing and self._writing.done():
            self._writing.result()

    def _last_error(self) -> BaseException | None:
        """Waits for the write that is under way."""
        return self._writing.exception() if self._writing else None

    def _write(self, tree: Any, history: History) -> None:
        assert self._folder
        tree, step = jax.device_get(tree), history[-1]["step"]
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(tree)):
            raise self._error(step, "the weights are no longer finite")
        previous = checkpoints.latest(self._folder)
        checkpoints.save(self._folder / str(step), tree, {"history": history})
        if previous:
            checkpoints.remove(previous)

    def _error(self, step: float, fault: str) -> CorejaxError:
        good = checkpoints.latest(self._folder) if self._folder else None
        kept = f" (the last good checkpoint is kept in {good})" if good else ""
        return CorejaxError(f"training stopped at step {step}: {fault}{kept}; lower --learning-rate")

    def failure(self, step: float, fault: str) -> CorejaxError:
        """The error for a training that has gone wrong. It names the last good checkpoint."""
        self._last_error()
        return self._error(step, fault)

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
