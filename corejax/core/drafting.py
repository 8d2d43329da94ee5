"""Drafting a SECTIONS table from a folder of scans."""

from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from corejax.core.names import SectionName, parse_depths, parse_section_name
from corejax.errors import CorejaxError
from corejax.io.images import ImageFile, inspect_images, list_images
from corejax.io.tables import Table

Summary = dict[SectionName, set[tuple[float, float]]]


def read_summary(table: Table) -> Summary:
    """The top and bottom of each section in an IODP or ICDP section summary. Rows without depths are passed over."""
    for name in ("core", "section", "top", "bottom"):
        table.place(name)
    summary: Summary = {}
    for row in table.read(["hole"], ["site", "core", "section", "top", "bottom"]).dropna().itertuples():
        summary.setdefault(SectionName.of(row.hole, row.core, row.section), set()).add((row.top, row.bottom))
    return summary


def _by_summary(name: SectionName, summary: Summary, numbered_cc: bool) -> dict[str, Any] | str:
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
    return {"hole": name.hole, "section": str(name), "top_m": top_m, "bottom_m": bottom_m}


def _place(path: Path, summary: Summary | None, numbered_cc: bool) -> dict[str, Any] | str:
    """The image's row, or why it has none."""
    name = parse_section_name(path.stem)
    if summary is not None:
        return _by_summary(name, summary, numbered_cc) if name else "its name is not that of an IODP or ICDP section"
    if name:
        return f"it is named as section {name}; give its depths with `summary`"
    if not (depths := parse_depths(path.stem)):
        return "its name has no top and bottom depth"
    return {
        "hole": depths[0] or path.resolve().parent.name,
        "section": path.stem,
        "top_m": depths[1],
        "bottom_m": depths[2],
    }


def draft_sections(
    folder: Path, summary: Summary | None, numbered_cc: bool = False
) -> tuple[pd.DataFrame, dict[Path, str]]:
    """A row for each image that can be placed, with a guess at `up`; and for each other image, why not."""
    if not (paths := list_images(folder)):
        raise CorejaxError(f"{folder} is not a folder with images in it; check the path")
    places = {path: _place(path, summary, numbered_cc) for path in paths}
    rows = {path: place for path, place in places.items() if isinstance(place, dict)}
    unplaced = {path: place for path, place in places.items() if isinstance(place, str)}
    files, claims = (
        inspect_images(list(rows)),
        Counter((row["hole"], row["top_m"], row["bottom_m"]) for row in rows.values()),
    )
    for path, row in rows.items():
        if isinstance(files[path], CorejaxError):
            unplaced[path] = str(files[path]).removeprefix(f"{path} ")
        elif claims[row["hole"], row["top_m"], row["bottom_m"]] > 1:
            unplaced[path] = f"another image is of {row['section']} too; move one away"
    # A short piece may be wider than it is long, so the orientation is judged from the whole folder.
    sideways = sum(file.size[0] - file.size[1] for file in files.values() if isinstance(file, ImageFile)) > 0
    placed = [
        row | {"image": path, "up": "left" if sideways else "top"} for path, row in rows.items() if path not in unplaced
    ]
    table = pd.DataFrame(placed, columns=["hole", "section", "image", "top_m", "bottom_m", "up"])
    return table.sort_values(["hole", "top_m"], ignore_index=True), dict(sorted(unplaced.items()))
