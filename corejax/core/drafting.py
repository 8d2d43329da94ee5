"""Placing a folder's images in their holes, and drafting a SECTIONS table of scans."""

from pathlib import Path
from typing import Any

import pandas as pd

from corejax.core.names import SectionName, holes_from_folders, parse_depths, parse_section_name, same_hole
from corejax.core.sections import fits_feet_as_well
from corejax.errors import CorejaxError
from corejax.io.headers import METRES_PER
from corejax.io.images import SUFFIXES, inspect_images, list_images
from corejax.io.tables import Table

_TYPO_SPANS = 8  # a span this many times its hole's median is taken for a typing error

Summary = dict[SectionName | str, set[tuple[Any, ...]]]  # a section's top and bottom, or an image's hole and those


def _image_key(path: Path) -> str:
    return (path.stem if path.suffix.lower() in SUFFIXES else path.name).casefold()


def read_summary(table: Table) -> Summary:
    """An IODP or ICDP section summary, or a table of images with their depths. Rows with none are passed over."""
    summary: Summary = {}
    if table.has("image") and not table.has("core", "section"):
        if not table.states_unit("top"):
            raise CorejaxError(f"{table.path}: no unit is given; put it in the headings, as in From (m) or From (ft)")
        for row in table.read(["hole", "image"], ["site", "top", "bottom"]).dropna().itertuples():
            summary.setdefault(_image_key(table.image_path(row.image)), set()).add((row.hole, row.top, row.bottom))
        return summary
    for column in ("core", "section", "top", "bottom"):
        table.place(column)
    for row in table.read(["hole"], ["site", "core", "section", "top", "bottom"]).dropna().itertuples():
        name = SectionName.of(row.hole, row.core, row.section)._replace(hole=row.hole)
        summary.setdefault(name, set()).add((row.top, row.bottom))
    return summary


def _by_summary(name: SectionName, summary: Summary, numbered_cc: bool) -> dict[str, Any] | str:
    names = [known for known in summary if isinstance(known, SectionName)]
    name = name._replace(hole=same_hole(name.hole, {known.hole for known in names}) or name.hole)
    catcher = name._replace(section="CC")
    if name not in summary and catcher in summary:
        last = max((int(n.section) for n in names if n[:2] == name[:2] and n.section.isdecimal()), default=0)
        if name.section == str(last + 1):
            if not numbered_cc:
                return f"the summary has no section {name}; if this is the core catcher, add `numbered_cc`"
            name = catcher
    if len(depths := summary.get(name, set())) != 1:
        return (
            f"the summary gives {name} {len(depths)} different depths"
            if depths
            else f"the summary has no section {name}"
        )
    top_m, bottom_m = min(depths)
    return {"hole": name.hole, "section": str(name), "top": top_m, "bottom": bottom_m, "unit": "m"}


def _place(path: Path, folder_hole: str, summary: Summary | None, numbered_cc: bool) -> dict[str, Any] | str:
    """The image's row, or why it has none."""
    name = parse_section_name(path.stem)
    if summary and isinstance(next(iter(summary)), str):
        if len(listed := summary.get(_image_key(path), set())) != 1:
            return f"the summary gives it {len(listed) or 'no'} depths"
        return dict(zip(("hole", "top", "bottom"), min(listed), strict=True)) | {"section": path.stem, "unit": "m"}
    if summary is not None:
        return _by_summary(name, summary, numbered_cc) if name else "its name is not that of an IODP or ICDP section"
    if name:
        return f"it is named as section {name}; give its depths with `summary`"
    if not (depths := parse_depths(path.stem)):
        return "its name has no top and bottom depth; list those in a `summary` of hole,image,top_m,bottom_m"
    return depths._asdict() | {"hole": depths.hole or folder_hole, "section": path.stem}


