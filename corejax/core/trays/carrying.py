"""Carrying one photograph's rows over to another of the same rig."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage, signal

from corejax.core.crops import CropBox
from corejax.core.trays.tray import FULL_ROW, Row, Tray, not_rock_of, with_lengths, with_not_rock
from corejax.core.trays.views import View
from corejax.errors import CorejaxError

_SCALES = np.geomspace(1 / 1.1, 1.1, 11)
_STEP_PX = 2  # of a view, in an edge map
_MOST_SHIFT = 0.15  # of the photograph
_ENOUGH_RECOVERY = 0.9
_SAME_LENGTH = 0.03  # of a full row


def _edges(view: View, scale: float = 1.0) -> np.ndarray:
    """[2, down, across]: the steps in lightness along both axes, averaged along each step so that lines stand out."""
    lightness = ndimage.zoom(ndimage.uniform_filter(view.tones[..., 0], _STEP_PX), scale / _STEP_PX, order=1)
    steps = np.stack(
        [ndimage.gaussian_filter(lightness, (1, 4), (1, 0)), ndimage.gaussian_filter(lightness, (4, 1), (0, 1))]
    )
    return steps / (np.abs(steps) + 0.01)


class Carrier:
    """Registers a corrected tray's straightened view with others, by the shift and scale that match its lines best."""

    def __init__(self, tray: Tray, view: View) -> None:
        self.tray, self.up = tray, "left" if tray.rows[0].crop.is_sideways else "top"
        self.view = view.straightened(self.up)
        around = np.meshgrid([-0.4, 1.4], [-0.04, 1.04])
        corners = np.hstack([self.view.place.from_pixels(*row.crop.to_pixels(*around)) for row in tray.rows])
        corners, self._templates = corners.reshape(2, -1)[::-1].clip(0, 1), []
        for scale in _SCALES:
            edges = _edges(self.view, scale)
            low, high = (np.array([corners.min(1), corners.max(1)]) * edges.shape[1:]).astype(int)
            self._templates.append((edges[:, low[0] : high[0] + 1, low[1] : high[1] + 1], low, edges.shape[1:]))

    def _crops_in(self, view: View) -> list[CropBox]:
        edges, matches = _edges(view), []
        for template, low, shape in self._templates:
            match = signal.correlate(edges[0], template[0], method="fft") + signal.correlate(
                edges[1], template[1], method="fft"
            )
            shifts = [
                np.arange(size) - side + 1 - start
                for size, side, start in zip(match.shape, template.shape[1:], low, strict=True)
            ]
            moved = [
                ((shift + (own - other) / 2) / other / _MOST_SHIFT) ** 2
                for shift, own, other in zip(shifts, shape, edges.shape[1:], strict=True)
            ]
            match *= np.exp(-(moved[0][:, None] + moved[1]) / 4) / np.linalg.norm(template)
            y, x = np.unravel_index(match.argmax(), match.shape)
            matches.append((match[y, x], shifts[0][y], shifts[1][x], *shape))
        _, down_px, across_px, length_px, width_px = max(matches)

        def moved_crop(crop: CropBox) -> CropBox:
            across, down = self.view.place.from_pixels(*crop.to_pixels(0.5, 0.5))
            centre = view.place.to_pixels(
                (across * width_px + across_px) / edges.shape[2], (down * length_px + down_px) / edges.shape[1]
            )
            scale = length_px / self.view.place.size_px[1] * view.place.size_px[1] / edges.shape[1]
            tilt_deg = crop.tilt_deg - self.view.place.tilt_deg + view.place.tilt_deg
            width, length = crop.size_px
            return CropBox.around(centre, width * scale, length * scale, crop.up, tilt_deg).within(
                (view.place.box[2], view.place.box[3])
            )

        return [moved_crop(row.crop) for row in self.tray.rows]

    def carried_to(self, tray: Tray, view: View) -> Tray:
        """Another tray with these rows. It keeps its span, its marks, and its empty and part-filled rows."""
        crops = self._crops_in(view.straightened(self.up))
        full_px, full_m = max(crop.size_px[1] for crop in crops), max(row.length_m for row in self.tray.rows)
        owners = [_row_under(crop, tray) for crop in crops]
        rows = with_lengths([_moved(owner, crop) for owner, crop in zip(owners, crops, strict=True)], full_m, full_px)
        covered_m = sum(row.bottom_m - row.top_m for row in tray.rows)
        for owner in owners[:0:-1]:
            if owner or sum(row.length_m for row in rows[:-1]) < _ENOUGH_RECOVERY * covered_m:
                break
            rows.pop()
        rows = with_not_rock(rows, not_rock_of(tray.rows))
        is_alike = owners[: len(rows)] == list(tray.rows) and all(
            new.crop.up == old.crop.up and abs(new.length_m - old.length_m) < _SAME_LENGTH * full_m
            for new, old in zip(rows, tray.rows, strict=True)
        )
        return replace(tray, rows=rows) if is_alike else tray.with_rows(rows)


def check_is_full(source: Tray, others: Sequence[Tray]) -> None:
    """Refuse to carry the rows of a part-filled tray, which would cut the others' core short."""
    lengths_m = [row.length_m for row in source.rows]
    usual_m = np.median([min(other.length_m, np.ptp(other.span_m)) for other in others] or [0])
    if min(lengths_m) < FULL_ROW * max(lengths_m) or max(source.length_m, np.ptp(source.span_m)) < FULL_ROW * usual_m:
        raise CorejaxError("this tray is part-filled, so its rows would cut the others' short; carry from a full one")


def _row_under(crop: CropBox, tray: Tray) -> Row | None:
    """The tray's own row in the same place, if it has one."""
    in_line = (row for row in tray.rows if row.crop.is_sideways == crop.is_sideways)
    return next((row for row in in_line if 0 < crop.from_pixels(*row.crop.to_pixels(0.5, 0.5))[0] < 1), None)


def _moved(row: Row | None, crop: CropBox) -> Row:
    if row is None:
        return Row(crop)
    ends = np.sort([crop.down_at(row.crop.along_px(end)) for end in (0, 1)]).clip(0, 1)
    if 0 < ends[1] - ends[0] < FULL_ROW - 0.08:
        crop = crop.part(*np.where(np.abs(ends - [0, 1]) < 1 - FULL_ROW, [0, 1], ends))
    return replace(row, crop=crop)
