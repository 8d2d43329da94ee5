"""The SECTIONS table: which piece of which image lies at which depth."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from corejax.core.crops import QUARTER_TURNS, CropBox, PixelBox
from corejax.core.row_marks import parse_boxes, parse_markers
from corejax.errors import CorejaxError, refuse
from corejax.io.files import fingerprint
from corejax.io.headers import METRES_PER
from corejax.io.images import ImageFile, inspect_images
from corejax.io.tables import Faults, Table

MAX_DEPTH_M = 15_000
CROP = ["crop_left", "crop_top", "crop_right", "crop_bottom"]
REQUIRED = ["hole", "image", "top", "bottom"]
OPTIONAL = ["site", "section", "geometry", "diameter", "up", *CROP, "crop_tilt", "row_length", "not_rock", "markers"]
MOST_TILT_DEG = 45
PLAUSIBLE_WIDTH_MM = {"flat": (10, 320), "cylinder": (30, 700)}
_TYPICAL_DIAMETER_MM = 62  # so that core over 112 mm wide is likelier to be narrow core in feet


@dataclass(frozen=True)
class Section:
    """One checked row of the table, or the part of one between two depth markers."""

    hole: str
    name: str
    top_m: float
    bottom_m: float
    geometry: str
    diameter_mm: float | None
    up: str
    crop: PixelBox
    image: Path
    file: ImageFile
    where: str  # its table and row, for messages
    tilt_deg: float = 0.0
    length_m: float | None = None  # of the core itself, where that is not its span of depth
    not_rock: tuple[PixelBox, ...] = ()

    @property
    def crop_box(self) -> CropBox:
        return CropBox(self.crop, self.up, self.tilt_deg)

    @property
    def size_px(self) -> tuple[int, int]:
        """Width and length, once cropped and upright."""
        return self.crop_box.size_px

    @property
    def length_mm(self) -> float:
        """Of the core itself."""
        return round((self.length_m or self.bottom_m - self.top_m) * 1000, 3)

    @property
    def recovery(self) -> float:
        """The length of core over its span of depth."""
        return self.length_m / (self.bottom_m - self.top_m) if self.length_m else 1.0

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
        cut = self.geometry, self.diameter_mm, self.up, self.crop, self.file.fingerprint
        of_trays = self.tilt_deg, self.length_m, self.not_rock
        return fingerprint(*place, *cut, *(of_trays if any(of_trays) else ()))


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
    low, high = PLAUSIBLE_WIDTH_MM[section.geometry]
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
    cause = "row_length_m or the crop box is wrong" if section.length_m else cause
    yield (
        f"this scale makes the core {section.width_mm:,.0f} mm wide; probably {cause}; if it is right, give diameter_mm"
    )


def row_faults(row: Any, size: tuple[int, int] | CorejaxError) -> Iterator[str]:
    """What is wrong with a parsed row, given its image's size or what is wrong with that."""
    yield from interval_faults(row.top, row.bottom)
    if row.geometry not in PLAUSIBLE_WIDTH_MM:
        yield f"geometry is {row.geometry!r}; write flat or cylinder"
    if row.up not in QUARTER_TURNS:
        yield f"up is {row.up!r}; write top, bottom, left or right"
    if row.diameter <= 0:
        yield f"the diameter is {row.diameter:g} mm; correct it or leave it empty"
    if row.row_length <= 0:
        yield f"the row's length is {row.row_length:g} m; correct it or leave it empty"
    if abs(row.crop_tilt) > MOST_TILT_DEG:
        yield f"the tilt is {row.crop_tilt:g}°, over the limit of {MOST_TILT_DEG}°; turn the box by quarters with up"
    if isinstance(size, CorejaxError):
        yield str(size)
        return
    left, top, right, bottom = crop = crop_of(row, size).box
    if not (0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]):
        yield f"the crop box {crop} is not inside the {size[0]} x {size[1]} px image; correct it"


def crop_of(row: Any, size: tuple[int, int]) -> CropBox:
    """A parsed row's box in an image of this size. An edge that is left empty is the image's."""
    edges = zip((getattr(row, name) for name in CROP), (0, 0, *size), strict=True)
    box = tuple(whole if np.isnan(edge) else round(edge) for edge, whole in edges)
    return CropBox(box, row.up, float(np.nan_to_num(row.crop_tilt)))


