"""A trained classifier of photographs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corejax.classifier.calibration import Calibration
from corejax.classifier.predictions import Predictions
from corejax.io.images import ImageSource
from corejax.petro.framing import Crops, Frames
from corejax.petro.transfer import logits_of
from corejax.settings.petro import PetroSettings
from corejax.training.trained import Trained


@dataclass(frozen=True)
class PhotoClassifier:
    """A network, and how photographs are prepared for it."""

    trained: Trained
    classes: list[str]
    frame: tuple[int, int]  # the width and height that every photograph is brought to
    settings: PetroSettings
    calibration: Calibration

    def logits(self, images: Sequence[ImageSource]) -> np.ndarray:
        """[images, classes]."""
        frames = Frames(images, self.frame, self.settings.colour_balance, keep=False)
        crops = Crops(frames, np.arange(len(images)), self.settings.input_px if self.settings.five_crop else None)
        return logits_of(self.trained.network, self.trained.variables, crops, "predict")

    def predict(self, images: Sequence[ImageSource]) -> Predictions:
        """The class of each image file."""
        return self.calibration.predictions(self.classes, self.logits(images))
