"""Clusters on the labelling page. Naming one labels a sample of it."""

from functools import cached_property

import numpy as np

from corejax.classifier.clusters import cluster_patches
from corejax.classifier.features import PatchFeatures
from corejax.classifier.predictions import Predictions

_LABELLED = 40  # patches of a cluster that its name is given to


class PageClusters:
    """They are found when they are first asked for, and are those that `classify` gives with no labels."""

    def __init__(self, features: PatchFeatures, seed: int) -> None:
        self.features, self.seed = features, seed

    @cached_property
    def found(self) -> Predictions:
        return cluster_patches(self.features, self.seed)

    @cached_property
    def samples(self) -> list[np.ndarray]:
        """Of each cluster, random patches among the three quarters that belong to it most clearly."""
        rng, samples = np.random.default_rng(0), []
        for cluster in range(len(self.found.classes)):
            ids = np.flatnonzero(self.found.class_ids == cluster)
            clearest = ids[np.argsort(self.found.confidence[ids], kind="stable")[len(ids) // 4 :]]
            samples.append(rng.permutation(clearest)[:_LABELLED])
        return samples

    def class_ids(self, label_ids: np.ndarray) -> np.ndarray:
        """[clusters]: the class that most of each one's sample is labelled with, or -1."""
        counts = [np.bincount(label_ids[sample] + 1, minlength=1) for sample in self.samples]
        return np.array([count.argmax() - 1 if 2 * count.max() > count.sum() else -1 for count in counts])
