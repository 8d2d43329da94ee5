"""The whole classifier, from embeddings to classes and confidences."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from corejax.classifier.features import PatchFeatures
from corejax.classifier.model import Model, ScaledSvm, fit_model
from corejax.classifier.predictions import Predictions
from corejax.classifier.projection import Projection
from corejax.classifier.validation import cross_validate, hole_scores
from corejax.data.labels import Labels
from corejax.data.layout import Layout
from corejax.data.splits import Blocks
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, reading, replacing
from corejax.settings.core import ClassifySettings

_UNSCORED_CONFIDENCE = 0.5


@dataclass(frozen=True)
class Classifier:
    """Principal components, the SVMs and their calibration."""

    projection: Projection
    model: Model
    calibration: np.ndarray  # slope and offset from a class's margin to the log odds of being right
    ceilings: np.ndarray  # [classes]: the most confidence; low for a class that could not be scored
    metrics: dict[str, Any]  # its scores with whole blocks held out, as in `metrics.json`

    @classmethod
    def fit(
        cls, embeddings: np.ndarray, layout: Layout, labels: Labels, settings: ClassifySettings | None = None
    ) -> "Classifier":
        """Fit to the labels of all blocks, and score with some blocks held out. `embeddings` is [patches, D]."""
        return cls._fit(embeddings, layout, labels, settings or ClassifySettings())[0]

    @classmethod
    def fit_predict(
        cls, embeddings: np.ndarray, layout: Layout, labels: Labels, settings: ClassifySettings | None = None
    ) -> tuple["Classifier", Predictions]:
        """`fit`, and then `predict` for the same patches, whose features are computed only once."""
        classifier, features = cls._fit(embeddings, layout, labels, settings or ClassifySettings())
        return classifier, classifier._predict(features)

    @classmethod
    def _fit(
        cls, embeddings: np.ndarray, layout: Layout, labels: Labels, settings: ClassifySettings
    ) -> tuple["Classifier", PatchFeatures]:
        _check_embeddings(embeddings, layout)
        if len(set(labels.class_ids)) < 2 or labels.patch_ids.max() >= len(embeddings):
            raise CorejaxError(f"give labels of at least two classes, on patches from 0 to {len(embeddings) - 1}")
        projection, blocks = Projection.fit(embeddings), Blocks.cut(layout, settings.block_m)
        features = PatchFeatures.gather(projection.apply(embeddings), layout)
        model = fit_model(features, labels, blocks, settings)
        metrics, calibration = cross_validate(features, labels, blocks, settings, model)
        metrics["holes"] = hole_scores(features, labels, layout, blocks, settings)
        ceilings = np.where(np.isin(labels.classes, metrics["unscored"]), _UNSCORED_CONFIDENCE, 1.0)
        return cls(projection, model, calibration, ceilings, metrics), features

    def predict(self, embeddings: np.ndarray, layout: Layout) -> Predictions:
        """The class of every patch of a layout, from its embedding [N, D] under the same encoder."""
        _check_embeddings(embeddings, layout)
        return self._predict(PatchFeatures.gather(self.projection.apply(embeddings), layout))

    def _predict(self, features: PatchFeatures) -> Predictions:
        class_ids, margins = self.model.predict(features)
        confidence = np.minimum(expit(np.polyval(self.calibration, margins)), self.ceilings[class_ids])
        return Predictions(self.metrics["classes"], class_ids, confidence)

    def save(self, path: PathLike) -> None:
        """Write one .npz file of plain arrays."""
        arrays: dict[str, Any] = self.projection._asdict() | {
            "calibration": self.calibration,
            "ceilings": self.ceilings,
        }
        arrays["metrics"] = np.frombuffer(json.dumps(self.metrics).encode(), np.uint8)
        for name, svm in self.model._asdict().items():
            arrays |= {f"{name}.{key}": x for key, x in svm.arrays().items()} if svm else {}
        with replacing(Path(path)) as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: PathLike, metrics: dict[str, Any] | None = None) -> "Classifier":
        """What `save` wrote, with other `metrics` if they are given."""
        with reading(Path(path), "copy it again, or classify again"), np.load(path) as saved:
            alone, in_context = (
                {key.partition(".")[2]: saved[key] for key in saved if key.startswith(f"{name}.")}
                for name in Model._fields
            )
            model = Model(ScaledSvm.from_arrays(alone), ScaledSvm.from_arrays(in_context) if in_context else None)
            projection, metrics = (
                Projection(saved["mean"], saved["matrix"]),
                metrics or json.loads(saved["metrics"].tobytes()),
            )
            return cls(projection, model, saved["calibration"], saved["ceilings"], metrics)


def _check_embeddings(embeddings: np.ndarray, layout: Layout) -> None:
    if embeddings.ndim != 2 or len(embeddings) != len(layout.table):
        raise CorejaxError(
            f"the embeddings are {embeddings.shape}; give [{len(layout.table)}, D], a row for each patch"
        )
