"""Sections whose width or depths disagree with the rest of their hole's. They may be right, so they are only marked."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from corejax.core.sections import Section

_WIDTH_FACTOR = 1.25
_OVERLAP_M = 0.02
_LEAST_GAP_M, _GAP_LENGTHS = (
    10.0,
    5,
)  # a section is far off if the nearest is beyond both that, and this many of its own


def _doubts_in_hole(rows: pd.DataFrame) -> list[tuple[int, str]]:
    """Each doubt with its section's number. `rows` are in order of depth."""
    doubts = []
    for _, alike in rows.groupby("geometry"):
        usual_mm = alike.width_mm.median()
        is_odd = np.abs(np.log(alike.width_mm / usual_mm)) > np.log(_WIDTH_FACTOR)
        doubts += [(i, f"the others are about {usual_mm:.0f} mm across") for i in alike.index[is_odd]]
    above_m = rows.top_m - rows.bottom_m.cummax().shift()
    below_m = rows.top_m.shift(-1) - rows.bottom_m
    doubts += [(i, "it overlaps another section") for i in rows.index[np.fmin(above_m, below_m) < -_OVERLAP_M]]
    is_far = np.fmin(above_m, below_m) > np.maximum(_LEAST_GAP_M, _GAP_LENGTHS * (rows.bottom_m - rows.top_m))
    if is_far.mean() < 0.5:  # or else the hole was cored only here and there
        doubts += [(i, "it lies far from the others") for i in rows.index[is_far]]
    return doubts


def odd_ones_out(sections: Sequence[Section]) -> list[list[str]]:
    """For each section, how it disagrees. A wrong depth or crop also shows as a wrong width."""
    names = ("hole", "geometry", "top_m", "bottom_m", "width_mm")
    table = pd.DataFrame([{name: getattr(section, name) for name in names} for section in sections])
    found: list[list[str]] = [[] for _ in sections]
    for _, rows in table.sort_values("top_m").groupby("hole"):
        for number, doubt in _doubts_in_hole(rows):
            found[number].append(doubt)
    return found
