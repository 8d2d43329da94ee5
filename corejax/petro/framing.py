"""Photographs of any size and mode, as arrays of one size."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import joblib
import numpy as np
from PIL import ImageOps

from corejax.io.images import ImageSource, as_rgb, load_image, resample
from corejax.settings import PetroSettings

_PAPER_FRAME = (646 / 224, 484 / 224)  # in crop widths
_LONGEST_ASPECT = 2.0
_KEPT_BYTES = 1_500_000_000
_CLIPPED_PERCENT = 0.5  # at each end, as in the code of Pires de Lima & Duarte 2021


def frame_size(settings: PetroSettings, aspect: float, height_px: float = np.inf) -> tuple[int, int]:
    """The width and height that every photograph is brought to, from their usual shape and height."""
    px = settings.input_px
    if settings.five_crop:
        return round(px * _PAPER_FRAME[0]), round(px * _PAPER_FRAME[1])
    if settings.join_dinov2:  # enlarging a small photograph would cost time, and add no texture
        px = int(np.clip(height_px, px // 2, px))
    return round(px * min(aspect, _LONGEST_ASPECT)) if settings.method == "features" else px, px


def frame(source: ImageSource, size: tuple[int, int], balance: bool) -> np.ndarray:
    """uint8 [height, width, 3]: the largest central part that fits `size`, after turning a portrait on its side.

    `balance` stretches each channel between its darkest and brightest values, before resizing.
    """
    image = load_image(source)
    if balance:
        image = ImageOps.autocontrast(as_rgb(image), _CLIPPED_PERCENT)
    turned = image.height > image.width and size[0] > size[1]
    width, height = size[::-1] if turned else size
    scale = min(image.width / width, image.height / height)
    left, top = (image.width - scale * width) / 2, (image.height - scale * height) / 2
    pixels = resample(image, (left, top, image.width - left, image.height - top), (width, height))[..., :3]
    return np.rot90(pixels) if turned else pixels


def five_crops(frames: Sequence[np.ndarray], px: int) -> np.ndarray:
    """N frames [H, W, 3] -> [N, 5, px, px, 3]: the four corners and the centre."""
    down, across = frames[0].shape[0] - px, frames[0].shape[1] - px
    corners = [(0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)]
    crops = np.stack([pixels[y : y + px, x : x + px] for pixels in frames for y, x in corners])
    return crops.reshape(len(frames), len(corners), *crops.shape[1:])


@functools.cache
def _decoders() -> ThreadPoolExecutor:
    """Shared by all batches, so that no more photographs are open at once than there are cores."""
    return ThreadPoolExecutor(joblib.cpu_count())  # which heeds the limits of a Slurm job or a container


class Frames:
    """Acts as the array [N, height, width, 3] of all photographs. A small set stays decoded; a large one streams."""

    def __init__(self, sources: Sequence[ImageSource], size: tuple[int, int], balance: bool, keep: bool = True) -> None:
        self.sources, self.size, self.balance = sources, size, balance
        self._kept: dict[int, np.ndarray] = {}
        self._room = _KEPT_BYTES // (3 * size[0] * size[1]) * keep

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array's."""
        return len(self), self.size[1], self.size[0], 3

    def __len__(self) -> int:
        return len(self.sources)

    def _decoded(self, index: int) -> np.ndarray:
        pixels = frame(self.sources[index], self.size, self.balance)
        if len(self._kept) < self._room:
            self._kept[index] = pixels
        return pixels

    def each(self, ids: slice | np.ndarray) -> list[np.ndarray]:
        """Some of the frames. Those that are not kept are decoded on every core."""
        indices = range(len(self))[ids] if isinstance(ids, slice) else ids
        decoding = {index: _decoders().submit(self._decoded, index) for index in indices if index not in self._kept}
        return [decoding[index].result() if index in decoding else self._kept[index] for index in indices]

    def __getitem__(self, ids: slice | np.ndarray) -> np.ndarray:
        return np.stack(self.each(ids))


@dataclass(frozen=True)
class Crops:
    """Acts as the array [crops, H, W, 3] of some photographs' crops, which are read a slice at a time."""

    frames: Frames
    ids: np.ndarray
    crop_px: int | None  # None: the whole frame

    @property
    def per_photo(self) -> int:
        return 5 if self.crop_px else 1

    @property
    def shape(self) -> tuple[int, ...]:
        """As an array's."""
        return (len(self), self.crop_px, self.crop_px, 3) if self.crop_px else (len(self), *self.frames.shape[1:])

    def of(self, places: slice | np.ndarray) -> np.ndarray:
        """uint8 [photographs, crops, H, W, 3]."""
        frames = self.frames.each(self.ids[places])
        return five_crops(frames, self.crop_px) if self.crop_px else np.stack(frames)[:, None]

    def __len__(self) -> int:
        return len(self.ids) * self.per_photo

    def __getitem__(self, crops: slice) -> np.ndarray:
        first, skipped = divmod(crops.start, self.per_photo)
        found = self.of(slice(first, -(-crops.stop // self.per_photo)))
        return found.reshape(-1, *found.shape[2:])[skipped : skipped + crops.stop - crops.start]
