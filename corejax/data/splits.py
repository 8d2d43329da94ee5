"""Splits that keep near copies together: whole blocks of depth, or whole slides."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from corejax.data.layout import Layout

FOLDS = 5


def assign_folds(groups: np.ndarray, class_ids: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each item's fold. A group is never divided, and every class is spread over the folds as evenly as that allows."""
    group_ids = pd.factorize(groups, sort=True)[0]
    shares = np.zeros((group_ids.max() + 1, class_ids.max() + 1))
    np.add.at(shares, (group_ids, class_ids), 1)
    shares /= np.maximum(shares.sum(0), 1)
    order = np.random.default_rng(seed).permutation(len(shares))
    held, fold_of = np.zeros((folds, shares.shape[1])), np.zeros(len(shares), int)
    for group in order[np.argsort(-shares[order].max(1), kind="stable")]:
        fold_of[group] = np.argmin(held @ shares[group] + 1e-6 * held.sum(1))
        held[fold_of[group]] += shares[group]
    return fold_of[group_ids]


@dataclass(frozen=True)
class Blocks:
    """The patches, cut into blocks of depth (or of space, in a survey)."""

    sites_m: np.ndarray  # [N, K]
    ids: np.ndarray  # [N]: each patch's block
    block_m: float
    buffer_m: float  # nothing this close to a held-out block is trained on

    @classmethod
    def cut(cls, layout: Layout, block_m: float | None = None) -> "Blocks":
        """Blocks of `block_m`, or of the layout's default size."""
        block_m, sites_m = block_m or layout.default_block_m(), layout.sites_m
        corners = pd.DataFrame(np.floor(sites_m / block_m))
        ids = corners.groupby(list(corners)).ngroup().to_numpy()
        return cls(sites_m, ids, block_m, round(max(block_m / 10, 1.5 * layout.spacing_m), 6))

    def clear_of(self, held_out: np.ndarray, patch_ids: np.ndarray) -> np.ndarray:
        """Which of `patch_ids` lie outside the `held_out` blocks and their buffers."""
        sites_m = pd.DataFrame(self.sites_m[np.isin(self.ids, held_out)]).drop_duplicates().to_numpy()
        return np.isinf(KDTree(sites_m).query(self.sites_m[patch_ids], distance_upper_bound=self.buffer_m)[0])

    def folds(
        self, patch_ids: np.ndarray, class_ids: np.ndarray, seed: int, count: int = FOLDS
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Masks over the labelled patches: for each fold, those to train on and those to score."""
        blocks = self.ids[patch_ids]
        fold_ids = assign_folds(blocks, class_ids, count, seed)
        return [(self.clear_of(blocks[fold_ids == fold], patch_ids), fold_ids == fold) for fold in np.unique(fold_ids)]

    def describe(self) -> dict[str, object]:
        """How the labels were split, for `metrics.json`."""
        return {"held_out": "whole blocks", "block_m": self.block_m, "buffer_m": self.buffer_m}
