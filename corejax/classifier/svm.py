"""An RBF SVM that scikit-learn fits, that is kept as arrays, and that predicts by matrix products."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.svm import SVC

from corejax import hardware
from corejax.losses.pairwise import dot, squared_distances

_BATCH = 1024
_SUPPORT_STEP = 256  # support vectors are padded to a multiple of this, so that new labels seldom recompile


class Svm(NamedTuple):
    """One binary machine for each pair of classes, as in libsvm."""

    class_ids: np.ndarray  # [K]: the classes that it has seen
    support: np.ndarray  # [S, D]
    weights: np.ndarray  # [pairs, S]: positive for the pair's first class
    intercepts: np.ndarray  # [pairs]
    gamma: np.ndarray


def _pairs(classes: int) -> np.ndarray:
    return np.array(list(itertools.combinations(range(classes), 2)))


def fit_svm(
    features: np.ndarray, class_ids: np.ndarray, c: float, gamma: float, class_weight: str | None = None
) -> Svm:
    """Fit to float32 features [M, D] of at least two classes."""
    norms = (features**2).sum(1)
    kernel = np.exp(gamma * (2 * features @ features.T - norms[:, None] - norms))  # far quicker than libsvm's own
    fitted = SVC(C=c, kernel="precomputed", class_weight=class_weight).fit(kernel, class_ids)
    sign = -1 if len(fitted.classes_) == 2 else 1  # scikit-learn flips libsvm's sign for two classes
    owner = np.repeat(np.arange(len(fitted.classes_)), fitted.n_support_)
    weights = [
        (owner == i) * fitted.dual_coef_[j - 1] + (owner == j) * fitted.dual_coef_[i]
        for i, j in _pairs(len(fitted.classes_))
    ]
    return Svm(
        fitted.classes_,
        features[fitted.support_],
        sign * np.array(weights, np.float32),
        sign * fitted.intercept_.astype(np.float32),
        np.array(gamma, np.float32),
    )


@jax.jit
def _decisions(features: jax.Array, support: jax.Array, weights: jax.Array, gamma: jax.Array) -> jax.Array:
    return dot(jnp.exp(-gamma * squared_distances(features, support)), weights)


def predict_svm(svm: Svm, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For features [N, D], scikit-learn's classes [N] and each winner's narrowest margin over a rival [N]."""
    hardware.prepare()
    padding = -len(svm.support) % _SUPPORT_STEP
    support, weights = jax.device_put(
        [np.pad(svm.support, ((0, padding), (0, 0))), np.pad(svm.weights, ((0, 0), (0, padding)))]
    )
    pairs, classes = _pairs(len(svm.class_ids)), np.arange(len(svm.class_ids))
    sides = (pairs[:, :1] == classes).astype(np.float32) - (pairs[:, 1:] == classes)  # [pairs, K]
    batches = np.pad(features, ((0, -len(features) % _BATCH), (0, 0))).reshape(-1, _BATCH, features.shape[1])
    decisions = np.concatenate([_decisions(batch, support, weights, svm.gamma) for batch in batches])
    decisions = decisions[: len(features)] + svm.intercepts
    winners = (np.where(decisions > 0, np.float32(1), np.float32(-1)) @ sides).argmax(1)
    side = sides.T[winners]
    return svm.class_ids[winners], np.where(side == 0, np.inf, side * decisions).min(1)
