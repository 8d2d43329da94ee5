"""The whole classifier, from embeddings to classes and confidences, and its score on held-out blocks."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from corejax.classifier.evidence import Evidence
from corejax.classifier.metrics import macro_f1, score
from corejax.classifier.model import Model, Voter, fit_model
from corejax.classifier.projection import Projection
from corejax.data.files import replacing
from corejax.data.labels import Labels
from corejax.data.layout import CoreLayout, Layout
from corejax.data.splits import Blocks, scorable
from corejax.settings import ClassifySettings

_MOST_FITTED_FOR_SCORE = 1500  # fewer than the final model's, which errs on the low side and keeps it quick
_OUTCOMES_PER_BLOCK = 20  # its other patches are near copies, and add no certainty
_UNSCORED_CONFIDENCE = 0.5
_MOST_HOLES_SCORED = 12


@dataclass(frozen=True)
class Classifier:
    """Embeddings to classes and confidences."""

    projection: Projection
    model: Model
    calibration: np.ndarray  # slope and offset from a class's lead to the log odds of being right
    ceilings: np.ndarray  # [classes]: the most confidence; low for a class that could not be scored

    def evidence(self, embeddings: np.ndarray, layout: Layout) -> Evidence:
        """What the model reads."""
        return Evidence.gather(self.projection.apply(embeddings), layout)

    def predict(self, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's class, and the chance that it is right."""
        class_ids, leads = self.model.predict(evidence)
        return class_ids, np.minimum(expit(np.polyval(self.calibration, leads)), self.ceilings[class_ids])

    def save(self, path: Path) -> None:
        """Write plain arrays."""
        voters = {
            f"{name}.{key}": x
            for name, voter in self.model._asdict().items()
            if voter
            for key, x in voter.arrays().items()
        }
        with replacing(path) as file:
            np.savez(file, calibration=self.calibration, ceilings=self.ceilings, **self.projection._asdict(), **voters)

    @classmethod
    def load(cls, path: Path) -> "Classifier":
        """What `save` wrote."""
        with np.load(path) as saved:
            alone, in_context = (
                {key.partition(".")[2]: saved[key] for key in saved if key.startswith(f"{name}.")}
                for name in Model._fields
            )
            model = Model(Voter.from_arrays(alone), Voter.from_arrays(in_context) if in_context else None)
            return cls(Projection(saved["mean"], saved["matrix"]), model, saved["calibration"], saved["ceilings"])


def calibrate(leads: np.ndarray, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Platt scaling. Two made-up outcomes at each end keep it sensible when there are few real ones."""
    x, y = np.append(leads, [0, 0, 5, 5]), np.append(right, [0, 1, 0, 1])
    weights = np.append(weights, [1, 1, 0.2, 1.8])
    fitted = LogisticRegression().fit(x[:, None], y, 100 * weights)  # heavy weights leave hardly any penalty
    if fitted.coef_[0, 0] <= 0:
        return np.array([0, logit(np.average(y, weights=weights))])
    return np.array([fitted.coef_[0, 0], fitted.intercept_[0]])


def _held_out(
    evidence: Evidence,
    labels: Labels,
    blocks: Blocks,
    settings: ClassifySettings,
    folds: list[tuple[np.ndarray, np.ndarray]],
) -> tuple[Labels, np.ndarray, np.ndarray]:
    """The labels that can be scored, with the class and the lead that a model without their fold gave each."""
    predicted, leads = np.full(len(labels.patch_ids), -1), np.zeros(len(labels.patch_ids))
    for training, held_out in folds:
        if (scored := scorable(labels.class_ids, training, held_out)).any():
            model = fit_model(evidence, labels.subset(training), blocks, settings, _MOST_FITTED_FOR_SCORE)
            predicted[scored], leads[scored] = model.predict(evidence, labels.patch_ids[scored])
    scored = (predicted >= 0) & (len(np.unique(labels.class_ids[predicted >= 0])) > 1)  # one class alone says nothing
    return labels.subset(scored), predicted[scored], leads[scored]


def cross_validate(
    evidence: Evidence, labels: Labels, blocks: Blocks, settings: ClassifySettings, model: Model
) -> tuple[dict[str, Any], np.ndarray]:
    """The scores with blocks held out in turn, and the calibration that they give the final `model`."""
    folds = blocks.folds(labels.patch_ids, labels.class_ids, settings.seed)
    scored, predicted, leads = _held_out(evidence, labels, blocks, settings, folds)
    metrics = score(scored.class_ids, predicted, blocks.ids[scored.patch_ids], labels.classes)
    metrics |= {"model": "SVM", "chosen": model.describe(labels.classes), "labels": labels.describe()}
    # Confidence speaks of all patches, so each class counts by its share of them and not of the labels.
    abundance = np.bincount(model.predict(evidence, evidence.sample)[0], minlength=len(labels.classes)) + 1
    weights = abundance[scored.class_ids] / np.bincount(scored.class_ids)[scored.class_ids]
    outcomes = min(len(weights), _OUTCOMES_PER_BLOCK * len(np.unique(blocks.ids[scored.patch_ids])))
    calibration = calibrate(leads, predicted == scored.class_ids, weights * outcomes / max(weights.sum(), 1e-9))
    return metrics | {"split": blocks.describe() | {"folds": len(folds)}}, calibration


def _hole_scores(
    evidence: Evidence, labels: Labels, layout: Layout, blocks: Blocks, settings: ClassifySettings
) -> dict[str, Any]:
    """Each hole's macro F1 from the other holes' labels."""
    if not isinstance(layout, CoreLayout):
        return {}
    holes, scores = layout.table.hole.iloc[labels.patch_ids], {}
    for hole in holes.value_counts().index[:_MOST_HOLES_SCORED]:
        inside = (holes == hole).to_numpy()
        scored, predicted, _ = _held_out(evidence, labels, blocks, settings, [(~inside, inside)])
        if len(predicted):
            scores[hole] = {
                "macro_f1": macro_f1(scored.class_ids, predicted),
                "classes": len(set(scored.class_ids)),
                "patches": len(predicted),
            }
    return scores


def fit_classifier(
    embeddings: np.ndarray, layout: Layout, labels: Labels, settings: ClassifySettings
) -> tuple[Classifier, Evidence, dict[str, Any]]:
    """A classifier fitted to the labels of all blocks, and the scores of those fitted with some blocks held out."""
    projection, blocks = Projection.fit(embeddings), Blocks.cut(layout, settings.block_m)
    evidence = Evidence.gather(projection.apply(embeddings), layout)
    model = fit_model(evidence, labels, blocks, settings)
    metrics, calibration = cross_validate(evidence, labels, blocks, settings, model)
    metrics["holes"] = _hole_scores(evidence, labels, layout, blocks, settings)
    ceilings = np.where(np.isin(labels.classes, metrics["unscored"]), _UNSCORED_CONFIDENCE, 1.0)
    return Classifier(projection, model, calibration, ceilings), evidence, metrics
