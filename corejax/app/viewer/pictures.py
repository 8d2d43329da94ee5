"""The pieces of core that the viewer shows."""

import math
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np

from corejax.data.layout import CoreLayout
from corejax.plots.pictures import data_uri, jpeg, mosaic

TILE_ROWS = 32
_AROUND = 1  # patches on each side of a suggestion
_BACKGROUND = 247
_PAGE_PIXELS = 40_000_000  # in all the tiles of a report, so that a long hole stays quick to open and to send
_PATCHES_AT_ONCE = 20_000


class CoreViews:
    """Tiles of a section, and a patch in its surroundings."""

    def __init__(self, layout: CoreLayout, patches: np.ndarray) -> None:
        self.layout, self.patches = layout, patches
        self._starts = np.append(0, layout.sections.patches.cumsum())

    def rows(self, section: int, first: int, last: int) -> np.ndarray:
        """The patches in rows `first` to `last` - 1 of a section."""
        start, stop = self._starts[section : section + 2]
        return np.arange(*(start + self.layout.cells[start:stop, 0].searchsorted([first, last])))

    def between(self, hole: str, top_m: float, bottom_m: float) -> list[np.ndarray]:
        """The patches that reach into a range of depth, section by section."""
        sections, row_m = self.layout.sections, self.layout.row_m
        near = sections[(sections.hole == hole) & (sections.bottom_m > top_m) & (sections.top_m < bottom_m)]
        found = [
            self.rows(i, (top_m - m) // row_m[i] - 1, (bottom_m - m) // row_m[i] + 1) for i, m in near.top_m.items()
        ]
        return [ids for ids in found if len(ids)]

    def mean_colours(self) -> np.ndarray:
        """uint8 [patches, 3], from three of each one's lines of pixels."""
        px = self.patches.shape[1]
        parts = np.array_split(self.patches, -(-len(self.patches) // _PATCHES_AT_ONCE))
        sums = [np.einsum("nyxc->nc", part[:, [px // 6, px // 2, 5 * px // 6]], dtype=np.uint32) for part in parts]
        return (np.concatenate(sums) // (3 * px)).astype(np.uint8)

    @property
    def page_px(self) -> int:
        """The side of a patch in a page that holds all the tiles."""
        return int(np.clip(math.sqrt(_PAGE_PIXELS / len(self.patches)), 1, self.patches.shape[1]))

    def all_tiles(self) -> list[list[str]]:
        """Each section's tiles, as data URIs."""

        def of_section(section: int) -> list[str]:
            count = -(-self.layout.sections.rows.iloc[section] // TILE_ROWS)
            return [data_uri(self.tile(section, tile, self.page_px), "jpeg") for tile in range(count)]

        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            return list(pool.map(of_section, range(len(self.layout.sections))))

    def tile_patches(self, section: int, tile: int) -> np.ndarray:
        """The patches in a tile."""
        return self.rows(section, tile * TILE_ROWS, (tile + 1) * TILE_ROWS)

    def tile(self, section: int, tile: int, px: int) -> bytes:
        """A tile as JPEG, with at most `px` pixels to a patch."""
        ids, record = self.tile_patches(section, tile), self.layout.sections.iloc[section]
        shape = max(1, min(TILE_ROWS, record.rows - tile * TILE_ROWS)), record["columns"]
        pixels = mosaic(self.patches[ids], self.layout.cells[ids] - [tile * TILE_ROWS, 0], shape, _BACKGROUND)
        return jpeg(pixels, min(1, px / self.patches.shape[1]))

    def surroundings(self, patch: int) -> bytes:
        """The patch in the middle of its neighbours, as JPEG."""
        section, (row, column), side = self.layout.section_ids[patch], self.layout.cells[patch], 2 * _AROUND + 1
        ids, record = self.rows(section, row - _AROUND, row + _AROUND + 1), self.layout.sections.iloc[section]
        cells = self.layout.cells[ids] - [row - _AROUND, column - _AROUND]
        if record.cylinder and record["columns"] >= side:
            cells[:, 1] %= record["columns"]
        near = (cells[:, 1] >= 0) & (cells[:, 1] < side)
        return jpeg(mosaic(self.patches[ids[near]], cells[near], (side, side), _BACKGROUND))
