"""A classifier that follows the labels as they change."""

import threading
from typing import NamedTuple

import numpy as np
import pandas as pd

from corejax.classifier.features import PatchFeatures
from corejax.classifier.model import Model, quick_model
from corejax.classifier.validation import Validation, cross_validate
from corejax.data.labels import Labels
from corejax.data.splits import Blocks
from corejax.settings import ClassifySettings

_SCORE_AFTER_S = 0.7  # without a new label


class Fit(NamedTuple):
    """The model of one version of the labels, and in time its scores."""

    version: int
    features: PatchFeatures  # with the source's classes as they were then called
    labels: Labels
    model: Model | None = None
    validation: Validation | None = None


class LiveModel:
    """Fits on one thread and scores on another, so that a slow score never holds up the overlay."""

    def __init__(self, features: PatchFeatures, blocks: Blocks) -> None:
        self.features, self.blocks = features, blocks
        self.fitted = self.scored = Fit(-1, features, Labels.of([], []))
        self._wanted: Fit | None = None
        self._changed, self._scoring = threading.Condition(), threading.Lock()
        self._is_closed = False
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def close(self) -> None:
        """Finish the fit or score in hand, and start no other."""
        with self._scoring, self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._follower.join()

    def update(self, wanted: Fit) -> None:
        """Learn from its labels as soon as possible. Versions that are overtaken are skipped."""
        with self._changed:
            self._wanted = wanted
            self._changed.notify_all()

    def wait(self, version: int) -> Fit:
        """The fit, once it is at least this new."""
        with self._changed:
            self._changed.wait_for(lambda: self.fitted.version >= version, timeout=30)
        return self.fitted

    def _follow(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._is_closed)
                if self._is_closed or not self._wanted:
                    return
                fit, self._wanted = self._wanted, None
            fit = fit._replace(model=quick_model(fit.features, fit.labels))
            with self._changed:
                self.fitted = fit
                self._changed.notify_all()
            timer = threading.Timer(_SCORE_AFTER_S, self._score, (fit,))
            timer.daemon = True
            timer.start()

    def _score(self, fit: Fit) -> None:
        with self._scoring:
            if self.fitted is fit and not self._wanted and not self._is_closed:
                if fit.model:
                    found = cross_validate(fit.features, fit.labels, self.blocks, ClassifySettings(), fit.model)
                    fit = fit._replace(validation=found)
                self.scored = fit

    def predict(self, patch_ids: np.ndarray, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The newest model's classes, as places among `classes` or -1; and its confidence, or NaN before a score."""
        fit, scored, unknown = self.fitted, self.scored, np.full(len(patch_ids), np.nan)
        if not (fit.model and len(patch_ids)):
            return np.full(len(patch_ids), -1), unknown
        class_ids, margins = fit.model.predict(fit.features, patch_ids)
        places = pd.Index(classes).get_indexer(fit.labels.classes)[class_ids]
        if not (scored.validation and scored.labels.classes == fit.labels.classes):
            return places, unknown
        return places, scored.validation.calibration.confidence(class_ids, margins)
