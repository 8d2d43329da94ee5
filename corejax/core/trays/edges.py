"""Fitting a band's ends, sides and slope to the edges in its view."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from corejax.core.trays.bands import INSIDE, OUTSIDE, Band, signed_steps
from corejax.core.trays.views import SEGMENTS, View

_LEANS = np.tan(np.radians(np.arange(-1.5, 1.51, 0.1)))
_MOST_DIVIDER = 0.28  # of the width of a band that has taken one in
_NEARLY_AS_CLEAR = 0.8
_SAME_WIDTH = 0.1  # among the rows of one photograph


class Stretch(NamedTuple):
    """A part of a band, which leans by `slope` about the view's middle."""

    band: Band
    start: int
    end: int
    slope: float

    def mask(self, view: View, margin: float = 0.0) -> np.ndarray:
        """[down, across]: the pixels within it, or within `margin` of its width from its sides."""
        down, across = np.ogrid[: len(view.pixels), : view.pixels.shape[1]]
        middle = (self.band.left + self.band.right) / 2 + self.slope * (down - len(view.pixels) / 2)
        return (np.abs(across - middle) < (0.5 + margin) * self.band.width) & (down >= self.start) & (down < self.end)


def longest_run(gains: np.ndarray) -> tuple[int, int]:
    """The start and end of the stretch with the largest sum."""
    totals = np.pad(gains, (1, 0)).cumsum()
    end = int((totals - np.minimum.accumulate(totals)).argmax())
    return int(totals[: end + 1].argmin()), end


def ends_of_edges(view: View, bands: Sequence[Band]) -> tuple[int, int]:
    """Where the bands' long edges start and end."""
    contrasts = []
    for band in bands:
        inside, outside = max(round(INSIDE * band.width), 1), max(round(OUTSIDE * band.width), 1)
        for low, edge, high in [(-outside, band.left, inside), (-inside, band.right, outside)]:
            if edge + low >= 0 and edge + high <= view.pixels.shape[1]:
                step = view.tones[:, edge : edge + high].mean(1) - view.tones[:, edge + low : edge].mean(1)
                contrasts.append(np.linalg.norm(step, axis=-1))
    contrast = np.mean(contrasts, 0) if contrasts else np.ones(len(view.pixels))
    usual = np.quantile(contrast, 0.6)
    return longest_run(np.minimum(contrast, usual) - usual / 2)


def _innermost(strength: np.ndarray, inwards: np.ndarray) -> int:
    """Of places in order, the last peak that is nearly as clear as the clearest; or else the first place."""
    is_peak = (strength == ndimage.maximum_filter1d(strength, 3))[inwards]
    is_clear = strength[inwards] > _NEARLY_AS_CLEAR * strength[inwards].max()
    return int(inwards[np.flatnonzero(is_peak & is_clear).max(initial=0)])


def snapped_ends(view: View, bands: Sequence[Band], guesses: tuple[int, int], reach: float) -> tuple[int, int]:
    """The clear steps across these bands near a start and an end: the inner side of the tray's wall."""
    size = OUTSIDE * bands[0].width
    profiles = np.stack([view.tones[:, band.left : band.right].mean(1) for band in bands])
    strength = np.linalg.norm(signed_steps(profiles, size, size), axis=-1).mean(0)
    strength[[0, -1]] = 0.4  # a row may run out of the photograph
    places = np.arange(len(strength))
    start, end = (
        _innermost(strength * np.exp(-0.5 * ((places - guess) / reach) ** 2), inwards)
        for guess, inwards in zip(guesses, (places, places[::-1]), strict=True)
    )
    return start, end


def _side_strength(view: View, stretch: Stretch) -> np.ndarray:
    """[across + 1]: how clear an edge runs all along the stretch, at its slope."""
    down = view.segment_middles
    shifts = np.round(stretch.slope * (down - len(view.pixels) / 2)).astype(int)
    beside = np.flatnonzero(np.abs(down.clip(stretch.start, stretch.end) - down) <= down[0])
    profiles, strip = np.stack([np.roll(view.profiles[i], -shifts[i], 0) for i in beside]), OUTSIDE * stretch.band.width
    return np.linalg.norm(signed_steps(profiles, strip, strip).mean(0), axis=-1)


def _narrowed(band: Band, strength: np.ndarray) -> Band:
    """Without any divider that it took in."""
    inwards = np.arange(round(_MOST_DIVIDER * band.width))
    return Band(_innermost(strength, band.left + inwards), _innermost(strength, band.right - inwards), band.score)


def _as_wide(band: Band, strength: np.ndarray, width: int) -> Band:
    """With about this width, between the clearest pair of edges near it."""
    slack = round(_SAME_WIDTH * width / 2)
    if abs(band.width - width) <= _SAME_WIDTH * width:
        return band
    low, high = sorted((band.left, band.right - width))
    pairs = [
        (left, right)
        for left in range(max(low - slack, 0), high + slack + 1)
        for right in range(left + width - slack, min(left + width + slack + 1, len(strength)))
    ]
    left, right = max(pairs, key=lambda pair: strength[pair[0]] * strength[pair[1]], default=band[:2])
    return Band(left, right, band.score)


def fitted_sides(view: View, stretches: Sequence[Stretch]) -> list[Stretch]:
    """A photograph's rows between the inner edges of their dividers. Of three or more, an odd one is refitted."""
    strengths = [_side_strength(view, stretch) for stretch in stretches]
    bands = [_narrowed(stretch.band, own) for stretch, own in zip(stretches, strengths, strict=True)]
    if len(bands) > 2:
        usual = int(np.median([band.width for band in bands]))
        bands = [_as_wide(band, own, usual) for band, own in zip(bands, strengths, strict=True)]
    return [stretch._replace(band=band) for stretch, band in zip(stretches, bands, strict=True)]


def lean(view: View, band: Band, start: int, end: int) -> float:
    """The band's own slope, in pixels across for each pixel down, as perspective fans the rows out."""
    edges, down = view.edges, view.segment_middles
    segments = np.flatnonzero((down > start) & (down < end))
    near = np.add.outer([band.left, band.right], np.arange(-band.width // 4, band.width // 4 + 1)).ravel()
    shifts = _LEANS[:, None] * (down[segments] - len(view.pixels) / 2)
    columns = np.arange(edges.shape[1])
    sums = sum(
        np.stack([np.interp(near + shifts[:, i, None], columns, channel) for channel in edges[segment].T])
        for i, segment in enumerate(segments)
    )
    return float(_LEANS[np.square(sums).sum((0, 2)).argmax()]) if len(segments) > SEGMENTS / 2 else 0.0
