"""The pieces of core that the page asks for."""

import numpy as np

from corejax.data.layout import CoreLayout
from corejax.plots.pictures import jpeg, mosaic

TILE_ROWS = 32
_AROUND = 1  # patches on each side of a suggestion
_BACKGROUND = 235


class CoreViews:
    """Tiles of a section, and a patch in its surroundings."""

    def __init__(self, layout: CoreLayout, patches: np.ndarray) -> None:
        self.layout, self.patches = layout, patches
        self._starts = np.append(0, layout.sections.patches.cumsum())

    def rows(self, section: int, first: int, last: int) -> np.ndarray:
        """The patches in rows `first` to `last` - 1 of a section."""
        start, stop = self._starts[section : section + 2]
        return np.arange(*(start + self.layout.cells[start:stop, 0].searchsorted([first, last])))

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
