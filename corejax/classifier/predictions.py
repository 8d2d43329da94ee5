"""A class and a confidence for every patch."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Predictions:
    """In the order of the patches."""

    classes: list[str]
    class_ids: np.ndarray  # [N]
    confidence: np.ndarray  # [N]: the probability that the class is right

    @property
    def labels(self) -> np.ndarray:
        """[N]: each patch's class, by name."""
        return np.array(self.classes, object)[self.class_ids]
