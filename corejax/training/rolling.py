"""The checkpoint that a training keeps about once a minute. It is written while the devices go on."""

import contextlib
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from corejax import hosts
from corejax.errors import CorejaxError
from corejax.training import checkpoints
from corejax.training.checkpoints import Notes

EVERY_S = 60.0


class RollingCheckpoint(contextlib.AbstractContextManager):
    """The latest state of a training, in a folder; with no folder, nothing is kept. Only the first host writes."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._saved_at = folder, time.monotonic()
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def _latest_step(self) -> int | None:
        """On every host, once any write has ended."""
        self._wait()
        return hosts.on_first(lambda: checkpoints.latest_step(self._folder) if self._folder else None)

    def load(self, like: Any) -> tuple[Any, Notes] | None:
        """The saved tree, in the structure of `like`, and its notes."""
        step = self._latest_step()
        return checkpoints.load_step(self._folder, step, like) if self._folder and step else None

    def is_kept_here(self) -> bool:
        """Whether this process writes a checkpoint at all."""
        return bool(self._folder) and hosts.is_first()

    def is_due(self) -> bool:
        """Whether it is time for `save`."""
        return self.is_kept_here() and time.monotonic() - self._saved_at >= EVERY_S

    def save(self, step: int, tree: Any, notes: Notes) -> None:
        """Start to write arrays that no later step will overwrite. After a failed write, none follows."""
        self._wait()
        if not self.has_failed():
            self._writing, self._saved_at = self._writer.submit(self._write, step, tree, notes), time.monotonic()

    def has_failed(self) -> bool:
        """Whether a write has failed. It does not wait for one that is under way."""
        return bool(self._writing and self._writing.done() and self._writing.exception())

    def finish_writing(self) -> None:
        """Wait for the write that is under way, and raise its error on every host."""
        hosts.on_first(lambda: self._writing and self._writing.result())

    def _wait(self) -> None:
        if self._writing:
            self._writing.exception()

    def _write(self, step: int, tree: Any, notes: Notes) -> None:
        assert self._folder
        tree = jax.device_get(tree)
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(tree)):
            raise self._error(step, "the weights are no longer finite", checkpoints.latest_step(self._folder))
        checkpoints.save_step(self._folder, step, tree, notes)

    def _error(self, step: int, fault: str, good_step: int | None) -> CorejaxError:
        kept = (
            f" (the last good checkpoint is kept in {self._folder / str(good_step)})"
            if self._folder and good_step
            else ""
        )
        return CorejaxError(f"training stopped at step {step}: {fault}{kept}; lower `learning_rate`")

    def failure(self, step: int, fault: str) -> CorejaxError:
        """The error for a training that has gone wrong on every host. It names the last good checkpoint."""
        return self._error(step, fault, self._latest_step())

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
