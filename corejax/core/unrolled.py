"""Preparing a 360° scan: its empty borders and its guide line (Grant et al. 2024, section 2.3)."""

from collections.abc import Callable

import numpy as np
from PIL import ImageColor
from scipy import ndimage

from corejax.errors import CorejaxError

GUIDE_FROM_LEFT_MM = 10.0  # the paper's 100 px, at 10 px/mm
_BORDER_LEVELS = 6  # a border column stays this close to one colour, which allows for JPEG's noise
_STRIP_PX = 32
_GUIDE_LEVELS = 5  # a guide line stands out from its surroundings by this much


def parse_colour(colour: str) -> tuple[int, ...]:
    """Red, green and blue of a CSS colour name or code."""
    try:
        return ImageColor.getrgb(colour)[:3]
    except ValueError:
        raise CorejaxError(
            f"`guide_colour` is {colour!r}: give a name such as blue, or a code such as '#2040c0'"
        ) from None


def core_columns(strip: Callable[[int, int], np.ndarray], width: int) -> tuple[int, int]:
    """The first column with core in it, and the one after the last.

    `strip(left, right)` gives those columns of the upright scan, uint8 [H, right - left, 3 or 4].
    """

    def border(inwards: Callable[[int, int], np.ndarray]) -> int:
        colour = np.median(inwards(0, 1)[:, 0], axis=0)
        for start in range(0, width, _STRIP_PX):
            away = np.abs(inwards(start, min(start + _STRIP_PX, width)) - colour).max(-1)
            if (has_core := np.quantile(away, 0.98, axis=0) > _BORDER_LEVELS).any():
                return start + int(has_core.argmax())
        return 0

    left, right = border(strip), width - border(lambda near, far: strip(width - far, width - near)[:, ::-1])
    return (left, right) if right - left >= width / 4 else (0, width)


def _likeness(pixels: np.ndarray, colour: np.ndarray) -> np.ndarray:
    """How strongly each pixel shows the colour's hue, since crayon is never pure. For a grey, how near it is."""
    hue, chroma = colour - colour.mean(), pixels - pixels.mean(-1, keepdims=True)
    if np.linalg.norm(hue) < 20:
        return -np.linalg.norm(pixels - colour, axis=-1) / 3
    hue /= np.linalg.norm(hue)
    along = chroma @ hue
    return np.maximum(along - 1.5 * np.linalg.norm(chroma - along[..., None] * hue, axis=-1), 0)


def guide_column(scan: np.ndarray, colour: str, px_per_mm: float) -> int | None:
    """The column of a thin line of this colour that runs down an upright scan, if there is one."""
    likeness = _likeness(scan[..., :3].astype(np.float32), np.array(parse_colour(colour), np.float32)).mean(0)
    line = ndimage.gaussian_filter1d(likeness, 0.5 * px_per_mm, mode="wrap")
    contrast = line - ndimage.median_filter(line, max(3, round(30 * px_per_mm)), mode="wrap")
    return int(contrast.argmax()) if contrast.max() >= _GUIDE_LEVELS else None
