"""Pictures made of patches, as data URIs."""

import base64
import io
import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor

from corejax.data.layout import CoreLayout

_CORE_PIXELS = 16_000_000  # in all the core pictures together, so that a long hole stays quick to open
_STRIP_HEIGHT_PX = 720
_STRIP_WIDTH_PX = 110  # or narrower


def data_uri(content: bytes, kind: str) -> str:
    """An image file as the source of an `img`."""
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture(image: Image.Image | np.ndarray, kind: str = "jpeg") -> str:
    """An image as the source of an `img`."""
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(content, kind, quality=80)
    return data_uri(content.getvalue(), kind)


def jpeg(pixels: np.ndarray, scale: float = 1) -> bytes:
    """uint8 pixels as a JPEG file."""
    image, content = Image.fromarray(pixels), io.BytesIO()
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    image.resize(size, Image.Resampling.BOX).save(content, "JPEG", quality=88)
    return content.getvalue()


def mosaic(patches: np.ndarray, cells: np.ndarray, shape: tuple[int, int], background: int = 255) -> np.ndarray:
    """Patches [N, px, px, C] at their cells [N, 2] of a grid of `shape` (rows, columns), as one image."""
    px = patches.shape[1]
    canvas = np.full((shape[0], px, shape[1], px, patches.shape[-1]), background, np.uint8)
    canvas[cells[:, 0], :, cells[:, 1]] = patches
    return canvas.reshape(shape[0] * px, shape[1] * px, -1)


@dataclass(frozen=True)
class Strip:
    """A length of core and its class map."""

    hole: str
    top_m: float
    bottom_m: float
    width_px: int  # on the page
    height_px: int
    core: str
    classes: str


def core_strips(layout: CoreLayout, patches: np.ndarray, class_ids: np.ndarray, colours: list[str]) -> list[Strip]:
    """Every section, in depth order, cut into strips that fit on a screen."""
    sections, palette = layout.sections, np.array([ImageColor.getrgb(colour) for colour in colours], np.uint8)
    shown_px = min(max(_STRIP_WIDTH_PX / sections["columns"].max(), 2), 15)
    px = min(max(int(math.sqrt(_CORE_PIXELS / len(patches))), 1), patches.shape[1], math.ceil(3 * shown_px))
    sections = sections.assign(start=sections.patches.cumsum() - sections.patches, row_m=layout.row_m)
    rows_per_strip, strips = int(_STRIP_HEIGHT_PX / shown_px), []
    for section in sections[sections.patches > 0].sort_values(["hole", "top_m"]).itertuples():
        rows = layout.cells[section.start : section.start + section.patches, 0]
        own_rows = math.ceil(section.rows / math.ceil(section.rows / rows_per_strip))
        for first in range(0, section.rows, own_rows):
            shape = min(own_rows, section.rows - first), section.columns
            ids = slice(*(section.start + rows.searchsorted([first, first + shape[0]])))
            cells = layout.cells[ids] - [first, 0]
            core = Image.fromarray(mosaic(patches[ids], cells, shape)).resize(
                (shape[1] * px, shape[0] * px), Image.Resampling.BOX
            )
            classes = mosaic(palette[class_ids[ids], None, None], cells, shape)
            top_m, bottom_m = section.top_m + np.array([first, first + shape[0]]) * section.row_m
            size = round(shape[1] * shown_px), round(shape[0] * shown_px)
            strips.append(Strip(section.hole, top_m, bottom_m, *size, picture(core), picture(classes, "png")))
    return strips


def filter_grid(kernel: np.ndarray) -> np.ndarray:
    """Up to 64 first-layer filters [k, k, 3, O], each stretched over the whole range of brightness."""
    filters = np.moveaxis(kernel, -1, 0)[:64]
    filters = 127.5 + 127.5 * filters / np.abs(filters).max((1, 2, 3), keepdims=True).clip(1e-3 * np.abs(filters).max())
    framed = np.pad(filters, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=255)
    return mosaic(framed, np.column_stack(np.divmod(np.arange(len(filters)), 8)), (8, 8))


def example_patches(patches: np.ndarray, class_ids: np.ndarray, classes: int, count: int = 10) -> list[list[str]]:
    """For each class, a random few of the patches predicted as it: a fair sample, not the best ones."""
    rng = np.random.default_rng(0)
    return [
        [picture(patches[i]) for i in np.sort(rng.permutation(np.flatnonzero(class_ids == c))[:count])]
        for c in range(classes)
    ]
