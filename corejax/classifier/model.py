"""The patch classifier: one SVM that sees a patch alone, and one that sees beds in their context.

Context helps with beds and would erase veins. So the first SVM alone decides whether a patch is of a thin class,
and the second only chooses among the bedded ones.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from corejax.classifier.features import PatchFeatures, Points
from corejax.classifier.svm import Kernel, OneVsOne, Svm
from corejax.classifier.tuning import Candidate, CrossValidation, abundance_offsets
from corejax.data.labels import Labels
from corejax.data.splits import Blocks, scorable
from corejax.settings import ClassifySettings

MOST_FITTED = 6000  # labelled patches: an SVM's cost grows with their square
_MOST_FITTED_QUICKLY = 1000  # so that a fit takes well under a second
_MOST_TUNED = 500
_TUNING_FOLDS = 4
_GAMMA_AND_C = [(0.5, 3.0), (0.15, 10.0), (1.5, 10.0)]  # the first is the default
_CONTEXT_AND_PLACE = [(0.3, 0.4), (0.3, 0.0), (0.0, 0.0)]
_BEDDED_SHARE = 0.3  # of a class's patches have the same class a few rows below
_CHUNK = 32_768


class ScaledSvm(NamedTuple):
    """An SVM whose scores are scaled to log odds and corrected for the classes' abundance."""

    svm: Svm
    c: float
    inverse_temperature: float
    offsets: np.ndarray  # [K]

    def logits(self, points: Points) -> np.ndarray:
        """[N, K], for the classes `svm.one_vs_one.class_ids`."""
        return self.inverse_temperature * self.svm.scores(points, by_votes=not self.offsets.any()) + self.offsets

    def arrays(self) -> dict[str, np.ndarray]:
        """Everything, as plain arrays."""
        numbers = {
            "kernel": np.array(self.svm.kernel),
            "scalars": np.array([self.c, self.inverse_temperature]),
            "offsets": self.offsets,
        }
        return numbers | self.svm.support._asdict() | self.svm.one_vs_one._asdict()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "ScaledSvm":
        """What `arrays` gave."""
        support, one_vs_one = (
            Points(*(arrays[n] for n in Points._fields)),
            OneVsOne(*(arrays[n] for n in OneVsOne._fields)),
        )
        c, inverse_temperature = arrays["scalars"].tolist()
        return cls(
            Svm(Kernel(*arrays["kernel"].tolist()), support, one_vs_one), c, inverse_temperature, arrays["offsets"]
        )


def _margin(logits: np.ndarray) -> np.ndarray:
    best = np.partition(logits, -2, axis=1)
    return best[:, -1] - best[:, -2]


