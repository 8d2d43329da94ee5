"""Scores of held-out predictions."""

from typing import Any

import numpy as np

_RESAMPLES = 1000


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.maximum(bottom, 1)


def confusion_matrix(true_ids: np.ndarray, predicted_ids: np.ndarray, classes: int) -> np.ndarray:
    """[true class, predicted class] -> count."""
    return np.bincount(true_ids * classes + predicted_ids, minlength=classes**2).reshape(classes, classes)


def macro_f1(true_ids: np.ndarray, predicted_ids: np.ndarray) -> float:
    """The mean F1 of the classes that truly occur."""
    matrix = confusion_matrix(true_ids, predicted_ids, max(true_ids.max(), predicted_ids.max()) + 1)
    return float(_ratio(2 * matrix.diagonal(), matrix.sum(0) + matrix.sum(1))[matrix.any(1)].mean())


def _interval(true_ids: np.ndarray, predicted_ids: np.ndarray, groups: np.ndarray, classes: int) -> list[float] | None:
    """The central 90 % of macro F1 when whole groups are drawn with replacement."""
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
        scores.append(_ratio(2 * hits, true + predicted)[true > 0].mean())
    return np.quantile(scores, [0.05, 0.95]).tolist()


def score(true_ids: np.ndarray, predicted_ids: np.ndarray, groups: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """The contents of `metrics.json`, for held-out items that belong to `groups` (blocks or slides).

    A class with no held-out item is listed as `unscored`, and is left out of the mean.
    """
    matrix = confusion_matrix(true_ids, predicted_ids, len(classes))
    hits, true, predicted = matrix.diagonal(), matrix.sum(1), matrix.sum(0)
    columns = {
        "precision": _ratio(hits, predicted),
        "recall": _ratio(hits, true),
        "f1": _ratio(2 * hits, true + predicted),
    }
    return {
        "macro_f1": macro_f1(true_ids, predicted_ids) if len(true_ids) else None,
        "macro_f1_90_percent_interval": _interval(true_ids, predicted_ids, groups, len(classes)),
        "accuracy": float(hits.sum() / len(true_ids)) if len(true_ids) else None,
        "classes": classes,
        "per_class": {
            name: {key: float(values[i]) if true[i] else None for key, values in columns.items()}
            | {"support": int(true[i])}
            for i, name in enumerate(classes)
        },
        "unscored": [name for i, name in enumerate(classes) if not true[i]],
        "confusion_matrix": matrix.tolist(),
    }


def group_f1(metrics: dict[str, Any], groups: dict[str, list[str]]) -> dict[str, float | None]:
    """The mean F1 of each group's scored classes (Grant et al. 2024, Figure 7)."""
    scored = {name: scores["f1"] for name, scores in metrics["per_class"].items() if scores["f1"] is not None}
    members = {group: [scored[name] for name in names if name in scored] for group, names in groups.items()}
    return {group: float(np.mean(values)) if values else None for group, values in members.items()}
