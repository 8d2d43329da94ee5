"""Class shares along a hole."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from corejax.data.layout import CoreLayout

DOUBTFUL_BELOW = 0.6
_UM = 1_000_000  # depths are whole micrometres here, so that touching edges are equal


@dataclass(frozen=True)
class Profile:
    """One hole in even depth bins."""

    hole: str
    edges_m: np.ndarray  # [B + 1]
    shares: pd.DataFrame  # [B, classes or groups]; NaN where there is no core

    @property
    def centres_m(self) -> np.ndarray:
        return ((self.edges_m[:-1] + self.edges_m[1:]) / 2).round(7)

    @property
    def bin_m(self) -> float:
        return round(float(self.edges_m[1] - self.edges_m[0]), 6)

    def with_shares(self, shares: pd.DataFrame) -> "Profile":
        """Other curves on the same bins."""
        return Profile(self.hole, self.edges_m, shares)

    def table(self) -> pd.DataFrame:
        """hole, top_m, bottom_m, and then the shares."""
        bins = pd.DataFrame({"hole": self.hole, "top_m": self.edges_m[:-1], "bottom_m": self.edges_m[1:]})
        return pd.concat([bins, self.shares.round(8)], axis=1)

    def intervals(self) -> pd.DataFrame:
        """hole, top_m, bottom_m and label: runs of bins with the same largest class. Gaps end a run."""
        leader = np.where(self.shares.iloc[:, 0].isna(), -1, self.shares.fillna(0).to_numpy().argmax(1))
        starts = np.flatnonzero(np.diff(leader, prepend=-2))
        ends, kept = np.append(starts[1:], len(leader)), leader[starts] >= 0
        ends_m = {"top_m": self.edges_m[starts[kept]], "bottom_m": self.edges_m[ends[kept]]}
        return pd.DataFrame({"hole": self.hole, **ends_m, "label": self.shares.columns[leader[starts[kept]]]})


def _length_above(edges: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each edge, the sum of (edge - end) over the ends above it."""
    ends = np.sort(ends)
    count = np.searchsorted(ends, edges)
    return count * edges - np.append(0, ends.cumsum())[count]


def doubtful_intervals(layout: CoreLayout, confidence: np.ndarray) -> pd.DataFrame:
    """hole, top_m and bottom_m of the runs of 10 cm bins in which most patches' confidence is low."""
    profiles = class_profiles(layout, (confidence < DOUBTFUL_BELOW).astype(int), ["sure", "doubtful"], 100)
    intervals = pd.concat([profile.intervals() for profile in profiles])
    return intervals[intervals.label == "doubtful"].drop(columns="label")


def class_profiles(layout: CoreLayout, class_ids: np.ndarray, classes: list[str], bin_mm: float) -> list[Profile]:
    """Each class's share of the core's surface in every bin of every hole. Bins lie on multiples of `bin_mm`."""
    step, profiles = round(bin_mm * 1000), []
    tops, bottoms = (np.round(ends_m * _UM).astype(np.int64) for ends_m in layout.extents_m())
    for hole, ids in layout.table.groupby("hole", observed=True).indices.items():
        edges = np.arange(tops[ids].min() // step, -(-bottoms[ids].max() // step) + 1) * step
        members = [ids[class_ids[ids] == i] for i in range(len(classes))]
        cover = np.column_stack(
            [np.diff(_length_above(edges, tops[m]) - _length_above(edges, bottoms[m])) for m in members]
        )
        cover = pd.DataFrame(cover, columns=classes)
        profiles.append(Profile(hole, edges / _UM, cover.div(cover.sum(axis=1), axis=0)))
    return profiles
