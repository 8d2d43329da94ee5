"""The one reader of images: any common format and mode, as upright 8-bit sRGB."""

import contextlib
import functools
import io
import math
import operator
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from corejax.errors import CorejaxError
from corejax.io.files import Readable, file_fingerprint
from corejax.progress import progress

MAX_PIXELS = 600_000_000
SUFFIXES = (".bmp", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "PNG", "JPEG", "TIFF", "WEBP")
_BAND_PIXELS = 500_000  # converted at a time, so that the copies stay in cache
_FEWEST_BAND_ROWS = 16  # the bands overlap by two
_DECODED_BYTES = 3_000_000_000  # held at a time, over all threads

ImageSource = Readable
Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels
Item = TypeVar("Item")
Mapped = TypeVar("Mapped")


@dataclass(frozen=True)
class ImageFile:
    """An image that is known to be whole."""

    size: tuple[int, int]  # width and height, once upright
    fingerprint: str


def list_images(folder: Path) -> list[Path]:
    """The images in and below a folder, without hidden files and archive litter."""
    found = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [Path(parent, name) for name in names if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    return sorted(found)


@contextlib.contextmanager
def _opened(path: ImageSource) -> Iterator[Image.Image]:
    if Image.MAX_IMAGE_PIXELS and Image.MAX_IMAGE_PIXELS < MAX_PIXELS:
        Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    too_large = CorejaxError(
        f"{path} has more than {MAX_PIXELS // 10**6} million pixels, the limit; split or reduce it"
    )
    try:
        with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            if image.mode == "F":
                raise CorejaxError(f"{path} holds floating-point pixels of unknown range; save it with 8 or 16 bits")
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise CorejaxError(f"{path} is damaged, or not BMP, PNG, JPEG, TIFF or WebP; copy or export it again") from None
    except FileNotFoundError:
        raise CorejaxError(f"{path} does not exist; correct the path") from None
    except (OSError, SyntaxError, ValueError, ImageCms.PyCMSError) as error:
        raise CorejaxError(f"{path} is damaged or unreadable ({error}); copy or export it again") from None


def _pixels(path: ImageSource) -> int:
    with _opened(path) as image:
        return image.width * image.height


def _has_its_end(image: Any) -> bool:
    """Whether a TIFF holds all its strips, or a JPEG ends in its end marker. Either saves decoding it."""
    size = image.fp.seek(0, os.SEEK_END)
    if image.format == "TIFF":
        strips = [image.tag_v2.get(tag, ()) for tag in (ExifTags.Base.StripOffsets, ExifTags.Base.StripByteCounts)]
        return max(map(operator.add, *strips), default=math.inf) <= size
    image.fp.seek(size - 2)
    return image.format == "JPEG" and image.fp.read() == b"\xff\xd9"


def _inspect(path: ImageSource, quick: bool) -> ImageFile:
    with _opened(path) as image:
        size = image.size  # Pillow turns a TIFF upright by itself
        exif = Image.Image.getexif(image)  # PNG's own method would decode the whole image
        if image.format != "TIFF" and exif.get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
            size = size[::-1]
        if image.format == "PNG":
            image.verify()
        elif not (quick and _has_its_end(image)):
            image.draft(None, (1, 1))
            image.load()
    return ImageFile(size, file_fingerprint(path))


def _attempt(function: Callable[[ImageSource], Mapped], path: ImageSource) -> Mapped | CorejaxError:
    try:
        return function(path)
    except CorejaxError as error:
        return error


def map_images(function: Callable[[Item], Mapped], items: Iterable[Item], largest_pixels: int) -> Iterator[Mapped]:
    """`map` in order, on as many threads as there are cores and memory for images of this size."""
    threads = max(1, min(os.cpu_count() or 1, 16, _DECODED_BYTES // (8 * largest_pixels + 1)))
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Mapped]] = deque()
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)


