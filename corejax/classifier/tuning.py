"""Choosing an SVM's settings from the user's own labels, and correcting for the classes' true shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from corejax.classifier.features import Points
from corejax.classifier.svm import Kernel, OneVsOne

Candidate = tuple[Kernel, float]  # and C
_UNSEEN = -10.0  # the score of a class that a fold has no label of
_STANDARD_ERRORS = 2  # a candidate must beat the first by this much: with few labels, most gains are luck
_USUAL_INVERSE_TEMPERATURE = 2.5
_MOST_GROWTH = 2  # weak logits would otherwise hand every patch to the class with the fewest labels
_ROUNDS = 2  # of expectation-maximisation; run to convergence, it empties the classes that are hard to tell apart


@dataclass(frozen=True)
class CrossValidation:
    """Labelled points, and masks of those to train on and to score in each fold."""

    points: Points
    class_ids: np.ndarray
    block_ids: np.ndarray
    folds: list[tuple[np.ndarray, np.ndarray]]

    def held_out_scores(self, candidate: Candidate) -> tuple[np.ndarray, np.ndarray]:
        """Each class's score [M, K] for the labels that can be scored, and their true classes [M], from 0 to K - 1."""
        classes, true = np.unique(self.class_ids, return_inverse=True)
        matrix, scores = candidate[0].matrix(self.points, self.points), np.full((len(true), len(classes)), _UNSEEN)
        for training, scored in self.folds:
            one_vs_one, support = OneVsOne.fit(matrix[training][:, training], true[training], candidate[1])
            scores[np.ix_(scored, one_vs_one.class_ids)] = (
                one_vs_one.decisions(matrix[scored][:, training][:, support]).min(1).T
            )
        scored = np.any([scored for _, scored in self.folds], axis=0)
        return scores[scored], true[scored]

    def choose(self, candidates: Sequence[Candidate]) -> tuple[Candidate, float]:
        """The first candidate unless another is clearly better, and what turns its scores into log odds."""
        if not self.folds:
            return candidates[0], _USUAL_INVERSE_TEMPERATURE
        results = [self.held_out_scores(candidate) for candidate in candidates]
        true = results[0][1]
        weights = 1 / np.bincount(true)[true]
        right = np.array([scores.argmax(1) == true for scores, _ in results], float)
        blocks = self.block_ids[np.any([scored for _, scored in self.folds], axis=0)]
        gains = np.array(
            [np.bincount(blocks, gain) for gain in (right - right[0]) * weights]
        )  # a block's errors go together
        best = int(np.argmax(gains.sum(1) - _STANDARD_ERRORS * np.sqrt((gains**2).sum(1))))

        def loss(inverse_temperature: float) -> float:
            log_loss = -log_softmax(inverse_temperature * results[best][0], axis=1)[np.arange(len(true)), true].sum()
            return log_loss + np.log(inverse_temperature / _USUAL_INVERSE_TEMPERATURE) ** 2

        return candidates[best], float(minimize_scalar(loss, bounds=(0.5, 10), method="bounded").x)


def abundance_offsets(logits: np.ndarray, label_shares: np.ndarray) -> np.ndarray:
    """What to add to each class's logit so that it is predicted as often as it seems to occur.

    People label about as many patches of a rare class as of a common one, so a classifier finds the rare one too
    often. The true shares are estimated from the logits [N, K] of a fair sample, by expectation-maximisation.
    """
    shares, offsets = label_shares, np.zeros(len(label_shares))
    predicted = np.bincount(logits.argmax(1), minlength=len(shares)) / len(logits)
    most = _MOST_GROWTH * np.maximum(predicted, label_shares)
    for _ in range(_ROUNDS):
        shares = softmax(logits + np.log(shares / label_shares + 1e-9), axis=1).mean(0)
        shares = np.minimum(shares, most)
        shares += (1 - shares.sum()) * (most - shares) / (most - shares).sum()
    for class_id in list(np.argsort(-shares)) * 8:  # exact for one class at a time, so it cannot overshoot
        behind = np.delete(logits + offsets, class_id, axis=1).max(1) - logits[:, class_id]
        offsets[class_id] = np.quantile(behind, min(shares[class_id], 1))
    return offsets - np.median(offsets)
