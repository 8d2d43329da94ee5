"""The places that a geologist should look at again."""

import numpy as np
import pandas as pd

from corejax.core.profiles import doubtful_intervals
from corejax.data.layout import CoreLayout

DISAGREES, DOUBTFUL = "disagrees", "doubtful"
_COLUMNS = ["hole", "top_m", "bottom_m", "reason", "label", "predicted", "patches"]
_JOINED_ROWS = 2.5  # wrong rows this close are one place


def _commonest(rows: pd.DataFrame, by: str) -> pd.Series:
    """The class that is predicted most often in each group."""
    counts = rows.groupby([by, "predicted"]).size().sort_values(kind="stable")
    return counts.reset_index().groupby(by).predicted.last()


def _disagreements(layout: CoreLayout, label_ids: np.ndarray, held_out_ids: np.ndarray) -> pd.DataFrame:
    """Runs of rows in which most patches of one label got another class. One odd patch in a labelled bed is none."""
    top_m, bottom_m = layout.extents_m()
    patches = pd.DataFrame({"hole": layout.holes, "top_m": top_m, "bottom_m": bottom_m, "row": layout.row_ids})
    patches = patches.assign(label=label_ids, predicted=held_out_ids)[(label_ids >= 0) & (held_out_ids >= 0)]
    is_wrong = patches.label != patches.predicted
    wrong = patches[is_wrong & (is_wrong.groupby([patches.row, patches.label]).transform("mean") > 0.5)]
    wrong = wrong.sort_values(["hole", "label", "top_m"])
    goes_on = wrong.groupby(["hole", "label"], observed=True).top_m.diff() < _JOINED_ROWS * layout.spacing_m
    wrong = wrong.assign(place=(~goes_on).cumsum())
    places = wrong.groupby("place").agg({"hole": "first", "top_m": "min", "bottom_m": "max", "label": "first"})
    return places.assign(reason=DISAGREES, predicted=_commonest(wrong, "place"), patches=wrong.place.value_counts())


def _doubts(layout: CoreLayout, class_ids: np.ndarray, confidence: np.ndarray) -> pd.DataFrame:
    places = doubtful_intervals(layout, confidence).reset_index(drop=True)
    patches = layout.table.assign(predicted=class_ids, hole=layout.holes.astype(str)).sort_values("depth_m")
    starts = places.rename_axis("place").reset_index().astype({"hole": patches.hole.dtype}).sort_values("top_m")
    inside = pd.merge_asof(patches, starts, left_on="depth_m", right_on="top_m", by="hole").query("depth_m < bottom_m")
    found = {"predicted": _commonest(inside, "place"), "patches": inside.place.value_counts()}
    return places.assign(reason=DOUBTFUL, label=-1, **found).dropna()


def places_to_review(
    layout: CoreLayout,
    classes: list[str],
    label_ids: np.ndarray,
    held_out_ids: np.ndarray | None,
    class_ids: np.ndarray,
    confidence: np.ndarray,
) -> pd.DataFrame:
    """hole, top_m, bottom_m, reason, label, predicted and patches: the largest of each reason first.

    The model "disagrees" with a label if it gave another class while that label's block was held out. The arrays have
    a value for each patch, with -1 for no class.
    """
    parts = [] if held_out_ids is None else [_disagreements(layout, label_ids, held_out_ids)]
    places = pd.concat([*parts, _doubts(layout, class_ids, confidence)], ignore_index=True)[_COLUMNS]
    names = np.array([*classes, ""], object)
    places = places.assign(**{column: names[places[column].to_numpy(int)] for column in ("label", "predicted")})
    places = places.astype({"hole": str, "patches": int}).round(6)
    return places.sort_values(["reason", "patches"], ascending=[True, False], kind="stable", ignore_index=True)