def inspect_images(paths: Sequence[ImageSource], quick: bool = False) -> dict[ImageSource, ImageFile | CorejaxError]:
    """Each image's size and fingerprint, or what is wrong with it. One past the size limit is never decoded.

    `quick` is for images that are about to be decoded anyway. It finds a file cut short, but not all damage within.
    """
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        pixels = {path: _attempt(_pixels, path) for path in dict.fromkeys(paths)}
    found: dict[ImageSource, ImageFile | CorejaxError] = {
        p: n for p, n in pixels.items() if isinstance(n, CorejaxError)
    }
    readable = {path: count for path, count in pixels.items() if isinstance(count, int)}
    inspect = functools.partial(_inspect, quick=quick)
    with progress("check", len(readable), "images") as advance:
        results = map_images(lambda path: _attempt(inspect, path), readable, max(readable.values(), default=1))
        for path, result in zip(readable, results, strict=True):
            found[path] = result
            advance(1)
    return found


def load_image(path: ImageSource) -> Image.Image:
    """Decode an image and apply its EXIF orientation."""
    with _opened(path) as image:
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        _to_srgb(image.crop((0, 0, 1, 1)))  # a bad colour profile fails here, where it can be named
        return image


def _to_srgb(image: Image.Image) -> Image.Image:
    """RGB, or RGBA if the image has any transparency."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    if profile:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}.get(source.profile.xcolor_space.strip())
        if mode and (mode == "CMYK") == (image.mode == "CMYK"):
            image = (
                ImageCms.profileToProfile(image.convert(mode), source, ImageCms.createProfile("sRGB"), outputMode="RGB")
                or image
            )
    image = image if image.mode == "RGB" else image.convert("RGB")
    if alpha:
        image.putalpha(alpha)
    return image


def resample(image: Image.Image, box: Box, size: tuple[int, int]) -> np.ndarray:
    """The box at `size` (width, height), as uint8 sRGB [height, width, 3].

    An image with transparency gets a fourth channel, its opacity, and is black where that is zero.
    """
    left, top, right, bottom = (round(edge, 6) for edge in box)
    width, height = size
    step = (bottom - top) / height
    band = max(_FEWEST_BAND_ROWS, int(_BAND_PIXELS / max((right - left) * step, width)))
    reach = 0 if step == 1 and top % 1 == 0 else step + 1  # with no rows to mix, Pillow only copies
    x0, x1 = math.floor(left), math.ceil(right)
    out = np.empty((height, width, 4 if image.has_transparency_data and image.mode[0] != "I" else 3), np.uint8)
    for first in range(0, height, band):
        last = min(first + band, height)
        start, stop = top + first * step, min(top + last * step, bottom)
        y0, y1 = math.floor(max(start - reach, top)), math.ceil(min(stop + reach, bottom))
        piece = _to_srgb(image.crop((x0, y0, x1, y1)))
        piece = piece.convert("RGBa") if piece.mode == "RGBA" else piece
        inside = (left - x0, start - y0, right - x0, stop - y0)
        out[first:last] = np.asarray(piece.resize((width, last - first), Image.Resampling.BILINEAR, inside))
    return out


def as_rgb(image: Image.Image) -> Image.Image:
    """The whole image in sRGB, black where it is transparent."""
    if image.mode == "RGB" and not (image.has_transparency_data or image.info.get("icc_profile")):
        return image
    return Image.fromarray(resample(image, (0, 0, *image.size), image.size)[..., :3])


def has_picture(patches: np.ndarray) -> np.ndarray:
    """Which of the patches [N, H, W, 3 or 4] are mostly opaque and more than one flat value."""
    channels = patches.shape[-1]
    values = patches.reshape(len(patches), -1)
    varied = (values[:, :channels] != values[:, -channels:]).any(
        1
    )  # first against last pixel, which settles nearly all
    doubtful = values[~varied]
    varied[~varied] = (doubtful[:, channels:] != doubtful[:, :-channels]).any(1)
    return varied & (patches[..., 3].mean((1, 2)) >= 128) if channels == 4 else varied
