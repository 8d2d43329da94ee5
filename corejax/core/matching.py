"""Which patches a table of labels falls on."""

from typing import Any

import numpy as np
import pandas as pd

from corejax.data.labels import Labels, class_key
from corejax.data.layout import CoreLayout, Layout, SurveyLayout
from corejax.errors import CorejaxError


def paint_intervals(rows: pd.DataFrame, hole: np.ndarray, depth_m: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each interval's place in `rows` and the points in it, thickest first: painted in order, the thinner wins.

    An interval holds its top but not its bottom.
    """
    in_hole = {
        name: ids[np.argsort(depth_m[ids], kind="stable")]
        for name, ids in pd.Series(hole).groupby(hole).indices.items()
    }
    depths_m = {name: depth_m[ids] for name, ids in in_hole.items()}
    names, ends_m = rows.hole.to_numpy(), rows[["top_m", "bottom_m"]].to_numpy()
    order = np.argsort((rows.top_m - rows.bottom_m).round(6).to_numpy(), kind="stable")
    return [
        (i, in_hole[names[i]][slice(*depths_m[names[i]].searchsorted(ends_m[i]))]) for i in order if names[i] in in_hole
    ]


def patches_under(points: pd.DataFrame, layout: CoreLayout) -> np.ndarray:
    """`CoreLayout.patches_at`, for a table of points."""
    return layout.patches_at(
        *(points[name].to_numpy() for name in ("hole", "depth_m", "x_mm", "section") if name in points)
    )


def label_hits(rows: pd.DataFrame, layout: Layout) -> tuple[np.ndarray, np.ndarray, int]:
    """Pairs of row and patch, the winning ones last, and how many rows fall on core with no picture."""
    if isinstance(layout, SurveyLayout):
        found = pd.Index(layout.table.image).get_indexer(rows.image)
        blank = (found < 0) & rows.image.isin(layout.images.image)
        return np.flatnonzero(found >= 0), found[found >= 0], int(blank.sum())
    assert isinstance(layout, CoreLayout)
    if "depth_m" in rows:
        found = patches_under(rows, layout)
        return np.flatnonzero(found >= 0), found[found >= 0], int((found == -2).sum())
    painted = paint_intervals(rows, layout.table.hole.to_numpy(), layout.table.depth_m.to_numpy())
    empty = rows.iloc[[i for i, ids in painted if not len(ids)]]
    middle_m = ((empty.top_m + empty.bottom_m) / 2).to_numpy()
    blank = layout.patches_at(empty.hole.to_numpy(), middle_m, np.zeros(len(empty))) == -2
    row_ids = np.repeat([i for i, _ in painted], [len(ids) for _, ids in painted]).astype(int)
    return row_ids, np.concatenate([np.empty(0, int), *(ids for _, ids in painted)]), int(blank.sum())


def _why_no_match(rows: pd.DataFrame, layout: Layout) -> str:
    if not isinstance(layout, CoreLayout):
        return f"name the images as the survey's table does, such as {layout.table.image[0]!r}"
    sections = layout.sections
    if not rows.hole.isin(sections.hole).any():
        return (
            f"its hole {rows.hole.iloc[0]!r} is not in the run; use {', '.join(map(repr, sections.hole.unique()[:10]))}"
        )
    depths = rows.filter(regex="_m$").stack().dropna().to_numpy()
    low, high = sections.top_m.min(), sections.bottom_m.max()
    ranges = f"its depths are {depths.min():.10g} to {depths.max():.10g} m and the core's {low:.10g} to {high:.10g} m"
    for unit, metres in {"ft": 0.3048, "cm": 0.01}.items():
        if not low <= np.median(depths) <= high and low <= np.median(depths) * metres <= high:
            return f"{ranges}; they look like {unit}, so put that in the headings, as in top_{unit}"
    return f"{ranges}; check the depths, their unit{' and x_mm' if 'x_mm' in rows else ''}"


def labels_from_hits(hits: pd.DataFrame, counts: dict[str, Any]) -> Labels:
    """From a table of row, patch and label, in which the last hit on a patch wins."""
    won = hits.drop_duplicates("patch", keep="last").sort_values("patch")
    classes = sorted(won.label.unique(), key=class_key)
    return Labels(
        classes, won.patch.to_numpy(int), pd.Index(classes).get_indexer(won.label), won.row.to_numpy(int), counts
    )


def count_unused(rows: pd.DataFrame, hits: pd.DataFrame, blank: int, layout: Layout) -> dict[str, Any]:
    """The `counts` of `Labels`, for one table."""
    others = rows.hole[~rows.hole.isin(layout.sections.hole)] if isinstance(layout, CoreLayout) else pd.Series()
    return {
        "off_core": len(rows) - hits.row.nunique() - blank,
        "on_no_picture": blank,
        "contested": int(hits.drop_duplicates(["patch", "label"]).patch.value_counts().gt(1).sum()),
        "other_holes": list(others.unique()),
    }


def check_classes(labels: Labels, rows: pd.DataFrame, layout: Layout, origin: object, least: int) -> None:
    """Refuse labels of fewer than `least` classes, with the likely cause among the rows that they came from."""
    if len(labels.classes) >= least:
        return
    if (missed := rows[~rows.label.isin(labels.classes)]).empty or (least > 1 and rows.label.nunique() == 1):
        raise CorejaxError(f"{origin}: every label is {rows.label.iloc[0]!r}; label at least two classes")
    what = (
        f"only {labels.classes[0]!r} falls on a patch, and two classes are needed"
        if labels.classes
        else "no label falls on a patch"
    )
    raise CorejaxError(f"{origin}: {what}: {_why_no_match(missed, layout)}")


def match_labels(rows: pd.DataFrame, layout: Layout, origin: object = "the labels", least_classes: int = 2) -> Labels:
    """Label the patch under each point, or whose centre is in each interval.

    Where rows disagree, the thinner interval wins, and then the later row. `origin` names the table in messages.
    """
    row_ids, patch_ids, blank = label_hits(rows, layout)
    hits = pd.DataFrame({"row": row_ids, "patch": patch_ids, "label": pd.Categorical(rows.label)[row_ids]})
    labels = labels_from_hits(hits, count_unused(rows, hits, blank, layout))
    check_classes(labels, rows, layout, origin, least_classes)
    return labels
