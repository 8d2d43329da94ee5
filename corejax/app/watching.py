"""The callback of a command that trains."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from corejax.io.files import PathLike
from corejax.training.callbacks import Callback, TensorBoard


class Watchers(NamedTuple):
    """The user's own callback, and the folder for TensorBoard's curves."""

    callback: Callback | None = None
    tensorboard: PathLike | None = None

    @contextlib.contextmanager
    def of(self, training: str) -> Iterator[Callback | None]:
        """One callback for both. Each training's curves get a subfolder of this name."""
        if not self.tensorboard:
            yield self.callback
            return
        with TensorBoard(Path(self.tensorboard, training)) as curves:
            yield lambda logged: [watch(logged) for watch in (curves, self.callback) if watch]
