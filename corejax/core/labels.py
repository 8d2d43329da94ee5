"""Reading the LABELS table, and the depths of an expert's log."""

from dataclasses import replace

import numpy as np
import pandas as pd

from corejax.core.names import parse_section_name
from corejax.core.plausibility import (
    check_holes,
    check_not_measurements,
    check_one_hole,
    check_tops_alone,
    check_unit,
    with_run_holes,
)
from corejax.core.sections import interval_faults
from corejax.data.labels import unify_spellings
from corejax.data.layout import CoreLayout, Layout
from corejax.errors import CorejaxError
from corejax.io.tables import Table

MAX_CLASSES = 64
_HEADINGS = {"top": "top_m", "bottom": "bottom_m", "depth": "depth_m", "x": "x_mm"}


def _holes_in_sample_names(table: Table) -> pd.Series | None:
    """The holes in a column of IODP sample names, such as 320-U1331C-1H-1-A, if the table has one."""
    for _, cells in table.cells.items():
        if all(map(parse_section_name, cells[cells != ""][:20])) and (cells != "").mean() > 0.8:
            return cells.map({text: name.hole if (name := parse_section_name(text)) else "" for text in cells.unique()})
    return None


def _with_holes(table: Table, rows: pd.DataFrame, holes: list[str], hole: str | None) -> pd.DataFrame:
    """For a table with no hole column."""
    if (named := _holes_in_sample_names(table)) is not None:
        return rows.assign(hole=with_run_holes(named, holes))
    if not hole and len(holes) > 1:
        raise CorejaxError(f"{table.path}: no hole column; add one, or choose one of {', '.join(holes)} with `hole`")
    check_one_hole(table, rows, hole or holes[0])
    return rows.assign(hole=hole or holes[0])


def _with_bottoms(table: Table, tops: pd.DataFrame, sections: pd.DataFrame) -> pd.DataFrame:
    """For a log of tops alone: each runs to the next, and the last to the end of its hole's core."""
    check_tops_alone(table, tops)
    following = tops.drop_duplicates(["hole", "top"]).sort_values("top")
    following = following.assign(bottom=following.groupby("hole").top.shift(-1))[["hole", "top", "bottom"]]
    bottom = tops.merge(following, "left").bottom.set_axis(tops.index)
    return tops.assign(bottom=bottom.fillna(np.fmax(tops.hole.map(sections.groupby("hole").bottom_m.max()), tops.top)))


def _with_depths(table: Table, columns: list[str]) -> Table:
    """Without the rows that give no depth at all, as IODP's exports have for what was not placed."""
    is_blank = (table.cells[[table.place(name) for name in columns if name != "x"]] == "").all(axis=1)
    if is_blank.all():
        raise CorejaxError(f"{table.path}: no row has a depth; fill them in")
    if is_blank.any():
        table.note(f"{is_blank.sum():,} row(s) have no depth, and are skipped")
    return replace(table, cells=table.cells[~is_blank])


def read_depth_rows(table: Table, columns: list[str], sections: pd.DataFrame, hole: str | None = None) -> pd.DataFrame:
    """The hole and these columns: "top" and "bottom", or "depth" and "x".

    A table without holes is about `hole`, or about the only one in `sections`.
    """
    holes = list(sections.hole.unique())
    is_tops_alone = "bottom" in columns and table.has("top") and not table.has("bottom")
    given = ["top"] if is_tops_alone else columns
    table = _with_depths(table, given)
    rows, faults = table.parse(["hole", *given], ["site"]) if table.has("hole") else table.parse(given)
    if "bottom" in rows:
        faults += [
            (row.Index, fault)
            for row in rows.itertuples()
            for fault in interval_faults(row.top, row.bottom, may_be_empty=True)
        ]
    table.refuse(faults)
    if table.has("hole"):
        plain = table.cells[table.place("hole")]
        rows["hole"] = with_run_holes(plain.where(plain.isin(holes), rows.hole), holes)
    else:
        rows = _with_holes(table, rows, holes, hole)
    rows = _with_bottoms(table, rows, sections) if is_tops_alone else rows
    check_holes(table, rows, sections)
    if not table.states_unit(columns[0]):
        check_unit(table, rows.assign(bottom=rows.top) if is_tops_alone else rows, sections)
    return rows[["hole", *columns]].rename(columns=_HEADINGS)


def read_labels(table: Table, layout: Layout, hole: str | None = None) -> pd.DataFrame:
    """A clean LABELS table: of intervals or points if the layout is core, and otherwise of located images.

    A row with an empty label says nothing, and is passed over.
    """
    if (blank := table.cells[table.place("label")] == "").all():
        raise CorejaxError(f"{table.path}: every label is empty; fill some in")
    if table.headings[table.place("label")].casefold() != "label" and "label" not in table.chosen:
        table.note(f"the labels are from the column {table.headings[table.place('label')]!r}")
    labelled = replace(table, cells=table.cells[~blank])
    if not isinstance(layout, CoreLayout):
        rows = labelled.read(["image"])
    elif table.has("depth") and not (table.has("top", "bottom") or (table.has("top") and not table.has("x"))):
        rows = read_depth_rows(labelled, ["depth", "x"], layout.sections, hole)
    else:  # in a log of tops, a row with no label ends the one above
        rows = read_depth_rows(labelled if table.has("bottom") else table, ["top", "bottom"], layout.sections, hole)
    rows = rows.assign(label=table.cells[table.place("label")]).query("label != ''")
    if rows.empty:
        raise CorejaxError(f"{table.path}: no row has both a label and a depth; fill them in")
    if "depth_m" in rows and table.has("section"):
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
