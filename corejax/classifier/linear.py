"""A linear classifier on frozen features."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from corejax.classifier.projection import Projection

_COMPONENTS = 128
_BALANCE = 0.85  # 1 would weigh all classes equally, and 0 all images
_PENALTY_C = 0.3  # strong, since tiles of one slide are near copies and there are few slides


def fit_linear(features: np.ndarray, class_ids: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression on the principal components of features [N, D], with rare classes weighted up.

    Returns a kernel [D, classes] and a bias [classes] that give logits straight from the features.
    """
    projection = Projection.fit(features, _COMPONENTS)
    weights = np.bincount(class_ids)[class_ids] ** -_BALANCE
    fitted = LogisticRegression(max_iter=500)  # C goes into the weights, as scikit-learn 1.10 renames it
    fitted.fit(projection.apply(features), class_ids, _PENALTY_C * weights / weights.mean())
    kernel, bias = np.zeros((features.shape[1], classes), np.float32), np.full(classes, -1e4, np.float32)
    slopes, offsets = fitted.coef_, fitted.intercept_
    if len(slopes) == 1:  # two classes share one set of weights
        slopes, offsets = np.vstack([0 * slopes, slopes]), np.pad(offsets, (1, 0))
    kernel[:, fitted.classes_] = projection.matrix @ slopes.T
    bias[fitted.classes_] = offsets - projection.mean @ kernel[:, fitted.classes_]
    return kernel, bias
