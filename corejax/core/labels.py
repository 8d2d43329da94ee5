"""Reading the LABELS table, and the depths of an expert's log."""

from dataclasses import replace

import pandas as pd

from corejax.core.plausibility import check_holes, check_not_measurements, check_unit, with_run_holes
from corejax.core.sections import interval_faults
from corejax.data.labels import unify_spellings
from corejax.data.layout import CoreLayout, Layout
from corejax.errors import CorejaxError, refuse
from corejax.io.tables import Table

MAX_CLASSES = 64
_HEADINGS = {"top": "top_m", "bottom": "bottom_m", "depth": "depth_m", "x": "x_mm"}


def read_depth_rows(table: Table, columns: list[str], sections: pd.DataFrame, hole: str | None = None) -> pd.DataFrame:
    """The hole and these columns. A table without holes is about `hole`, or about the only one in `sections`."""
    holes = list(sections.hole.unique())
    if table.has("hole"):
        rows = table.read(["hole", *columns], ["site"]).drop(columns="site")
        plain = table.cells[table.place("hole")]
        rows["hole"] = with_run_holes(plain.where(plain.isin(holes), rows.hole), holes)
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
    check_holes(table, rows, sections)
    if not table.states_unit(columns[0]):
        check_unit(table, rows, sections)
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
        rows = read_depth_rows(table, columns, layout.sections, hole)
        if is_points and table.has("section"):
            rows["section"] = table.cells[table.place("section")]
    check_not_measurements(table, rows.label)
    rows["label"] = unify_spellings(rows.label)
    if (classes := rows.label.nunique()) > MAX_CLASSES:
        raise CorejaxError(
            f"{table.path}: {classes} classes are past the limit of {MAX_CLASSES};"
            " merge some, or choose another with "
            '`columns={"label": "HEADING"}`'
        )
    return rows
