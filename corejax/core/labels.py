"""The LABELS table, and which patches it labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from corejax.core.sections import interval_faults
from corejax.data.labels import Labels, class_key, unify_spellings
from corejax.data.layout import CoreLayout, Layout, SurveyLayout
from corejax.errors import CorejaxError, refuse
from corejax.io.tables import Table

MAX_CLASSES = 64
_HEADINGS = {"top": "top_m", "bottom": "bottom_m", "depth": "depth_m", "x": "x_mm"}


def read_depth_rows(table: Table, columns: list[str], holes: list[str], hole: str | None = None) -> pd.DataFrame:
    """The hole and these columns. A table without holes is about `hole`, or about the only one of `holes`."""
    if table.has("hole"):
        rows = table.read(["hole", *columns], ["site"]).drop(columns="site")
        plain = table.cells[table.place("hole")]
        rows["hole"] = plain.where(plain.isin(holes), rows.hole)
    elif hole or len(holes) == 1:
        for place, cells in table.cells.items():
            if (cells == (hole or holes[0])).any() and cells.nunique() > 1 and place not in map(table.place, columns):
                raise CorejaxError(
                    f"{table.path}: it seems to cover several holes;"
                    f' add `columns={{"hole": "{table.headings[place]}"}}`'
                )
        rows = table.read(columns)
        rows.insert(0, "hole", hole or holes[0])
    else:
        raise CorejaxError(f"{table.path}: no hole column; add one, or choose one of {', '.join(holes)} with `hole`")
    if "top" in rows:
        refuse(
            [
                f"{table.at(row.Index)}: {fault}"
                for row in rows.itertuples()
                for fault in interval_faults(row.top, row.bottom, may_be_empty=True)
            ]
        )
    return rows.rename(columns=_HEADINGS)


def read_labels(table: Table, layout: Layout, hole: str | None = None) -> pd.DataFrame:
    """A clean LABELS table: of intervals or points if the layout is core, and otherwise of located images.

    A row with an empty label says nothing, and is passed over.
    """
    if (blank := table.cells[table.place("label")] == "").all():
        raise CorejaxError(f"{table.path}: every label is empty; fill some in")
    table = replace(table, cells=table.cells[~blank])
    if not isinstance(layout, CoreLayout):
        rows = table.read(["image", "label"])
    else:
        is_points = table.has("depth") and not table.has("top", "bottom")
        columns = ["depth", "x", "label"] if is_points else ["top", "bottom", "label"]
        rows = read_depth_rows(table, columns, list(layout.sections.hole.unique()), hole)
        if is_points and table.has("section"):
            rows["section"] = table.cells[table.place("section")]
    rows["label"] = unify_spellings(rows.label)
    if (classes := rows.label.nunique()) > MAX_CLASSES:
        raise CorejaxError(
            f"{table.path}: {classes} classes are past the limit of {MAX_CLASSES};"
            " merge some, or choose another with "
            '`columns={"label": "HEADING"}`'
        )
    return rows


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
    depths = rows.filter(regex="_m$").to_numpy()
    low, high = sections.top_m.min(), sections.bottom_m.max()
    ranges = f"its depths are {depths.min():.10g} to {depths.max():.10g} m and the core's {low:.10g} to {high:.10g} m"
    for unit, metres in {"ft": 0.3048, "cm": 0.01}.items():
        if not low <= np.median(depths) <= high and low <= np.median(depths) * metres <= high:
            return f"{ranges}; they look like {unit}, so put that in the headings, as in top_{unit}"
    return f"{ranges}; check the depths, their unit{' and x_mm' if 'x_mm' in rows else ''}"


def match_labels(rows: pd.DataFrame, layout: Layout, origin: object = "the labels", least_classes: int = 2) -> Labels:
    """Label the patch under each point, or whose centre is in each interval.

    Where rows disagree, the thinner interval wins, and then the later row. `origin` names the table in messages.
    """
    if rows.label.nunique() == 1 < least_classes:
        raise CorejaxError(f"{origin}: every label is {rows.label.iloc[0]!r}; label at least two classes")
    row_ids, patch_ids, blank = label_hits(rows, layout)
    hits = pd.DataFrame({"row": row_ids, "patch": patch_ids, "label": pd.Categorical(rows.label)[row_ids]})
    won = hits.drop_duplicates("patch", keep="last").sort_values("patch")
    classes = sorted(won.label.unique(), key=class_key)
    if len(classes) < least_classes:
        what = (
            f"only {classes[0]!r} falls on a patch, and two classes are needed"
            if classes
            else "no label falls on a patch"
        )
        missed = rows[~rows.label.isin(classes)]
        raise CorejaxError(f"{origin}: {what}: {_why_no_match(missed, layout)}")
    counts = {
        "off_core": len(rows) - hits.row.nunique() - blank,
        "on_no_picture": blank,
        "contested": int(hits.drop_duplicates(["patch", "label"]).patch.value_counts().gt(1).sum()),
    }
    return Labels(classes, won.patch.to_numpy(), pd.Index(classes).get_indexer(won.label), won.row.to_numpy(), counts)
