"""The figures that a training logs."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

History = list[dict[str, float]]  # each row holds its "step", and the means of the figures since the row before

_COLLAPSED_SPREAD = 1e-4


@dataclass
class TrainingLog:
    """The rows so far, and the figures of each step since the last of them. It is saved with each checkpoint."""

    history: History = dataclasses.field(default_factory=list)
    pending: dict[str, list[float]] = dataclasses.field(default_factory=dict)

    def add_steps(self, figures: dict[str, np.ndarray]) -> None:
        """Take in each figure of some steps."""
        self.pending = {name: self.pending.get(name, []) + values.tolist() for name, values in figures.items()}

    def end_row(self, step: int, scores: dict[str, float]) -> dict[str, float]:
        """Close a row, and return its figures."""
        figures = {name: float(np.mean(values, dtype=np.float32)) for name, values in self.pending.items()} | scores
        self.history, self.pending = [*self.history, {"step": step} | figures], {}
        return figures

    def validations_since_best(self) -> int:
        """0 if the latest validation loss is the lowest."""
        losses = [row["validation_loss"] for row in self.history if "validation_loss" in row]
        return len(losses) - 1 - int(np.argmin(losses)) if losses else 0


def fault_in(figures: dict[str, float]) -> str | None:
    """What a row shows to have gone wrong, if anything."""
    if not all(map(math.isfinite, figures.values())):
        return "the loss is no longer finite"
    return "the embeddings have collapsed to one direction" if figures.get("spread", 1) < _COLLAPSED_SPREAD else None
