"""Scores on held-out blocks and holes, and the calibration of confidence that they give."""

from typing import Any, NamedTuple

import numpy as np

from corejax.classifier.calibration import Calibration
from corejax.classifier.features import PatchFeatures
from corejax.classifier.metrics import macro_f1, score
from corejax.classifier.model import Model, fit_model, known_classes
from corejax.data.labels import Labels
from corejax.data.layout import Layout
from corejax.data.splits import Blocks
from corejax.settings.core import ClassifySettings

_MOST_FITTED_FOR_SCORE = 1500  # fewer than the final model's, which errs on the low side and keeps it quick
_MOST_HOLES_SCORED = 12


class Validation(NamedTuple):
    """What holding out blocks in turn has shown."""

    metrics: dict[str, Any]
    calibration: Calibration
    held_out_ids: np.ndarray  # int8 [patches]: the class that a labelled patch got while it was held out, or -1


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
        seen = known_classes(features, labels.subset(training))  # any other could only ever be wrong
        if len(seen) > 1 and (scored := held_out & np.isin(labels.class_ids, seen)).any():
            model = fit_model(features, labels.subset(training), settings, _MOST_FITTED_FOR_SCORE)
            predicted[scored], margins[scored] = model.predict(features, labels.patch_ids[scored])
    scored = (predicted >= 0) & (len(np.unique(labels.class_ids[predicted >= 0])) > 1)  # one class alone says nothing
    return labels.subset(scored), predicted[scored], margins[scored]


def cross_validate(
    features: PatchFeatures, labels: Labels, blocks: Blocks, settings: ClassifySettings, model: Model
) -> Validation:
    """The scores with blocks held out in turn, and the calibration that they give the final `model`."""
    folds = blocks.folds(labels.patch_ids, labels.class_ids, settings.seed) if len(labels.patch_ids) else []
    scored, predicted, margins = _held_out(features, labels, blocks, settings, folds)
    metrics = score(scored.class_ids, predicted, blocks.ids[scored.patch_ids], labels.classes)
    metrics |= {"model": "SVM", "chosen": model.describe(labels.classes), "labels": labels.describe()}
    abundance = np.bincount(model.predict(features, features.sample)[0], minlength=len(labels.classes)) + 1
    calibration = Calibration.fit(margins, predicted, scored.class_ids, blocks.ids[scored.patch_ids], abundance)
    held_out_ids = np.full(len(features.own), -1, np.int8)
    held_out_ids[scored.patch_ids] = predicted
    return Validation(metrics | {"split": blocks.describe() | {"folds": len(folds)}}, calibration, held_out_ids)


def hole_scores(
    features: PatchFeatures, labels: Labels, layout: Layout, blocks: Blocks, settings: ClassifySettings
) -> dict[str, Any]:
    """Each hole's macro F1 from the other holes' labels."""
    if layout.holes is None or features.source:  # a source has said it already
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