class Model(NamedTuple):
    """The SVM for each patch alone, and the one for bedded classes in their context."""

    alone: ScaledSvm
    in_context: ScaledSvm | None

    def _predict(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        logits, classes = self.alone.logits(points), self.alone.svm.one_vs_one.class_ids
        class_ids, margin = classes[logits.argmax(1)], _margin(logits)
        if self.in_context and (in_bed := np.isin(class_ids, bedded := self.in_context.svm.one_vs_one.class_ids)).any():
            over_thin = logits[in_bed].max(1) - logits[in_bed][:, ~np.isin(classes, bedded)].max(1, initial=-np.inf)
            logits = self.in_context.logits(points.take(in_bed))
            class_ids[in_bed], margin[in_bed] = bedded[logits.argmax(1)], np.minimum(_margin(logits), over_thin)
        return class_ids, margin

    def predict(self, features: PatchFeatures, ids: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The class of these patches (default: all), and its margin over the second best, in log odds."""
        ids = np.arange(len(features.own)) if ids is None else ids
        results = [self._predict(features.take(ids[start : start + _CHUNK])) for start in range(0, len(ids), _CHUNK)]
        class_ids, margins = zip(*results, strict=True)
        return np.concatenate(class_ids), np.concatenate(margins)

    def describe(self, classes: list[str]) -> dict[str, object]:
        """What was chosen, for `metrics.json`."""
        kernel, bedded = (
            (self.in_context or self.alone).svm.kernel,
            self.in_context.svm.one_vs_one.class_ids if self.in_context else np.empty(0, int),
        )
        chosen = {
            "svm_c": self.alone.c,
            "svm_gamma": kernel.gamma,
            "context_weight": kernel.context,
            "place_weight": kernel.place,
        }
        return {**chosen, "classes_in_context": [classes[i] for i in bedded]}


def subsample(labels: Labels, most: int, seed: int) -> Labels:
    """At most `most` of the labels, spread evenly over the classes. Within a class, each table row gives one first."""
    if len(labels.patch_ids) <= most:
        return labels
    shuffled = pd.DataFrame({"label": labels.class_ids, "row": labels.row_ids}).sample(frac=1, random_state=seed)
    by_row = shuffled.iloc[np.argsort(shuffled.groupby("row").cumcount().to_numpy() > 0, kind="stable")]
    turn = by_row.groupby("label").cumcount().to_numpy()
    return labels.subset(np.sort(by_row.index[np.argsort(turn, kind="stable")[:most]]))


def _fit_scaled_svm(
    features: PatchFeatures,
    labels: Labels,
    blocks: Blocks,
    candidates: Sequence[Candidate],
    settings: ClassifySettings,
    sample: np.ndarray,
) -> ScaledSvm:
    few = subsample(labels, _MOST_TUNED, settings.seed)
    folds = [
        (training, scorable(few.class_ids, training, held_out))
        for training, held_out in blocks.folds(few.patch_ids, few.class_ids, settings.seed, _TUNING_FOLDS)
    ]
    (kernel, c), inverse_temperature = CrossValidation(
        features.take(few.patch_ids),
        few.class_ids,
        blocks.ids[few.patch_ids],
        [fold for fold in folds if fold[1].any()],
    ).choose(candidates)
    svm = Svm.fit(features.take(labels.patch_ids), labels.class_ids, kernel, c)
    shares = np.unique(labels.class_ids, return_counts=True)[1] / len(labels.class_ids)
    corrected = settings.abundance and len(sample)
    return ScaledSvm(
        svm,
        c,
        inverse_temperature,
        abundance_offsets(inverse_temperature * svm.scores(features.take(sample)), shares) if corrected else 0 * shares,
    )


def _bedded_classes(features: PatchFeatures, alone: ScaledSvm) -> np.ndarray:
    """The classes that tend to go on downhole. In a survey, all."""
    classes = alone.svm.one_vs_one.class_ids
    if features.vertical_pairs is None:
        return classes
    if not len(features.vertical_pairs):
        return classes[:0]
    above, below = (alone.svm.scores(features.take(ids)).argmax(1) for ids in features.vertical_pairs.T)
    again, found = np.bincount(above, above == below, len(classes)), np.bincount(above, minlength=len(classes))
    return classes[again / (found + 2) >= _BEDDED_SHARE]


def fit_model(
    features: PatchFeatures, labels: Labels, blocks: Blocks, settings: ClassifySettings, most: int = MOST_FITTED
) -> Model:
    """Fit to labels of at least two classes. Every choice is made from these labels alone."""
    labels = subsample(labels, most, settings.seed)
    pairs = dict.fromkeys((settings.svm_gamma or gamma, settings.svm_c or c) for gamma, c in _GAMMA_AND_C)
    alone = _fit_scaled_svm(
        features, labels, blocks, [(Kernel(gamma), c) for gamma, c in pairs], settings, features.sample
    )
    if not settings.context or len(bedded := _bedded_classes(features, alone)) < 2:
        return Model(alone, None)
    candidates = [
        (Kernel(alone.svm.kernel.gamma, *weights, features.reach_m), alone.c) for weights in _CONTEXT_AND_PLACE
    ]
    in_beds = features.sample[np.isin(Model(alone, None).predict(features, features.sample)[0], bedded)]
    return Model(
        alone,
        _fit_scaled_svm(
            features, labels.subset(np.isin(labels.class_ids, bedded)), blocks, candidates, settings, in_beds
        ),
    )


def quick_model(features: PatchFeatures, labels: Labels, blocks: Blocks) -> Model | None:
    """The default model on a bounded share of the labels, or None while there is only one class."""
    if len(set(labels.class_ids)) < 2:
        return None
    return fit_model(features, labels, blocks, ClassifySettings(), _MOST_FITTED_QUICKLY)
