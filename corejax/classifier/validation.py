"""Scores on held-out blocks and holes, and the calibration of confidence that they give."""

from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from corejax.classifier.features import PatchFeatures
from corejax.classifier.metrics import macro_f1, score
from corejax.classifier.model import Model, fit_model
from corejax.data.labels import Labels
from corejax.data.layout import Layout
from corejax.data.splits import Blocks, scorable
from corejax.settings.core import ClassifySettings

_MOST_FITTED_FOR_SCORE = 1500  # fewer than the final model's, which errs on the low side and keeps it quick
_OUTCOMES_PER_BLOCK = 20  # its other patches are near copies, and add no certainty
_MOST_HOLES_SCORED = 12


def calibrate(margins: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Platt scaling. Two made-up outcomes at each end keep it sensible when there are few real ones."""
    x, y = np.append(margins, [0, 0, 5, 5]), np.append(right, [0, 1, 0, 1])
    weights = np.append(weights, [1, 1, 0.2, 1.8])
    fitted = LogisticRegression().fit(x[:, None], y, 100 * weights)  # heavy weights leave hardly any penalty
    if fitted.coef_[0, 0] <= 0:
        return np.array([0, logit(np.average(y, weights=weights))])
    return np.array([fitted.coef_[0, 0], fitted.intercept_[0]])


def _held_out(
    features: PatchFeatures,
    labels: Labels,
    blocks: Blocks,
    settings: ClassifySettings,
    folds: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[Labels, np.ndarray, np.ndarray]:
    """The labels that can be scored, with the class and the margin that a model without their fold gave each."""
    predicted, margins = np.full(len(labels.patch_ids), -1), np.zeros(len(labels.patch_ids))
    for training, held_out in folds:
        if (scored := scorable(labels.class_ids, training, held_out)).any():
            model = fit_model(features, labels.subset(training), blocks, settings, _MOST_FITTED_FOR_SCORE)
            predicted[scored], margins[scored] = model.predict(features, labels.patch_ids[scored])
    scored = (predicted >= 0) & (len(np.unique(labels.class_ids[predicted >= 0])) > 1)  # one class alone says nothing
    return labels.subset(scored), predicted[scored], margins[scored]


def cross_validate(
    features: PatchFeatures, labels: Labels, blocks: Blocks, settings: ClassifySettings, model: Model
) -> tuple[dict[str, Any], np.ndarray]:
    """The scores with blocks held out in turn, and the calibration that they give the final `model`."""
    folds = blocks.folds(labels.patch_ids, labels.class_ids, settings.seed)
    scored, predicted, margins = _held_out(features, labels, blocks, settings, folds)
    metrics = score(scored.class_ids, predicted, blocks.ids[scored.patch_ids], labels.classes)
    metrics |= {"model": "SVM", "chosen": model.describe(labels.classes), "labels": labels.describe()}
    # Confidence is given for all patches, so weigh each class by its share of them, not of the labels.
    abundance = np.bincount(model.predict(features, features.sample)[0], minlength=len(labels.classes)) + 1
    weights = abundance[scored.class_ids] / np.bincount(scored.class_ids)[scored.class_ids]
    outcomes = min(len(weights), _OUTCOMES_PER_BLOCK * len(np.unique(blocks.ids[scored.patch_ids])))
    calibration = calibrate(margins, predicted == scored.class_ids, weights * outcomes / max(weights.sum(), 1e-9))
    return metrics | {"split": blocks.describe() | {"folds": len(folds)}}, calibration


def hole_scores(
    features: PatchFeatures, labels: Labels, layout: Layout, blocks: Blocks, settings: ClassifySettings
) -> dict[str, Any]:
    """Each hole's macro F1 from the other holes' labels."""
    if layout.holes is None:
        return {}
    holes, scores = layout.holes.iloc[labels.patch_ids], {}
    for hole in holes.value_counts().index[:_MOST_HOLES_SCORED]:
        inside = (holes == hole).to_numpy()
        scored, predicted, _ = _held_out(features, labels, blocks, settings, [(~inside, inside)])
        if len(predicted):
            scores[hole] = {
                "macro_f1": macro_f1(scored.class_ids, predicted),
                "classes": len(set(scored.class_ids)),
                "patches": len(predicted),
            }
    return scores
