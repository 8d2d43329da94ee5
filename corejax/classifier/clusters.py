"""A first look at core that has no labels."""

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans

from corejax.classifier.features import PatchFeatures
from corejax.classifier.predictions import Predictions

CLUSTERS = 8
_SAMPLE = 20_000


def cluster_name(number: int) -> str:
    """They count from 1."""
    return f"cluster {number + 1}"


def cluster_patches(features: PatchFeatures, seed: int = 0) -> Predictions:
    """k-means of each patch joined with its surroundings. Clusters are numbered from the largest.

    The confidence says how clearly a patch belongs to its cluster, and nothing of whether that is a kind of rock.
    """
    joined = (features.own + features.context[features.row_ids]) / 2
    sample = joined[np.random.default_rng(seed).permutation(len(joined))[:_SAMPLE]]
    k_means = KMeans(min(CLUSTERS, len(np.unique(sample, axis=0))), n_init=3, random_state=seed).fit(sample)
    squared = k_means.transform(joined) ** 2
    sizes = np.bincount(squared.argmin(1), minlength=k_means.n_clusters)
    order = np.argsort(-sizes, kind="stable")
    variance = max(k_means.inertia_ / sample.size, 1e-12)
    confidence = softmax(-squared / (2 * variance), axis=1).max(1)
    return Predictions(list(map(cluster_name, range(len(order)))), squared[:, order].argmin(1), confidence)
