"""A trained network, its form on disk, and where a training starts from."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import numpy as np

from corejax import hosts
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, reading
from corejax.models.network import Network, Variables
from corejax.models.torch_weights import load_safetensors, published_file
from corejax.models.weights import random_variables, transfer
from corejax.training import checkpoints, inference
from corejax.training.history import History


@dataclass(frozen=True)
class Trained:
    """A network, its variables as NumPy arrays, and the figures logged while it trained."""

    network: Network
    variables: Variables
    history: History

    def embed(self, images: np.ndarray) -> np.ndarray:
        """uint8 [N, H, W, 3] -> float32 [N, D], on every device. The images are resized to the network's input."""
        return inference.apply(self.network, self.variables, images, "embedding")

    def save(self, folder: PathLike) -> None:
        """Write an Orbax checkpoint and the network's description, to a new folder or over an earlier one."""
        folder, notes = Path(folder), {"network": self.network.describe(), "history": self.history}

        def write() -> None:
            if folder.exists() and not {child.name for child in folder.iterdir()} <= {"arrays", "notes.json"}:
                raise CorejaxError(f"{folder} holds other files; give a new folder")
            checkpoints.save(folder, self.variables, notes)

        hosts.on_first(write)

    @classmethod
    def load(cls, folder: PathLike, arch: nn.Module | None = None) -> "Trained":
        """What `save` wrote. No code is saved, so an encoder of one's own must be given again, as `arch`."""
        variables, notes = checkpoints.load(Path(folder))
        with reading(Path(folder), "copy it again, or delete it to train anew"):
            return cls(Network.from_description(notes["network"], arch), variables, notes["history"])


def load_or_train(
    folder: Path, checkpoint_folder: Path, train: Callable[[Path], Trained], arch: nn.Module | None = None
) -> Trained:
    """The network saved in `folder`. If there is none, `train(checkpoint_folder)` makes it, and it is saved there."""
    if hosts.on_first(lambda: checkpoints.exists(folder)):
        trained = Trained.load(folder, arch)
    else:
        trained = train(checkpoint_folder)
        trained.save(folder)
    hosts.on_first(lambda: shutil.rmtree(checkpoint_folder, ignore_errors=True))
    return trained


def initial_variables(network: Network, init: PathLike | Trained = "random", seed: int = 0) -> Variables:
    """A fresh head on an encoder from `init`: "random", "imagenet", a .safetensors file or another network."""
    fresh = random_variables(network, seed)
    if isinstance(init, Trained):
        if (theirs := init.network.describe()["arch"]) != (ours := network.describe()["arch"]):
            raise CorejaxError(f"`init` holds a {theirs}, not a {ours}; start from one that fits")
        return transfer(init.variables, fresh)
    if init == "random":
        return fresh
    return load_safetensors(network, published_file(network) if init == "imagenet" else init, fresh)
