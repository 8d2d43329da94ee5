"""Making the changes of a label history, and finding the patches that its state labels."""

from typing import Any

import numpy as np
import pandas as pd

from corejax.core.label_history import POINT_COLUMNS, ROW_NUMBERS, LabelState, Layer
from corejax.core.matching import count_unused, label_hits, labels_from_hits, patches_under
from corejax.data.labels import Labels
from corejax.data.layout import CoreLayout, Layout


def _places(rows: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(rows.drop(columns=["label", "section", *ROW_NUMBERS], errors="ignore").round(4))


def _shared_places(rows: pd.DataFrame, earlier: pd.DataFrame) -> int:
    ours, theirs = _places(rows), _places(earlier)
    return int(theirs.isin(ours).sum()) if ours.names == theirs.names else 0


def earlier_version(state: LabelState, rows: pd.DataFrame) -> Layer | None:
    """The table of which these rows are a new version: the latest one that has half of its places among them."""
    for layer in reversed(state.tables):
        if 2 * max(_shared_places(rows, layer.given), _shared_places(rows, layer.rows)) >= len(layer.given):
            return layer
    return None


def restates_all(rows: pd.DataFrame, layer: Layer) -> bool:
    """Whether the rows have every one of a table's places."""
    return max(_shared_places(rows, layer.given), _shared_places(rows, layer.rows)) == len(layer.given)


def share_depths(rows: pd.DataFrame, earlier: pd.DataFrame) -> bool:
    """Whether both are intervals, and in some hole they cover the same stretch."""
    if "top_m" not in rows or "top_m" not in earlier:
        return False
    spans = pd.concat([table.groupby("hole").agg({"top_m": "min", "bottom_m": "max"}) for table in (rows, earlier)])
    both = spans.groupby("hole")
    return bool(((both.size() == 2) & (both.top_m.max() < both.bottom_m.min())).any())


def numbered_rows(rows: pd.DataFrame, number: int, earlier: Layer | None) -> pd.DataFrame:
    """The rows for a table's change. Those that its earlier version had keep their numbers.

    So an unchanged row does not come back after it was erased, and it stays on its scan.
    """
    rows = rows.reset_index(drop=True).assign(since=number, placed=number)
    if not earlier or _places(rows).names != _places(earlier.given).names:
        return rows

    places = _places(rows).to_frame(index=False)

    def matched(before: pd.DataFrame) -> pd.DataFrame:
        """For each row: `placed` of the earlier row at its place, and `since` if that also has its label."""
        before = (
            _places(before)
            .to_frame(index=False)
            .assign(**{name: before[name].to_numpy() for name in ["label", *ROW_NUMBERS]})
        )
        place, labelled = list(places), [*places, "label"]
        placed = places.merge(before.drop_duplicates(place, keep="last"), "left", place).placed
        since = (
            places.assign(label=rows.label).merge(before.drop_duplicates(labelled, keep="last"), "left", labelled).since
        )
        return pd.DataFrame({"since": since, "placed": placed})

    # If the sections' depths were corrected, the user may or may not have corrected the table's too.
    as_given, as_moved = matched(earlier.given), matched(earlier.rows.assign(label=earlier.given.label, placed=number))
    found = as_moved if as_moved.since.count() > as_given.since.count() else as_given
    return rows.assign(**found[ROW_NUMBERS].fillna(number).astype(int))


class LabelledPatches:
    """Finds the patches that a state labels. It keeps each table's hits, so that a click need not match them again."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._table_hits: dict[tuple[int, int], tuple[np.ndarray, np.ndarray, int]] = {}

    def _hits(self, layer: Layer) -> tuple[pd.DataFrame, int]:
        """A table of row, patch, label and since; and how many rows fall where there is no picture."""
        key = layer.number, int(pd.util.hash_pandas_object(layer.rows.drop(columns="label")).sum())
        row_ids, patch_ids, blank = self._table_hits.get(key) or label_hits(layer.rows, self.layout)
        if layer.number:
            self._table_hits[key] = row_ids, patch_ids, blank
        columns = {name: layer.rows[name].to_numpy()[row_ids] for name in ("label", "since")}
        return pd.DataFrame({"row": row_ids, "patch": patch_ids, **columns}), blank

    def labels(self, state: LabelState) -> Labels:
        """Rows are counted through all the layers in turn."""
        parts: list[pd.DataFrame] = []
        first_row = 0
        counts: dict[str, Any] = {"off_core": 0, "on_no_picture": 0, "contested": 0, "other_holes": []}
        for layer in state.layers:
            hits, blank = self._hits(layer)
            unused = count_unused(layer.rows, hits, blank, self.layout)
            if layer is state.by_hand:
                hits, unused["contested"] = hits.drop_duplicates("patch", keep="last"), 0
                erased_at = hits[hits.label == ""].set_index("patch").since
                parts = [part[~(part.since < part.patch.map(erased_at))] for part in parts]
                hits = hits[hits.label != ""]
            parts.append(hits.assign(row=hits.row + first_row))
            first_row += len(layer.rows)
            counts = {name: count + unused[name] for name, count in counts.items()}
        hits = pd.concat(parts) if parts else pd.DataFrame(columns=["row", "patch", "label"])
        return labels_from_hits(hits, counts | {"other_holes": sorted(set(counts["other_holes"]))})


def points_on(state: LabelState, layout: CoreLayout, patch_ids: np.ndarray, names: str | np.ndarray) -> pd.DataFrame:
    """The rows that give each patch a label by hand.

    They are its centre, and any labelled point that lies elsewhere in it, which smaller patches would bring to light.
    """
    centres = layout.table.iloc[patch_ids].assign(label=names)[POINT_COLUMNS].astype({"hole": str, "section": str})
    found, label_of = [], pd.Series(centres.label.to_numpy(), patch_ids).groupby(level=0).last()
    for layer in state.layers:
        if "depth_m" in layer.rows:
            patches = patches_under(layer.rows, layout)
            is_inside = np.isin(patches, patch_ids)
            sections = layout.table.section.to_numpy()[patches[is_inside]]
            found.append(layer.rows[is_inside].assign(label=label_of[patches[is_inside]].to_numpy(), section=sections))
    return pd.concat([*found, centres])[POINT_COLUMNS].drop_duplicates(keep="last")


def as_points(state: LabelState, labels: Labels, layout: CoreLayout) -> pd.DataFrame:
    """A LABELS table with a point on each labelled patch, and with the labelled points that lie on no patch."""
    table = layout.table.iloc[labels.patch_ids].assign(label=np.array(labels.classes, object)[labels.class_ids])
    table, elsewhere, first_row = table[POINT_COLUMNS].astype({"hole": str, "section": str}), [], 0
    for layer in state.layers:
        if "depth_m" in layer.rows:
            rows = labels.row_ids - first_row
            is_ours = (rows >= 0) & (rows < len(layer.rows))
            table.loc[is_ours, ["depth_m", "x_mm"]] = layer.rows[["depth_m", "x_mm"]].to_numpy()[rows[is_ours]]
            elsewhere.append(
                layer.rows[patches_under(layer.rows, layout) < 0].reindex(columns=POINT_COLUMNS, fill_value="")
            )
        first_row += len(layer.rows)
    off_core = pd.concat([table[:0], *elsewhere]).dropna().drop_duplicates(["hole", "depth_m", "x_mm"], keep="last")
    return pd.concat([off_core[off_core.label != ""], table], ignore_index=True)
