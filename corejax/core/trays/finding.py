"""Finding the rows of core in the photographs of one rig.

A survey's likely rows show what this rig's rock looks like. Each photograph's rows are then the bands
that hold rock, and what is not rock within them is boxed.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corejax.core.crops import CropBox, PixelBox
from corejax.core.trays.bands import Band, find_bands
from corejax.core.trays.edges import Stretch, ends_of_edges, fitted_sides, lean, longest_run, snapped_ends
from corejax.core.trays.not_rock import not_rock_boxes, tray_colours
from corejax.core.trays.rock import Describer, RockModel, resized
from corejax.core.trays.survey import Sketch, Survey
from corejax.core.trays.views import View
from corejax.io.images import map_images

_WIDTH_RANGE = 1.6  # either way from the usual row's, as the core gets narrower downhole
_LEAST_EMPTY = 1.5  # widths at a row's end: anything shorter is a block or a tag
_LEAST_TAG = 0.5  # widths
_WEAK_SCORE = 0.35  # of the photograph's best row


class Found(NamedTuple):
    """One photograph's rows, in reading order."""

    slots: list[CropBox]  # from one end of the tray to the other
    cores: list[CropBox]  # without their empty ends
    not_rock: list[PixelBox]
    doubt: str


def _examples(sketch: Sketch, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tokens [N, D] that lie well within a row, and those that lie outside every row."""
    inside, near = np.zeros((2, *sketch.view.pixels.shape[:2]), bool)
    start, end = sketch.ends
    for band in sketch.bands:
        inside[start:end, band.left : band.right] = True
    for band in sketch.bands + sketch.unsure:
        near[start:end, band.left : band.right] = True
    return tokens[resized(inside, tokens.shape) > 0.8], tokens[resized(near, tokens.shape) < 0.3]


def _fit(sketches: Sequence[Sketch], tokens: Sequence[np.ndarray]) -> RockModel:
    examples = [_examples(*pair) for pair in zip(sketches, tokens, strict=True) if pair[0].bands]
    return RockModel.fit(*(np.concatenate(kind) for kind in zip(*examples, strict=True)))


def _length_of_view(sketches: Sequence[Sketch]) -> float:
    """The usual slot's length over its view's."""
    return float(np.median([np.ptp(sketch.ends) / len(sketch.view.pixels) for sketch in sketches if sketch.bands]))


class RowFinder:
    """What a rig's photographs share."""

    def __init__(self, survey: Survey) -> None:
        self.survey, self._describer = survey, Describer()
        sketches = list(survey.sketches.values())
        tokens = [self._tokens(sketch.view) for sketch in sketches]
        self._model, self._length_of_view = _fit(sketches, tokens), _length_of_view(sketches)
        again = [self._sketch(s.view, self._rock(s.view, own)) for s, own in zip(sketches, tokens, strict=True)]
        if any(sketch.bands for sketch in again):
            self._model, self._length_of_view = _fit(again, tokens), _length_of_view(again)
        self._tray_colours = tray_colours(
            (sketch.view, [core for _, core in rows], rock)
            for sketch, own in zip(again, tokens, strict=True)
            if (rows := _stretches(sketch, rock := self._rock(sketch.view, own)))
        )
        self._surveyed = dict(zip(survey.sketches, tokens, strict=True))

    def _tokens(self, view: View) -> np.ndarray:
        return self._describer.tokens(view, self.survey.width_of_view * len(view.pixels))

    def _rock(self, view: View, tokens: np.ndarray) -> np.ndarray:
        return resized(self._model.probability(tokens), view.pixels.shape)

    def _sketch(self, view: View, rock: np.ndarray) -> Sketch:
        usual = self.survey.width_of_view * len(view.pixels)
        bands = find_bands(view, rock, (usual / _WIDTH_RANGE, usual * _WIDTH_RANGE))
        bands = [band for band in bands if np.ptp(_filled(rock, band)) > band.width]
        if not bands:
            return Sketch(view, [], [], (0, 0))
        start, end = longest_run(np.max([_along(rock, band) for band in bands], 0) - 0.5)
        return Sketch(view, bands, [], self._slot_ends(view, bands, start, end))

    def _slot_ends(self, view: View, bands: Sequence[Band], start: int, end: int) -> tuple[int, int]:
        """The rock's ends; or, where tags cover the end of every row, the dividers'. The rig's usual length decides."""
        width = bands[0].width
        of_rock, of_edges = (
            snapped_ends(view, bands, ends, 0.4 * width) for ends in [(start, end), ends_of_edges(view, bands)]
        )
        choices = [
            [own, other] if _LEAST_TAG < side * (other - own) / width < _LEAST_EMPTY else [own]
            for own, other, side in zip(of_rock, of_edges, (-1, 1), strict=True)
        ]
        usual = self._length_of_view * len(view.pixels)
        start, end = min(itertools.product(*choices), key=lambda ends: abs(ends[1] - ends[0] - usual))
        return start, end

    def _find(self, path: Path) -> Found:
        is_surveyed = path in self._surveyed
        view = self.survey.sketches[path].view if is_surveyed else View.of_file(path).straightened(self.survey.up)
        rock = self._rock(view, self._surveyed[path] if is_surveyed else self._tokens(view))
        return _found(self._sketch(view, rock), rock, self._tray_colours)

    def find(self, paths: Sequence[Path], largest_pixels: int) -> Iterator[Found]:
        """The rows of each photograph."""
        return map_images(self._find, paths, largest_pixels)


def _along(rock: np.ndarray, band: Band) -> np.ndarray:
    """[down]: the probability of rock in the middle of a band."""
    return rock[:, band.left + band.width // 5 : band.right - band.width // 5].mean(1)


def _filled(rock: np.ndarray, band: Band) -> tuple[int, int]:
    """From a band's first rock to its last."""
    return longest_run(np.where(_along(rock, band) > 0.5, 1, -0.15))


def _stretches(sketch: Sketch, rock: np.ndarray) -> list[tuple[Stretch, Stretch]]:
    """Each row's slot, and the part that is filled."""
    view, slots, cores = sketch.view, [], []
    for band in sketch.bands[:: -1 if view.place.is_sideways else 1]:
        start, end = snapped_ends(view, [band], sketch.ends, 0.12 * band.width)
        first, last = _filled(rock, band)
        own = snapped_ends(view, [band], (first, last), 0.2 * band.width)
        first = own[0] if first - start > _LEAST_EMPTY * band.width else start
        last = own[1] if end - last > _LEAST_EMPTY * band.width else end
        if last - first > band.width / 2:
            slots.append((start, end))
            cores.append(Stretch(band, first, last, lean(view, band, start, end)))
    return [
        (core._replace(start=start, end=end), core)
        for (start, end), core in zip(slots, fitted_sides(view, cores), strict=True)
    ]


def _found(sketch: Sketch, rock: np.ndarray, is_tray_colour: np.ndarray) -> Found:
    def crop(stretch: Stretch) -> CropBox:
        return sketch.view.crop(stretch.band.left, stretch.band.right, stretch.start, stretch.end, stretch.slope)

    rows, scores = _stretches(sketch, rock), [band.score for band in sketch.bands]
    return Found(
        [crop(slot) for slot, _ in rows],
        [crop(core) for _, core in rows],
        list(not_rock_boxes(sketch.view, [core for _, core in rows], rock, is_tray_colour)),
        "a row's edges are faint" if scores and min(scores) < _WEAK_SCORE * max(scores) else "",
    )
