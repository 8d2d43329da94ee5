"""Pictures made of patches, as data URIs."""

import base64
import io

import numpy as np
from PIL import Image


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
    image.resize(size, Image.Resampling.BOX).save(content, "JPEG", quality=85)
    return content.getvalue()


def mosaic(patches: np.ndarray, cells: np.ndarray, shape: tuple[int, int], background: int = 255) -> np.ndarray:
    """Patches [N, px, px, C] at their cells [N, 2] of a grid of `shape` (rows, columns), as one image."""
    px = patches.shape[1]
    canvas = np.full((shape[0], px, shape[1], px, patches.shape[-1]), background, np.uint8)
    canvas[cells[:, 0], :, cells[:, 1]] = patches
    return canvas.reshape(shape[0] * px, shape[1] * px, -1)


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
