"""From a run folder to the library's objects."""

from typing import TYPE_CHECKING

import numpy as np

from corejax.app.folder import Run, reading_or_writing
from corejax.app.stages.embed import embed, read_embeddings
from corejax.data.store import Store
from corejax.io.files import PathLike

if TYPE_CHECKING:
    from flax.linen import Module

    from corejax.training.trained import Trained


def load_store(folder: PathLike) -> Store:
    """A run's patches and their layout."""
    return Run(folder).store


def load_encoder(folder: PathLike, arch: "Module | None" = None) -> "Trained":
    """The present network of a run of either kind. An encoder of your own must be given again, as `arch`."""
    from corejax.app.initial_weights import encoder_stage  # these import JAX
    from corejax.training.trained import Trained

    run = Run(folder, kind=None)
    return Trained.load(run.weights(encoder_stage(run)), arch)


def embeddings(folder: PathLike, arch: "Module | None" = None) -> np.ndarray:
    """The embeddings of a pretrained run: float16 [N, D], in the order of the rows of `predictions.csv`.

    Patches that have none yet are embedded first. For that, an encoder of your own must be given again, as `arch`.
    """
    with reading_or_writing(folder) as run:
        embed(run, arch=arch)
        return read_embeddings(run)
