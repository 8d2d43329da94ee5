"""A trained network, and its form on disk."""

from dataclasses import dataclass
from pathlib import Path

from corejax.models.network import Network, Variables
from corejax.training import checkpoints
from corejax.training.resuming import History


@dataclass(frozen=True)
class Trained:
    """A network, its variables as NumPy arrays, and the figures logged while it trained."""

    network: Network
    variables: Variables
    history: History

    def save(self, folder: Path) -> None:
        """Write an Orbax checkpoint with the network's description beside it."""
        checkpoints.save(folder, self.variables, {"network": self.network.describe(), "history": self.history})

    @classmethod
    def load(cls, folder: Path) -> "Trained":
        """What `save` wrote."""
        variables, notes = checkpoints.load(folder), checkpoints.read_notes(folder)
        return cls(Network.from_description(notes["network"]), variables, notes["history"])