def depth_unit_of(table: Table) -> str:
    """The unit in which the table is shown and written."""
    return "ft" if table.unit_in_heading("top") == "ft" else "m"


def parse_rows(table: Table, more: Sequence[str] = ()) -> tuple[pd.DataFrame, Faults]:
    """The table's columns, with their defaults. `not_rock` holds boxes and `markers` holds markers."""
    rows, faults = table.parse(REQUIRED, [*OPTIONAL, *more])
    rows["geometry"], rows["up"] = rows.geometry.str.lower().replace("", "flat"), rows.up.str.lower().replace("", "top")
    marks, units_m = {}, pd.Series(table.scale_of("top"), rows.index)
    for number, boxes, markers, unit_m in zip(rows.index, rows.not_rock, rows.markers, units_m, strict=True):
        try:
            marks[number] = parse_boxes(boxes), parse_markers(markers, unit_m)
        except ValueError as error:
            faults.append((number, str(error)))
    parsed = pd.DataFrame(list(marks.values()), list(marks), ["not_rock", "markers"])
    return rows.drop(columns=list(parsed)).join(parsed, how="inner"), faults


def _between_markers(row: Any, crop: CropBox) -> list[tuple[CropBox, float, float, float | None]]:
    """The box, top, bottom and length of each part of a row."""
    inner = sorted((m.down(crop), m.depth_m) for m in row.markers if 0 < m.down(crop) < 1)
    length_m = row.row_length if abs(row.row_length - (row.bottom - row.top)) > 1e-5 else None
    if not inner:
        return [(crop, row.top, row.bottom, length_m)]
    length_m = length_m or row.bottom - row.top
    return [
        (crop.part(start, end), top_m, bottom_m, round(length_m * (end - start), 6))
        for (start, top_m), (end, bottom_m) in itertools.pairwise([(0, row.top), *inner, (1, row.bottom)])
    ]


def _sections_of(row: Any, path: Path, file: ImageFile, where: str, unit: str) -> Iterator[Section]:
    parts = _between_markers(row, crop_of(row, file.size))
    diameter_mm = None if np.isnan(row.diameter) else row.diameter
    for crop, top_m, bottom_m, length_m in parts:
        is_part = len(parts) > 1 or not (row.section or crop.box == (0, 0, *file.size))
        name = (row.section or path.stem) + (f" at {top_m / METRES_PER[unit]:.9g} {unit}" if is_part else "")
        place = row.hole, name, top_m, bottom_m, row.geometry, diameter_mm, row.up, crop.box
        yield Section(*place, path, file, where, crop.tilt_deg, length_m, row.not_rock)


def read_sections(table: Table, quick: bool = False) -> list[Section]:
    """Check every row and image, and refuse all the bad ones at once."""
    sections, faults = survey_sections(table, quick)
    refuse(faults)
    return sections


def survey_sections(table: Table, quick: bool = False) -> tuple[list[Section], list[str]]:
    """The sections that can be drawn, even at an absurd scale, and a line for every fault."""
    rows, faults = parse_rows(table)
    paths = [table.image_path(cell) for cell in rows.image]
    files = inspect_images(paths, quick)
    sections: dict[str, Section] = {}
    has_unit, unit = table.states_unit("top"), depth_unit_of(table)
    for row, path in zip(rows.itertuples(), paths, strict=True):
        found = list(row_faults(row, file.size if isinstance(file := files[path], ImageFile) else file))
        if not found and isinstance(file, ImageFile):
            parts = list(_sections_of(row, path, file, table.at(row.Index), unit))
            if any(part.top_m >= part.bottom_m or not part.size_px[1] for part in parts):
                faults.append((row.Index, "its depth_markers do not run downhole from its top to its bottom"))
                continue
            found = list(_scale_faults(parts[0])) or ([] if has_unit else list(_unit_faults(parts[0])))
            if parts[0].fingerprint in sections:
                found.append("the row repeats an earlier one; delete it")
            sections |= {part.fingerprint: part for part in parts if part.fingerprint not in sections}
        faults += [(row.Index, fault) for fault in found]
    return list(sections.values()), table.describe(faults)
