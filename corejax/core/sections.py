"""The SECTIONS table: which piece of which image lies at which depth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from corejax.errors import CorejaxError, refuse
from corejax.io.files import fingerprint
from corejax.io.headers import METRES_PER
from corejax.io.images import ImageFile, inspect_images
from corejax.io.tables import Table

MAX_DEPTH_M = 15_000
QUARTER_TURNS = {"top": 0, "right": 1, "bottom": 2, "left": 3}  # anticlockwise, to bring that edge to the top
_CROP = ["crop_left", "crop_top", "crop_right", "crop_bottom"]
_PLAUSIBLE_WIDTH_MM = {"flat": (10, 320), "cylinder": (30, 700)}
_TYPICAL_DIAMETER_MM = 62  # so that core over 112 mm wide is likelier to be narrow core in feet


@dataclass(frozen=True)
class Section:
    """One checked row of the table."""

    hole: str
    name: str
    top_m: float
    bottom_m: float
    geometry: str
    diameter_mm: float | None
    up: str
    crop: tuple[int, ...]  # left, top, right, bottom, in the image as a viewer shows it
    image: Path
    file: ImageFile
    where: str  # its table and row, for messages

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and length, once cropped and upright."""
        left, top, right, bottom = self.crop
        return (bottom - top, right - left) if QUARTER_TURNS[self.up] % 2 else (right - left, bottom - top)

    @property
    def length_mm(self) -> float:
        return round((self.bottom_m - self.top_m) * 1000, 3)

    @property
    def px_per_mm(self) -> float:
        return self.size_px[1] / self.length_mm

    @property
    def width_mm(self) -> float:
        return self.size_px[0] / self.px_per_mm

    @property
    def identities(self) -> list[str]:
        """Fingerprints of its pixels and of its place in the hole. A row that shares one is an edit of this section."""
        return [fingerprint(self.file.fingerprint, self.crop), fingerprint(self.hole, self.name, self.top_m)]

    @property
    def fingerprint(self) -> str:
        """Changes with anything that changes the section's patches or their description."""
        place = self.hole, self.name, self.top_m, self.bottom_m
        return fingerprint(*place, self.geometry, self.diameter_mm, self.up, self.crop, self.file.fingerprint)


def interval_faults(top_m: float, bottom_m: float, may_be_empty: bool = False) -> Iterator[str]:
    """What is wrong with a depth interval."""
    if top_m > bottom_m or (top_m == bottom_m and not may_be_empty):
        yield f"the top ({top_m:.10g} m) is not above the bottom ({bottom_m:.10g} m); swap or correct them"
    if max(abs(top_m), abs(bottom_m)) > MAX_DEPTH_M:
        yield f"the depth is past the limit of {MAX_DEPTH_M:,} m; put its unit in the heading, as in top_cm"


def fits_feet_as_well(width_mm: float, geometry: str, diameter_mm: float | None = None) -> bool:
    """Whether the width that depths in metres give is nearer to the expected one if they are feet."""
    expected = (diameter_mm or _TYPICAL_DIAMETER_MM) * (math.pi if geometry == "cylinder" else 1)
    return width_mm * math.sqrt(METRES_PER["ft"]) >= expected


def _unit_faults(section: Section) -> Iterator[str]:
    if fits_feet_as_well(section.width_mm, section.geometry, section.diameter_mm):
        yield (
            f"no unit is given, and the image is {section.width_mm:,.0f} mm wide if the depths are metres, or"
            f" {section.width_mm * METRES_PER['ft']:,.0f} mm if they are feet;"
            " head them top_m and bottom_m, or top_ft and bottom_ft"
        )


def _scale_faults(section: Section) -> Iterator[str]:
    low, high = _PLAUSIBLE_WIDTH_MM[section.geometry]
    if section.diameter_mm:
        expected = section.diameter_mm * (math.pi if section.geometry == "cylinder" else 1)
        low, high = round(0.4 * expected), round(2.5 * expected)
    if low <= section.width_mm <= high:
        return
    causes = []
    if low <= section.length_mm**2 / section.width_mm <= high:
        causes.append("the image lies on its side (set `up` to the edge that is shallowest)")
    if low <= section.width_mm * 0.3048 <= high:
        causes.append("the depths are in feet (head them top_ft and bottom_ft)")
    cause = " or ".join(causes) or "the depths or the crop box are wrong"
    yield (
        f"this scale makes the core {section.width_mm:,.0f} mm wide; probably {cause}; if it is right, give diameter_mm"
    )


def _row_faults(row: Any, file: ImageFile | CorejaxError) -> Iterator[str]:
    yield from interval_faults(row.top, row.bottom)
    if row.geometry not in _PLAUSIBLE_WIDTH_MM:
        yield f"geometry is {row.geometry!r}; write flat or cylinder"
    if row.up not in QUARTER_TURNS:
        yield f"up is {row.up!r}; write top, bottom, left or right"
    if row.diameter <= 0:
        yield f"the diameter is {row.diameter:g} mm; correct it or leave it empty"
    if isinstance(file, CorejaxError):
        yield str(file)
        return
    left, top, right, bottom = crop = _crop(row, file)
    if not (0 <= left < right <= file.size[0] and 0 <= top < bottom <= file.size[1]):
        yield f"the crop box {crop} is not inside the {file.size[0]} x {file.size[1]} px image; correct it"


def _crop(row: Any, file: ImageFile) -> tuple[int, ...]:
    edges = (getattr(row, name) for name in _CROP)
    return tuple(
        whole if np.isnan(edge) else round(edge) for edge, whole in zip(edges, (0, 0, *file.size), strict=True)
    )


def read_sections(table: Table, quick: bool = False) -> list[Section]:
    """Check every row and image, and refuse all the bad ones at once."""
    sections, faults = survey_sections(table, quick)
    refuse(faults)
    return sections


def survey_sections(table: Table, quick: bool = False) -> tuple[list[Section], list[str]]:
    """The sections that can be drawn, even at an absurd scale, and a line for every fault."""
    rows, faults = table.parse(
        ["hole", "image", "top", "bottom"], ["site", "section", "geometry", "diameter", "up", *_CROP]
    )
    rows["geometry"], rows["up"] = rows.geometry.str.lower().replace("", "flat"), rows.up.str.lower().replace("", "top")
    paths = [table.image_path(cell) for cell in rows.image]
    files = inspect_images(paths, quick)
    sections: dict[str, Section] = {}
    has_unit, unit = table.states_unit("top"), "ft" if table.unit_in_heading("top") == "ft" else "m"
    for row, path in zip(rows.itertuples(), paths, strict=True):
        file, where = files[path], table.at(row.Index)
        found = list(_row_faults(row, file))
        if not found and isinstance(file, ImageFile):
            crop = _crop(row, file)
            place = f" at {row.top / METRES_PER[unit]:.9g} {unit}"
            name = row.section or path.stem + ("" if crop == (0, 0, *file.size) else place)
            diameter_mm = None if np.isnan(row.diameter) else row.diameter
            section = Section(
                row.hole, name, row.top, row.bottom, row.geometry, diameter_mm, row.up, crop, path, file, where
            )
            found = list(_scale_faults(section)) or ([] if has_unit else list(_unit_faults(section)))
            if sections.setdefault(section.fingerprint, section) is not section:
                found.append("the row repeats an earlier one; delete it")
        faults += [(row.Index, fault) for fault in found]
    return list(sections.values()), table.describe(faults)
