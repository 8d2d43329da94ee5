"""What is marked on a row of core, and how a cell of SECTIONS holds it: boxes that are not rock, and depth markers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from corejax.core.crops import CropBox, PixelBox

_NUMBER = r"\s*(-?\d{1,9}(?:\.\d*)?)\s*"
_AT_END = 0.005  # of a row's length: a marker this near an end is at that end


class Marker(NamedTuple):
    """A point whose depth is known, such as a driller's block."""

    along_px: float  # see `CropBox.along_px`
    depth_m: float

    def down(self, crop: CropBox) -> float:
        """How far down a row it lies, from 0 to 1."""
        down = crop.down_at(self.along_px)
        return 0.0 if down < _AT_END else 1.0 if down > 1 - _AT_END else down


def _entries(cell: str, form: str, mend: str) -> list[list[float]]:
    matches = [re.fullmatch(form, entry) for entry in cell.split(";") if entry.strip()]
    if not all(matches):
        raise ValueError(mend)
    return [[float(number) for number in match.groups()] for match in matches if match]


def parse_boxes(cell: str) -> tuple[PixelBox, ...]:
    """From `left top right bottom; ...`. Raises a ValueError that says how to write them."""
    mend = f"not_rock_px is {cell[:40]!r}; write boxes as 'left top right bottom', with semicolons between them"
    boxes = tuple(tuple(map(round, box)) for box in _entries(cell, r"\s".join([_NUMBER] * 4), mend))
    if any(left >= right or top >= bottom for left, top, right, bottom in boxes):
        raise ValueError(mend)
    return boxes


def parse_markers(cell: str, unit_m: float) -> tuple[Marker, ...]:
    """From `pixel=depth; ...`, with depths in a unit of `unit_m` metres."""
    mend = f"depth_markers is {cell[:40]!r}; write each as pixel=depth, with semicolons between them"
    return tuple(Marker(px, round(depth * unit_m, 6)) for px, depth in _entries(cell, f"{_NUMBER}={_NUMBER}", mend))


def boxes_text(boxes: Iterable[PixelBox]) -> str:
    """What `parse_boxes` reads."""
    return "; ".join(" ".join(map(str, box)) for box in boxes)


def markers_text(markers: Iterable[Marker], unit_m: float) -> str:
    """What `parse_markers` reads."""
    return "; ".join(f"{marker.along_px:.0f}={round(marker.depth_m / unit_m, 4):.10g}" for marker in markers)


def is_in_boxes(x: np.ndarray, y: np.ndarray, boxes: Iterable[PixelBox]) -> np.ndarray:
    """Which points of an image lie in any of the boxes."""
    inside = np.zeros(np.broadcast(x, y).shape, bool)
    for left, top, right, bottom in boxes:
        inside |= (x >= left) & (x < right) & (y >= top) & (y < bottom)
    return inside
