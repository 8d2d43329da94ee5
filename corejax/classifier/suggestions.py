"""Which patches to label next."""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from corejax.classifier.features import PatchFeatures
from corejax.classifier.model import Model

_POOL = 8000
_MOST_COMPARED = 2000  # labelled patches
_SPREAD = 0.5  # the dissimilarity of two equal patches that lie far apart
_COVERED = 1200  # patches that are both the candidates and what they should represent
_DOUBT = 0.15  # the weight of doubt. More is worse: its hardest patches are not typical of any class


def _dissimilarity(features: PatchFeatures, ids: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[ids, others]: squared distance in features, plus some for distance along the hole."""
    a, b = features.own[ids], features.own[others]
    apart_m = cdist(*(features.places_m[features.row_ids[x]] for x in (ids, others)))
    apart = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T
    return np.maximum(apart, 0) + _SPREAD * (1 - np.exp(-apart_m / features.block_m))


def _representatives(features: PatchFeatures, pool: np.ndarray, count: int, seed: int) -> np.ndarray:
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=seed)
    distances = clusters.fit_transform(features.own[pool])
    return pool[list(dict.fromkeys(distances.argmin(0)))]


def suggest_patches(
    features: PatchFeatures,
    labelled: np.ndarray,
    model: Model | None,
    count: int,
    seed: int = 0,
    among: np.ndarray | None = None,
) -> np.ndarray:
    """Up to `count` unlabelled patches, from all or from `among` some.

    Until there are labels and a model, they represent clusters. Then each is the patch that would bring a label
    nearest to the most others, in looks and in place, with the doubtful ones counting more. Doubt alone would pick
    outliers.
    """
    rng = np.random.default_rng([seed, len(labelled)])
    pool = np.sort(
        rng.permutation(np.setdiff1d(np.arange(len(features.own)) if among is None else among, labelled))[:_POOL]
    )
    if len(pool) <= count:
        return pool
    if model is None or not len(labelled):
        return _representatives(features, pool, count, int(rng.integers(2**31)))
    pool = np.sort(rng.permutation(pool)[: max(_COVERED, 2 * count)])
    nearest = _dissimilarity(features, pool, rng.permutation(labelled)[:_MOST_COMPARED]).min(1)
    doubt, apart = np.exp(-_DOUBT * model.predict(features, pool)[1]), _dissimilarity(features, pool, pool)
    chosen: list[int] = []
    for _ in range(count):
        gains = doubt @ np.maximum(nearest[:, None] - apart, 0)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        nearest = np.minimum(nearest, apart[:, chosen[-1]])
    return pool[chosen]


def similar_patches(features: PatchFeatures, patch: int, labelled: np.ndarray, count: int) -> np.ndarray:
    """The unlabelled patches that look most like one, nearest first."""
    distances = np.einsum("nk,nk->n", features.own, features.own) - 2 * features.own @ features.own[patch]
    distances[np.append(labelled, patch).astype(int)] = np.inf
    nearest = np.argsort(distances)[:count]
    return nearest[np.isfinite(distances[nearest])]
