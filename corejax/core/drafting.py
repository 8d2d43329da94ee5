"""Drafting a SECTIONS table from a folder of scans."""

from pathlib import Path
from typing import Any

import pandas as pd

from corejax.core.names import SectionName, holes_from_folders, parse_depths, parse_section_name, same_hole
from corejax.core.sections import fits_feet_as_well
from corejax.errors import CorejaxError
from corejax.io.headers import METRES_PER
from corejax.io.images import ImageFile, inspect_images, list_images
from corejax.io.tables import Table

_TYPO_SPANS = 8  # a span this many times its hole's median is taken for a typing error

Summary = dict[SectionName, set[tuple[float, float]]]


def read_summary(table: Table) -> Summary:
    """The top and bottom of each section in an IODP or ICDP section summary. Rows without depths are passed over."""
    for column in ("core", "section", "top", "bottom"):
        table.place(column)
    summary: Summary = {}
    for row in table.read(["hole"], ["site", "core", "section", "top", "bottom"]).dropna().itertuples():
        name = SectionName.of(row.hole, row.core, row.section)._replace(hole=row.hole)
        summary.setdefault(name, set()).add((row.top, row.bottom))
    return summary


def _by_summary(name: SectionName, summary: Summary, numbered_cc: bool) -> dict[str, Any] | str:
    name = name._replace(hole=same_hole(name.hole, {known.hole for known in summary}) or name.hole)
    catcher = name._replace(section="CC")
    if name not in summary and catcher in summary:
        last = max((int(n.section) for n in summary if n[:2] == name[:2] and n.section.isdecimal()), default=0)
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
    if summary is not None:
        return _by_summary(name, summary, numbered_cc) if name else "its name is not that of an IODP or ICDP section"
    if name:
        return f"it is named as section {name}; give its depths with `summary`"
    if not (depths := parse_depths(path.stem)):
        return "its name has no top and bottom depth"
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


def _in_one_unit(table: pd.DataFrame, unit: str | None, widths: pd.Series, geometry: str) -> pd.DataFrame:
    """With top_ft and bottom_ft if all depths are in feet, and otherwise top_m and bottom_m.

    `widths` is each image's width over its length. Names with no unit are metres only if feet would fit worse.
    """
    unstated = table.unit.isna()
    width_mm = (1000 * (table.bottom - table.top) * widths)[unstated].median()
    if not unit and unstated.any() and fits_feet_as_well(width_mm, geometry):
        raise CorejaxError(
            f"the file names give no unit, and the images are {width_mm:,.0f} mm wide if their depths are metres, or"
            f" {width_mm * METRES_PER['ft']:,.0f} mm if they are feet;"
            " say which, with `depth_unit` m or `depth_unit` ft"
        )
    units = table.unit.fillna(unit or "m")
    common = "ft" if (units == "ft").all() else "m"
    depths = table[["top", "bottom"]].mul(units.map(METRES_PER) / METRES_PER[common], axis=0).round(6)
    return table[["hole", "section", "image"]].join(depths.add_suffix(f"_{common}"))


def draft_sections(
    folder: Path, summary: Summary | None, numbered_cc: bool = False, geometry: str = "flat", unit: str | None = None
) -> tuple[pd.DataFrame, dict[Path, str]]:
    """A row for each image that can be placed, with a guess at `up`; and for each other image, why not.

    `unit` is that of the depths in file names that give none.
    """
    if not (paths := list_images(folder)):
        raise CorejaxError(f"{folder} is not a folder with images in it; check the path")
    holes = holes_from_folders({path.parent.resolve() for path in paths})
    places = {path: _place(path, holes[path.parent.resolve()], summary, numbered_cc) for path in paths}
    unplaced = {path: place for path, place in places.items() if isinstance(place, str)}
    files = inspect_images([path for path in paths if path not in unplaced])
    sizes = {path: file.size for path in paths if isinstance(file := files.get(path), ImageFile)}
    unplaced |= {
        path: str(file).removeprefix(f"{path} ") for path in paths if isinstance(file := files.get(path), CorejaxError)
    }
    rows = [place | {"image": path} for path, place in places.items() if path in sizes and isinstance(place, dict)]
    table = pd.DataFrame(rows, columns=["hole", "section", "image", "top", "bottom", "unit"])
    table = table.astype({"top": float, "bottom": float})
    unplaced |= _doubtful_rows(table)
    table = table[~table.image.isin(unplaced)].sort_values(["hole", "top"], ignore_index=True)
    # A short piece may be wider than it is long, so the orientation is judged from the whole folder.
    is_sideways = sum(width - height for width, height in sizes.values()) > 0
    widths = table.image.map(
        {path: (width / height) ** (-1 if is_sideways else 1) for path, (width, height) in sizes.items()}
    )
    table = _in_one_unit(table, unit, widths, geometry) if len(table) else table
    return table.assign(up="left" if is_sideways else "top", geometry=geometry), dict(sorted(unplaced.items()))
