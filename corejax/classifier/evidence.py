"""What is known of a patch without labels: its own features, those around it, and where it lies."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from corejax.classifier.projection import Projection
from corejax.data.layout import CoreLayout, Layout
from corejax.data.neighbours import Neighbours

_CONTEXT_SIGMA, _CONTEXT_REACH = 1.5, 4.5  # in patch widths
_SAMPLE = 3000
_BED_ROWS = 3  # a class is bedded if it tends to be found again this many rows further down


class Points(NamedTuple):
    """The evidence of some patches."""

    own: np.ndarray  # float32 [M, K]
    context: np.ndarray  # float32 [M, K]: the mean features across the core, over nearby rows
    places_m: np.ndarray  # float64 [M, 2 or 3]

    def take(self, kept: np.ndarray | slice) -> "Points":
        """Some of the points."""
        return Points(*(values[kept] for values in self))


@dataclass(frozen=True)
class Evidence:
    """The evidence of every patch. A row of patches shares its context and its place."""

    own: np.ndarray  # [N, K]
    row_ids: np.ndarray  # [N]
    context: np.ndarray  # [rows, K]
    places_m: np.ndarray  # [rows, 2 or 3]
    reach_m: float  # how far a label speaks for its surroundings
    sample: np.ndarray  # ids that stand for all the patches
    stacked: np.ndarray  # [pairs, 2]: some of those, each with the patch a few rows below it

    @classmethod
    def gather(cls, features: np.ndarray, layout: Layout) -> "Evidence":
        """From features [N, K]. Context never crosses a gap or a hole."""
        positions, ids = layout.positions(), np.arange(len(features))
        sample = np.sort(np.random.default_rng(0).permutation(ids)[:_SAMPLE])
        row_ids, row_positions, stacked = ids, positions, np.empty((0, 2), int)
        if isinstance(layout, CoreLayout):
            row_ids = (
                np.cumsum(
                    (np.diff(layout.section_ids, prepend=-1) != 0) | (np.diff(layout.cells[:, 0], prepend=-1) != 0)
                )
                - 1
            )
            row_positions = positions[:, 2:]
            below = KDTree(positions, balanced_tree=False).query(
                positions[sample] + [0, 0, _BED_ROWS, 0], distance_upper_bound=0.6
            )[1]
            stacked = np.column_stack([sample, below])[below < len(ids)]
        firsts = np.flatnonzero(np.diff(row_ids, prepend=-1))
        row_positions = row_positions[firsts]
        near = Neighbours.within(row_positions, _CONTEXT_REACH)
        apart = row_positions[near.ids] - row_positions.repeat(np.diff(near.starts), axis=0)
        weights = sparse.csr_array(
            (np.exp(-0.5 * (apart**2).sum(1) / _CONTEXT_SIGMA**2), near.ids, near.starts), (len(firsts),) * 2
        )
        weights += sparse.eye_array(len(firsts))
        context = weights @ np.add.reduceat(features, firsts) / (weights @ np.bincount(row_ids))[:, None]
        return cls(
            features,
            row_ids,
            context.astype(np.float32),
            layout.places_m[firsts],
            layout.default_block_m(),
            sample,
            stacked,
        )

    @classmethod
    def of_embeddings(cls, embeddings: np.ndarray, layout: Layout) -> "Evidence":
        """`gather`, through a projection fitted to these embeddings and not kept."""
        return cls.gather(Projection.fit(embeddings).apply(embeddings), layout)

    def take(self, ids: np.ndarray | slice) -> Points:
        """The evidence of some patches."""
        return Points(self.own[ids], self.context[self.row_ids[ids]], self.places_m[self.row_ids[ids]])
