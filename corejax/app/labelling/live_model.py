"""A classifier that follows the labels as they change."""

import threading
from typing import Any

import numpy as np

from corejax.classifier.features import PatchFeatures
from corejax.classifier.model import Model, quick_model
from corejax.classifier.validation import cross_validate
from corejax.data.labels import Labels
from corejax.data.splits import Blocks
from corejax.settings import ClassifySettings

_SCORE_AFTER_S = 0.7  # without a new label


class LiveModel:
    """Fits on one thread and scores on another, so that a slow score never holds up the overlay."""

    def __init__(self, features: PatchFeatures, blocks: Blocks) -> None:
        self.features, self.blocks = features, blocks
        self.fitted: tuple[int, Model | None] = (-1, None)  # the version of the labels, and their model
        self.scored: tuple[int, dict[str, Any] | None] = (-1, None)
        self._wanted: tuple[int, Labels] | None = None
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

    def update(self, version: int, labels: Labels) -> None:
        """Learn from these labels as soon as possible. Versions that are overtaken are skipped."""
        with self._changed:
            self._wanted = version, labels
            self._changed.notify_all()

    def wait(self, version: int) -> Model | None:
        """The model, once it is at least this new."""
        with self._changed:
            self._changed.wait_for(lambda: self.fitted[0] >= version, timeout=30)
        return self.fitted[1]

    def _follow(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._is_closed)
                if self._is_closed or not self._wanted:
                    return
                (version, labels), self._wanted = self._wanted, None
            model = quick_model(self.features, labels)
            with self._changed:
                self.fitted = version, model
                self._changed.notify_all()
            timer = threading.Timer(_SCORE_AFTER_S, self._score, (version, labels, model))
            timer.daemon = True
            timer.start()

    def _score(self, version: int, labels: Labels, model: Model | None) -> None:
        with self._scoring:
            if self.fitted[0] == version and not self._wanted and not self._is_closed:
                metrics = (
                    cross_validate(self.features, labels, self.blocks, ClassifySettings(), model).metrics
                    if model
                    else None
                )
                self.scored = version, metrics

    def predict(self, patch_ids: np.ndarray) -> np.ndarray:
        """The newest model's classes, or -1 while there is none."""
        model = self.fitted[1]
        return model.predict(self.features, patch_ids)[0] if model and len(patch_ids) else np.full(len(patch_ids), -1)
