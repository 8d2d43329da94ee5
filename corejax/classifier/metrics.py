"""Scores of held-out predictions."""

from typing import Any

import numpy as np
from sklearn import metrics

_RESAMPLES = 1000


def macro_f1(true_ids: np.ndarray, predicted_ids: np.ndarray) -> float:
    """The mean F1 of the classes that truly occur."""
    return float(metrics.f1_score(true_ids, predicted_ids, labels=np.unique(true_ids), average="macro"))


def _interval(true_ids: np.ndarray, predicted_ids: np.ndarray, groups: np.ndarray, classes: int) -> list[float] | None:
    """The central 90 % of macro F1 when whole groups are drawn with replacement.

    It works on each group's counts: a thousand calls of scikit-learn would take seconds.
    """
    names, group_ids = np.unique(groups, return_inverse=True)
    if len(names) < 2:
        return None
    counts = np.zeros((len(names), 3, classes))  # hits, true and predicted
    for i, (ids, weight) in enumerate([(true_ids, true_ids == predicted_ids), (true_ids, 1), (predicted_ids, 1)]):
        np.add.at(counts[:, i], (group_ids, ids), weight)
    rng, scores = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        hits, true, predicted = np.tensordot(
            np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names)), counts, 1
        )
        scores.append(np.mean(2 * hits[true > 0] / (true + predicted)[true > 0]))
    return np.quantile(scores, [0.05, 0.95]).tolist()


def score(true_ids: np.ndarray, predicted_ids: np.ndarray, groups: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """The contents of `metrics.json`, for held-out items that belong to `groups` (blocks or slides).

    A class with no held-out item is listed as `unscored`, and is left out of the mean.
    """
    ids, is_scored = np.arange(len(classes)), len(true_ids) > 0
    matrix, columns = np.zeros((len(ids), len(ids)), int), dict.fromkeys(["precision", "recall", "f1"], 0 * ids)
    if is_scored:
        matrix = metrics.confusion_matrix(true_ids, predicted_ids, labels=ids)
        found = metrics.precision_recall_fscore_support(
            true_ids, predicted_ids, labels=ids, average=None, zero_division=0
        )
        columns = dict(zip(columns, found[:3], strict=True))
    true = matrix.sum(1)
    return {
        "macro_f1": macro_f1(true_ids, predicted_ids) if is_scored else None,
        "macro_f1_90_percent_interval": _interval(true_ids, predicted_ids, groups, len(classes)),
        "accuracy": float(metrics.accuracy_score(true_ids, predicted_ids)) if is_scored else None,
        "classes": classes,
        "per_class": {
            name: {key: float(values[i]) if true[i] else None for key, values in columns.items()}
            | {"support": int(true[i])}
            for i, name in enumerate(classes)
        },
        "unscored": [name for i, name in enumerate(classes) if not true[i]],
        "confusion_matrix": matrix.tolist(),
    }
