"""Fitting the patch classifier, and scoring it on held-out blocks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from corejax.classifier.metrics import score
from corejax.classifier.projection import Projection
from corejax.classifier.svm import Svm, fit_svm, predict_svm
from corejax.data.files import replacing
from corejax.data.labels import Labels
from corejax.data.splits import Blocks
from corejax.settings import ClassifySettings

MOST_FITTED = 8000  # labelled patches: an SVM's cost grows with their square
_CHUNK = 16_384


@dataclass(frozen=True)
class Classifier:
    """Embeddings to classes and confidences."""

    projection: Projection
    svm: Svm
    calibration: np.ndarray  # slope and offset from the SVM's margin to the log odds of being right

    def predict(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's class, and the chance that it is right."""
        chunks = (embeddings[start : start + _CHUNK] for start in range(0, len(embeddings), _CHUNK))
        results = [predict_svm(self.svm, self.projection.apply(chunk)) for chunk in chunks]
        class_ids, margins = map(np.concatenate, zip(*results, strict=True))
        return class_ids, expit(np.polyval(self.calibration, margins))

    def save(self, path: Path) -> None:
        """Write plain arrays."""
        with replacing(path) as file:
            np.savez(file, calibration=self.calibration, **self.projection._asdict(), **self.svm._asdict())

    @classmethod
    def load(cls, path: Path) -> "Classifier":
        """What `save` wrote."""
        with np.load(path) as arrays:
            projection, svm = Projection(*map(arrays.get, Projection._fields)), Svm(*map(arrays.get, Svm._fields))
            return cls(projection, svm, arrays["calibration"])


def thinned(labels: Labels, most: int, seed: int) -> Labels:
    """At most `most` of the patches. Classes take turns, and so do the rows of a class, so the rare are kept whole."""
    if len(labels.patch_ids) <= most:
        return labels
    shuffled = pd.DataFrame({"label": labels.class_ids, "row": labels.row_ids}).sample(frac=1, random_state=seed)
    by_row = shuffled.iloc[np.argsort(shuffled.groupby("row").cumcount().to_numpy() > 0, kind="stable")]
    return labels.subset(
        np.sort(by_row.index[np.argsort(by_row.groupby("label").cumcount().to_numpy(), kind="stable")[:most]])
    )


def fit_to_labels(features: np.ndarray, labels: Labels, settings: ClassifySettings) -> Svm:
    """An SVM on the labelled ones among all patches' features [N, K]."""
    labels = thinned(labels, MOST_FITTED, settings.seed)
    return fit_svm(features[labels.patch_ids], labels.class_ids, settings.svm_c, settings.svm_gamma)


def scorable(labels: Labels, training: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """The held-out labels whose class was trained on. The others could only ever be wrong."""
    seen = np.unique(labels.class_ids[training])
    return held_out & np.isin(labels.class_ids, seen) & (len(seen) > 1)


def calibrate(margins: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Platt scaling. Two made-up outcomes at each end keep it sensible when there are few real ones."""
    x, y = np.append(margins, [0, 0, 1, 1]), np.append(right, [0, 1, 0, 1])
    weights = np.append(np.ones(len(margins)), [1, 1, 0.2, 1.8])
    fitted = LogisticRegression(C=100).fit(x[:, None], y, weights)
    if fitted.coef_[0, 0] <= 0:
        return np.array([0, logit(np.average(y, weights=weights))])
    return np.array([fitted.coef_[0, 0], fitted.intercept_[0]])


def fit_classifier(
    embeddings: np.ndarray, labels: Labels, blocks: Blocks, settings: ClassifySettings
) -> tuple[Classifier, dict[str, Any]]:
    """A classifier fitted to the labels of all blocks, and the scores of those fitted with some blocks held out."""
    projection = Projection.fit(embeddings)
    features = projection.apply(embeddings)
    predicted, margins = np.full(len(labels.patch_ids), -1), np.zeros(len(labels.patch_ids))
    folds = blocks.folds(labels.patch_ids, labels.class_ids, settings.seed)
    for training, held_out in folds:
        if (scored := scorable(labels, training, held_out)).any():
            svm = fit_to_labels(features, labels.subset(training), settings)
            predicted[scored], margins[scored] = predict_svm(svm, features[labels.patch_ids[scored]])
    scored = predicted >= 0
    metrics = score(labels.class_ids[scored], predicted[scored], blocks.ids[labels.patch_ids[scored]], labels.classes)
    metrics |= {"model": "SVM", "split": blocks.describe() | {"folds": len(folds)}, "labels": labels.describe()}
    calibration = calibrate(margins[scored], (predicted == labels.class_ids)[scored])
    return Classifier(projection, fit_to_labels(features, labels, settings), calibration), metrics