def _doubtful_rows(table: pd.DataFrame) -> dict[Path, str]:
    """Why each of the images that cannot be trusted is left out."""
    spans = table.bottom - table.top
    usual = spans.groupby(table.hole).transform(lambda own: own.median() if len(own) > 2 else max(own.min(), 1))
    typos = table[spans >= _TYPO_SPANS * usual]
    reasons = {
        row.image: f"likely a typo: it spans {spans[row.Index]:g}, and its neighbours {usual[row.Index]:g}"
        for row in typos.itertuples()
    }
    repeated = table[table.duplicated(["hole", "top", "bottom"], keep=False)]
    return reasons | {
        row.image: f"another image is of {row.section} too; move one away" for row in repeated.itertuples()
    }


def place_images(folder: Path, summary: Summary | None, numbered_cc: bool) -> tuple[pd.DataFrame, dict[Path, str]]:
    """A row for each image that can be placed, and for each other image, why not.

    The rows have hole, section, image, top, bottom, the unit if it is known, and width_px and height_px.
    """
    if not (paths := list_images(folder)):
        raise CorejaxError(f"{folder} is not a folder with images in it; check the path")
    holes = holes_from_folders({path.parent.resolve() for path in paths})
    places = {path: _place(path, holes[path.parent.resolve()], summary, numbered_cc) for path in paths}
    unplaced = {path: place for path, place in places.items() if isinstance(place, str)}
    rows = []
    for path, file in inspect_images([path for path in paths if path not in unplaced]).items():
        assert isinstance(path, Path)
        if isinstance(file, CorejaxError):
            unplaced[path] = str(file).removeprefix(f"{path} ")
        elif isinstance(place := places[path], dict):
            rows.append(place | {"image": path, "width_px": file.size[0], "height_px": file.size[1]})
    table = pd.DataFrame(rows, columns=["hole", "section", "image", "top", "bottom", "unit", "width_px", "height_px"])
    table = table.astype({"top": float, "bottom": float})
    unplaced |= _doubtful_rows(table)
    return table[~table.image.isin(unplaced)].sort_values(["hole", "top"], ignore_index=True), unplaced


def units_of(placed: pd.DataFrame, unit: str | None, widths: pd.Series | float, geometry: str = "flat") -> pd.Series:
    """Each image's unit of depth. Names with none have `unit`, or else are metres only if feet would fit worse.

    `widths` is the width of each image's core over its length.
    """
    unstated = placed.unit.isna()
    width_mm = (1000 * (placed.bottom - placed.top) * widths)[unstated].median()
    if not unit and unstated.any() and fits_feet_as_well(width_mm, geometry):
        raise CorejaxError(
            f"the file names give no unit, and the core is {width_mm:,.0f} mm wide if their depths are metres, or"
            f" {width_mm * METRES_PER['ft']:,.0f} mm if they are feet;"
            " say which, with `depth_unit` m or `depth_unit` ft"
        )
    return placed.unit.fillna(unit or "m")


def scan_widths(placed: pd.DataFrame) -> tuple[pd.Series, str]:
    """If each image is one section: its width over its length, and a guess at `up`.

    A short piece may be wider than it is long, so the orientation is judged from the whole folder.
    """
    is_sideways = (placed.width_px - placed.height_px).sum() > 0
    return (placed.width_px / placed.height_px) ** (-1 if is_sideways else 1), "left" if is_sideways else "top"


def draft_scans(placed: pd.DataFrame, geometry: str, unit: str | None) -> pd.DataFrame:
    """A row for each image. Its depths are top_ft and bottom_ft if all are in feet, and otherwise in metres."""
    widths, up = scan_widths(placed)
    units = units_of(placed, unit, widths, geometry)
    common = "ft" if (units == "ft").all() else "m"
    depths = placed[["top", "bottom"]].mul(units.map(METRES_PER) / METRES_PER[common], axis=0).round(6)
    return placed[["hole", "section", "image"]].join(depths.add_suffix(f"_{common}")).assign(up=up, geometry=geometry)
