"""A linear classifier on frozen features."""

import functools
import threading

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import ThreadpoolController

from corejax.classifier.projection import Projection

_COMPONENTS = 128
_BALANCE = 0.85  # 1 would weigh all classes equally, and 0 all images
_ONE_FIT = threading.Lock()  # the limit on threads is the process's, and overlapping fits would leave it set


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def logistic_regression(features: np.ndarray, class_ids: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[D + 1, classes seen]: slopes and then offsets. The `weights` hold C, which scikit-learn 1.10 renames."""
    # NumPy's and SciPy's threads would spin against each other.
    with _ONE_FIT, _thread_pools().limit(limits=1, user_api="blas"):
        fitted = LogisticRegression(max_iter=500).fit(features, class_ids, weights)
    columns = np.vstack([fitted.coef_.T, fitted.intercept_])
    return np.hstack([0 * columns, columns]) if columns.shape[1] == 1 else columns  # two classes share one column


def fit_linear(
    features: np.ndarray, class_ids: np.ndarray, classes: int, penalty_c: float
) -> tuple[np.ndarray, np.ndarray]:
    """Logistic regression on the principal components of features [N, D], with rare classes weighted up.

    Returns a kernel [D, classes] and a bias [classes] that give logits straight from the features.
    """
    projection = Projection.fit(features, _COMPONENTS)
    weights = np.bincount(class_ids)[class_ids] ** -_BALANCE
    fitted = logistic_regression(projection.apply(features), class_ids, penalty_c * weights / weights.mean())
    kernel, bias = np.zeros((features.shape[1], classes), np.float32), np.full(classes, -1e4, np.float32)
    seen = np.unique(class_ids)
    kernel[:, seen] = projection.matrix @ fitted[:-1]
    bias[seen] = fitted[-1] - projection.mean @ kernel[:, seen]
    return kernel, bias
