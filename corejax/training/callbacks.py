"""Watching a training as it goes."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from corejax import hosts
from corejax.io.files import PathLike
from corejax.models.network import Variables


class Logged(NamedTuple):
    """One row of a training's history. A training logs about 50, or one for each validation."""

    phase: str  # such as "geoclr", or "head" and then "all layers"
    step: int  # within the phase
    figures: dict[str, float]  # "loss" and the objective's own, as means since the last row
    variables: Variables  # after that step, on the devices


Callback = Callable[[Logged], object]


class TensorBoard(contextlib.AbstractContextManager):
    """A `Callback` that writes curves for `tensorboard --logdir FOLDER`. Use it in a `with` block."""

    def __init__(self, folder: PathLike) -> None:
        self._folder = Path(folder).resolve()
        self._writer: Any = None

    def __call__(self, logged: Logged) -> None:
        from tensorboardX import SummaryWriter

        if hosts.is_first():
            self._writer = self._writer or SummaryWriter(str(self._folder), flush_secs=5)
            for name, value in logged.figures.items():
                self._writer.add_scalar(f"{logged.phase}/{name}", value, logged.step)

    def __exit__(self, *_: object) -> None:
        if self._writer:
            self._writer.close()
