"""An RBF SVM that scikit-learn fits, that is kept as arrays, and that predicts by matrix products."""

import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import sklearn
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from corejax.classifier.features import Points

_TILE = 2**20  # kernel values at a time: they stay in cache


class Kernel(NamedTuple):
    """exp(-gamma |a - b|^2) between features, damped by up to `place` for patches that lie far apart."""

    gamma: float
    context: float = 0.0  # the share of the squared distance that comes from the surroundings
    place: float = 0.0
    reach_m: float = 1.0

    def _scaled(self, points: Points) -> np.ndarray:
        shares = [(points.own, 1 - self.context), (points.context, self.context)]
        return np.hstack([values * np.float32((self.gamma * share) ** 0.5) for values, share in shares if share])

    def tiles(self, rows: Points, columns: Points) -> Iterator[np.ndarray]:
        """The float32 matrix [rows, columns], some rows at a time."""
        a, b = self._scaled(rows), self._scaled(columns)
        a = np.column_stack([2 * a, -(a * a).sum(1), -np.ones(len(a), np.float32)])  # one product gives -|a - b|^2
        b = np.vstack([b.T, np.ones(len(b), np.float32), (b * b).sum(1)])
        step = max(64, _TILE // b.shape[1])
        for start in range(0, len(a), step):
            tile = a[start : start + step] @ b
            np.exp(tile, out=tile)
            if self.place:
                places_m = rows.places_m[start : start + step]
                is_new = np.append(True, np.diff(places_m, axis=0).any(1))  # a row of patches has one place
                apart = (cdist(places_m[is_new], columns.places_m) / self.reach_m).astype(np.float32)
                tile *= (1 - self.place + self.place * np.exp(-np.minimum(apart, 30)))[is_new.cumsum() - 1]
            yield tile

    def matrix(self, rows: Points, columns: Points) -> np.ndarray:
        """All of `tiles`, in the float64 that libsvm takes."""
        matrix, start = np.empty((len(rows.own), len(columns.own))), 0
        for tile in self.tiles(rows, columns):
            matrix[start : (start := start + len(tile))] = tile
        return matrix


class OneVsOne(NamedTuple):
    """One binary SVM for each pair of classes, as in libsvm."""

    class_ids: np.ndarray  # [K]: the classes that they have seen
    weights: np.ndarray  # [support vectors, pairs]: positive for the pair's first class
    intercepts: np.ndarray  # [pairs]

    @classmethod
    def fit(cls, kernel: np.ndarray, class_ids: np.ndarray, c: float) -> tuple["OneVsOne", np.ndarray]:
        """Fit to a kernel matrix [M, M] of at least two classes. Also returns which points are support vectors."""
        warnings.filterwarnings("ignore", "The number of unique classes is greater")  # expected, with few labels
        with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
            fitted = SVC(C=c, kernel="precomputed").fit(kernel, class_ids)
        count, duals = len(fitted.classes_), fitted.dual_coef_
        owner = np.repeat(np.arange(count), fitted.n_support_)
        weights = [
            (owner == i) * duals[j - 1] + (owner == j) * duals[i] for i, j in itertools.combinations(range(count), 2)
        ]
        sign = -1 if count == 2 else 1  # scikit-learn flips libsvm's sign for two classes
        return cls(
            fitted.classes_, sign * np.array(weights, np.float32).T, sign * fitted.intercept_.astype(np.float32)
        ), fitted.support_

    def decisions(self, kernel: np.ndarray) -> np.ndarray:
        """Kernel values [N, support vectors] -> [K, K, N]: class i's decision value against class j; inf if i = j."""
        by_pair, count = (kernel @ self.weights + self.intercepts).T, len(self.class_ids)
        first, second = np.triu_indices(count, 1)
        decisions = np.full((count, count, len(kernel)), np.inf, np.float32)
        decisions[first, second], decisions[second, first] = by_pair, -by_pair
        return decisions


class Svm(NamedTuple):
    """The binary SVMs, with their kernel and support vectors."""

    kernel: Kernel
    support: Points
    one_vs_one: OneVsOne

    @classmethod
    def fit(cls, points: Points, class_ids: np.ndarray, kernel: Kernel, c: float) -> "Svm":
        """Fit to points of at least two classes."""
        one_vs_one, support = OneVsOne.fit(kernel.matrix(points, points), class_ids, c)
        return cls(kernel, points.take(support), one_vs_one)

    def scores(self, points: Points, by_votes: bool = False) -> np.ndarray:
        """[N, K]: each class's lowest one-vs-one decision value. It is positive only if the class beats all the others.

        Where no class beats all, libsvm counts wins instead. With `by_votes`, its winner's score is the largest.
        """
        results = []
        for tile in self.kernel.tiles(points, self.support):
            decisions = self.one_vs_one.decisions(tile)
            scores = decisions.min(1).T
            if by_votes and (undecided := np.flatnonzero(scores.max(1) <= 0)).size:
                scores[undecided, (decisions[..., undecided] > 0).sum(1).argmax(0)] = 1e-6
            results.append(scores)
        return np.concatenate(results)
