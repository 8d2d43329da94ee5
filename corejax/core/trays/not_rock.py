"""Boxes round what is not rock within the rows of a photograph."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from scipy import ndimage

from corejax.core.crops import PixelBox
from corejax.core.trays.edges import Stretch
from corejax.core.trays.views import View

_NOT_ROCK_BELOW = 0.4
_TONE_STEP, _LOWEST_TONES, _BINS = 0.04, np.array([0, -0.82, -0.82], np.float32), (26, 41, 41)
_MARGIN = 0.15  # of a row's width: the tray beside it
_LIKELIER_TRAY = 2.0
_LEAST_CONTRAST = 0.2  # with the row's usual tone
_MOST_ROUGHNESS = 0.012
_LEAST_SIDE = 0.1  # of a row's width
_LEAST_COVER = 0.7  # of a box, which is otherwise halved


def _colours(view: View) -> np.ndarray:
    """[down, across]: each pixel's place in a flattened histogram."""
    bins = ((view.tones - _LOWEST_TONES) / _TONE_STEP).astype(int)
    return np.ravel_multi_index(tuple(np.moveaxis(bins, -1, 0)), _BINS, "clip")


def tray_colours(photos: Iterable[tuple[View, Sequence[Stretch], np.ndarray]]) -> np.ndarray:
    """For each colour, whether a rig's photographs show it more on their trays and tags than on their rock.

    Each photograph comes with its rows, and the probability of rock [down, across].
    """
    counts = np.zeros((2, np.prod(_BINS)))
    for view, stretches, rock in photos:
        within, near = (np.any([stretch.mask(view, margin) for stretch in stretches], 0) for margin in (0, _MARGIN))
        colours, is_rock = _colours(view), within & (rock > 0.5)
        counts += [np.bincount(colours[mask], minlength=counts.shape[1]) for mask in (is_rock, near & ~is_rock)]
    inner, outer = (ndimage.gaussian_filter(own.reshape(_BINS) / (own.sum() + 1), 0.7) for own in counts)
    return (outer > _LIKELIER_TRAY * inner).ravel()


def _covering(mask: np.ndarray, least: int, top: int = 0, left: int = 0) -> Iterator[tuple[int, int, int, int]]:
    """The left, right, start and end of boxes that hold most of a mask and little else."""
    for down, across in ndimage.find_objects(ndimage.label(mask)[0]):
        piece, y, x = mask[down, across], top + down.start, left + across.start
        (length, width), is_long = piece.shape, piece.shape[0] >= piece.shape[1]
        if min(length, width) < least:
            continue
        if piece.mean() >= _LEAST_COVER or max(length, width) < 3 * least:
            yield x, x + width, y, y + length
        else:
            first, second = np.array_split(piece, 2, axis=0 if is_long else 1)
            yield from _covering(first, least, y, x)
            yield from _covering(second, least, y + len(first) * is_long, x + first.shape[1] * (not is_long))


def not_rock_boxes(
    view: View, stretches: Sequence[Stretch], rock: np.ndarray, is_tray_colour: np.ndarray
) -> Iterator[PixelBox]:
    """Round what the tokens say is not `rock`, and round smaller gaps and plug holes that show the smooth tray."""
    roughness = ndimage.uniform_filter(np.abs(np.gradient(view.tones[..., 0], axis=0)), 3)
    is_tray = is_tray_colour[_colours(view)] & (roughness < _MOST_ROUGHNESS)
    for stretch in stretches:
        width, mask = stretch.band.width, stretch.mask(view)
        if not (mask & ~is_tray).any():
            continue
        usual = np.median(view.tones[mask & ~is_tray], 0)
        is_gap = is_tray & (np.linalg.norm(view.tones - usual, axis=-1) > _LEAST_CONTRAST)
        least = max(round(_LEAST_SIDE * width), 3)
        gaps = ndimage.grey_dilation(ndimage.grey_opening(mask & is_gap, least), 3)  # their rims are rough
        things = ndimage.grey_opening(mask & (rock < _NOT_ROCK_BELOW), (max(width // 4, 1), max(width // 3, 1)))
        yield from (view.crop(*box).box for box in _covering(mask & (gaps | things), least))
