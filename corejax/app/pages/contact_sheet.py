"""A page of every section, upright and cropped, with its depths and its patch grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from corejax.app.pages.page import render
from corejax.core.cutting import grid_across, map_sections, upright
from corejax.core.odd_sections import odd_ones_out
from corejax.core.row_marks import is_in_boxes
from corejax.core.sections import Section
from corejax.io.images import Box
from corejax.plots.pictures import picture
from corejax.settings import IngestSettings

_PIXELS = 24_000_000  # in all the pictures together
_PINK = 238, 51, 119
_SHOWN_PX_PER_MM = 0.7
_LARGEST_SHOWN_PX = (420, 1080)  # a wider section is shrunk, and a longer one is cut into pieces


def _tinted(pixels: np.ndarray, section: Section, box: Box) -> np.ndarray:
    """A piece of the whole width of a section, in pink where it is not rock."""
    if not section.not_rock:
        return pixels
    down = np.linspace(box[1], box[3], len(pixels))[:, None] / section.size_px[1]
    covered = is_in_boxes(*section.crop_box.to_pixels(np.linspace(0, 1, pixels.shape[1]), down), section.not_rock)
    return np.where(covered[..., None], pixels // 2 + np.array(_PINK, np.uint8) // 2, pixels)


def contact_sheet(sections: Sequence[Section], settings: IngestSettings, faults: list[str], unit: str) -> str:
    """All sections are at one scale, so a wrong depth or orientation stands out."""

    def shown_scale(section: Section) -> float:
        return min(_SHOWN_PX_PER_MM, _LARGEST_SHOWN_PX[0] / section.width_mm, 50_000 / section.length_mm)

    doubts = dict(zip((section.fingerprint for section in sections), odd_ones_out(sections), strict=True))
    sharpness = min(1.5, math.sqrt(_PIXELS / sum(s.width_mm * s.length_mm * shown_scale(s) ** 2 for s in sections)))

    def pieces(image: Image.Image, section: Section) -> list[dict[str, Any]]:
        scale, found = shown_scale(section), []
        left_mm, span_mm, columns, roll_mm = grid_across(image, section, settings)
        piece_mm = max(1, _LARGEST_SHOWN_PX[1] // (scale * settings.patch_mm)) * settings.patch_mm
        for start_mm in np.arange(0, section.length_mm - 1e-6, piece_mm):
            length_mm = min(piece_mm, section.length_mm - start_mm)
            box = 0, start_mm * section.px_per_mm, section.size_px[0], (start_mm + length_mm) * section.px_per_mm
            width, height = (max(1, round(mm * scale * sharpness)) for mm in (section.width_mm, length_mm))
            pitch_mm = span_mm / max(columns, 1)
            sizes_mm = {
                "width": section.width_mm,
                "height": length_mm,
                "left": left_mm,
                "span": span_mm,
                "pitch": pitch_mm,
                "roll": roll_mm % (pitch_mm or 1),
                "row": settings.patch_mm,
                "rows": (length_mm + 1e-6) // settings.patch_mm * settings.patch_mm,
            }
            ends_m = section.top_m + np.array([start_mm, start_mm + length_mm]) / 1000 / section.recovery
            depths = dict(zip(("top_m", "bottom_m"), ends_m, strict=True))
            source = picture(_tinted(upright(image, section, box, (width, height))[..., :3], section, box))
            found.append(
                {
                    "section": section,
                    "picture": source,
                    "row": section.where.rpartition(", ")[2],
                    "doubts": doubts[section.fingerprint],
                    "px": {k: round(mm * scale, 3) for k, mm in sizes_mm.items()},
                    **depths,
                }
            )
        return found

    shown = sorted(
        (piece for found in map_sections(pieces, sections) for piece in found), key=lambda piece: piece["top_m"]
    )
    return render(
        "sections.html",
        title="Contact sheet",
        marked=sum(map(bool, doubts.values())),
        pieces=shown,
        faults=faults,
        patch_mm=settings.patch_mm,
        unit=unit,
    )
