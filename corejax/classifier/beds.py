"""What holds for classes that come in beds: they go on downhole, so nearby rock and nearby labels say something."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from corejax.classifier.features import LAG_STEP_M
from corejax.classifier.svm import rbf_tiles

_BEDDED_SHARE = 0.3  # of a class's patches have the same class a few rows below
_MOST_REACHES = 4  # a label says nothing at all from this many reaches away
_LIKENESS_GAMMA = 2.0  # how fast a label's vote falls as its surroundings look less like the patch's
_PRIOR_VOTES = 0.1  # that every class has everywhere
_ROWS_AT_ONCE = 512


def find_bedded(above: np.ndarray, below: np.ndarray, classes: int) -> np.ndarray:
    """[classes]: which ones tend to go on downhole, from the predicted classes of pairs of patches."""
    again, found = np.bincount(above, above == below, classes), np.bincount(above, minlength=classes)
    return again / (found + 2) >= _BEDDED_SHARE


def correlation_length_m(shares: np.ndarray, is_found: np.ndarray) -> float:
    """How far beds go on: the integral of the autocorrelation of the classes' shares [lags, rows, classes].

    `is_found` [lags, rows] says where there is core. The lags are `LAGS_M`.
    """
    deviations = shares - shares[0].mean(0)
    covariance = ((deviations * deviations[0]).sum(2) * is_found).sum(1) / np.maximum(is_found.sum(1), 1)
    correlation = np.minimum.accumulate(covariance[1:] / max(covariance[1], 1e-9)).clip(0, 1)
    return max(LAG_STEP_M * float(correlation.sum()), LAG_STEP_M)


class NearbyLabels(NamedTuple):
    """The labels of bedded classes. Each votes for its class where the rock is near and looks alike."""

    places_m: np.ndarray  # [M, 2]
    context: np.ndarray  # [M, D]
    classes: np.ndarray  # [M, bedded classes], one-hot
    reach_m: float  # over which a vote falls by a factor of e

    def log_prior(self, places_m: np.ndarray, context: np.ndarray) -> np.ndarray:
        """[rows, bedded classes]. Far from every label it is the same for all classes.

        A class that is known only from other core could not have been voted for, so it neither gains nor loses.
        """
        votes = np.zeros((len(places_m), self.classes.shape[1]))
        for start in range(0, len(places_m), _ROWS_AT_ONCE):
            rows, farthest = slice(start, start + _ROWS_AT_ONCE), _MOST_REACHES * self.reach_m
            is_near = (self.places_m > places_m[rows].min(0) - farthest) & (
                self.places_m < places_m[rows].max(0) + farthest
            )
            if (near := np.flatnonzero(is_near.all(1))).size:
                nearness = np.exp(-np.minimum(cdist(places_m[rows], self.places_m[near]) / self.reach_m, _MOST_REACHES))
                likeness = np.concatenate(list(rbf_tiles(context[rows], self.context[near], _LIKENESS_GAMMA)))
                votes[rows] = ((nearness - np.exp(-_MOST_REACHES)) * likeness) @ self.classes[near]
        log_prior, has_labels = np.log(votes + _PRIOR_VOTES), self.classes.any(0)
        log_prior[:, ~has_labels] = log_prior[:, has_labels].mean(1, keepdims=True)
        return log_prior
