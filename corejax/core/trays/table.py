"""Trays to and from the SECTIONS table."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from corejax.core.row_marks import boxes_text, markers_text
from corejax.core.sections import CROP, REQUIRED, crop_of, parse_rows, row_faults
from corejax.core.trays.tray import Row, Tray
from corejax.errors import CorejaxError, refuse
from corejax.io.files import distinct, fingerprint
from corejax.io.headers import METRES_PER
from corejax.io.images import ImageFile, inspect_images
from corejax.io.tables import Table

_REVIEW = ["unfilled", "doubt", "draft"]
_OWN = [*REQUIRED, "up", *CROP, "crop_tilt", "row_length", "not_rock", "markers", *_REVIEW]


def checksum(tray: Tray) -> str:
    """Of all that a person may edit. It starts with a letter, so that no spreadsheet takes it for a number."""
    rows = [
        (row.crop, np.round([row.length_m, row.top_m, row.bottom_m], 4).tolist(), row.not_rock, len(row.markers))
        for row in tray.rows
    ]
    return "x" + fingerprint(rows)[:7]


def image_sizes(table: Table, known: Collection[str] = ()) -> dict[str, tuple[int, int]]:
    """The width and height of each image that is not yet `known`, by its cell."""
    paths = {cell: table.image_path(cell) for cell in table.read(["image"]).image if cell not in known}
    files = inspect_images(list(paths.values()), quick=True) if paths else {}
    refuse([str(file) for file in files.values() if isinstance(file, CorejaxError)])
    return {cell: file.size for cell, path in paths.items() if isinstance(file := files[path], ImageFile)}


def read_trays(table: Table, sizes: Mapping[str, tuple[int, int]]) -> list[Tray]:
    """A tray for each hole in each image. `sizes` has each image's width and height, by its cell."""
    parsed, faults = parse_rows(table, _REVIEW)
    table.refuse(
        faults + [(row.Index, fault) for row in parsed.itertuples() for fault in row_faults(row, sizes[row.image])]
    )
    if not table.states_unit("top"):
        raise CorejaxError(
            f"{table.path}: no unit is given; head the depths top_m and bottom_m, or top_ft and bottom_ft"
        )
    own = [table.place(name) for name in _OWN if table.has(name)]
    others = table.cells.drop(columns=own).rename(columns=dict(enumerate(distinct(table.headings)))).to_dict("index")
    diameter = table.has("diameter") and table.headings[table.place("diameter")]

    def row_of(line: Any) -> Row:
        cells = others[line.Index]
        cells |= {diameter: cells[diameter].replace(",", ".")} if diameter else {}  # a number, like those we write
        length_m = line.bottom - line.top if np.isnan(line.row_length) else line.row_length
        return Row(
            crop_of(line, sizes[line.image]), length_m, line.top, line.bottom, line.not_rock, line.markers, cells
        )

    trays = []
    for (hole, image), lines in parsed.groupby(["hole", "image"], sort=False):
        tray = Tray(hole, image, [row_of(line) for line in lines.sort_values("top", kind="stable").itertuples()])
        is_draft = bool((lines.draft == checksum(tray)).all())
        doubt, unfilled_m = max(lines.doubt) if is_draft else "", max(lines.unfilled.fillna(0).max(), 0)
        trays.append(Tray(hole, image, tray.rows, doubt, is_draft, float(unfilled_m)))
    return trays


def tray_table(trays: Sequence[Tray], unit: str) -> pd.DataFrame:
    """What `read_trays` reads. `draft` holds a checksum, by which any later edit of a photograph's rows is known."""
    unit_m, lines = METRES_PER[unit], []
    for tray in trays:
        review = {f"unfilled_{unit}": round(tray.unfilled_m / unit_m, 4), "doubt": tray.doubt}
        review |= {"draft": checksum(tray) if tray.is_draft else ""}
        for row in tray.rows:
            place: dict[str, Any] = {"hole": tray.hole, "image": tray.image}
            place |= {f"top_{unit}": round(row.top_m / unit_m, 6), f"bottom_{unit}": round(row.bottom_m / unit_m, 6)}
            box = {"up": row.crop.up, **dict(zip(CROP, row.crop.box, strict=True)), "crop_tilt_deg": row.crop.tilt_deg}
            marks = {"not_rock_px": boxes_text(row.not_rock), "depth_markers": markers_text(row.markers, unit_m)}
            lines.append({**place, **box, f"row_length_{unit}": round(row.length_m / unit_m, 6), **marks, **review})
            lines[-1] |= row.cells
    return pd.DataFrame(lines).fillna("")
