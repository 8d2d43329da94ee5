"""Located images, such as a seafloor survey: a table of images and coordinates. Each image is one patch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from corejax.data.store import Cut
from corejax.io.files import fingerprint
from corejax.io.images import ImageFile, has_picture, inspect_images, load_image, map_images, resample
from corejax.io.tables import Table
from corejax.settings import IngestSettings


@dataclass(frozen=True)
class LocatedImage:
    """One checked row of the table."""

    name: str
    position: dict[str, float]  # x_m and y_m, or latitude and longitude; and then z_m
    image: Path
    file: ImageFile

    @property
    def identities(self) -> list[str]:
        """Fingerprints of its pixels and of its name. A row that shares one is an edit of this image's row."""
        return [self.file.fingerprint, fingerprint(self.name)]

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.name, list(self.position.values()), self.file.fingerprint)


def is_survey(table: Table) -> bool:
    """Whether a table lists located images, not core sections."""
    return (table.has("east", "north") or table.has("latitude", "longitude")) and not table.has("top", "bottom")


def read_located_images(table: Table) -> list[LocatedImage]:
    """Check every row and image, and refuse all the bad ones at once."""
    names = (
        {"east": "x_m", "north": "y_m"}
        if table.has("east", "north")
        else {name: name for name in ("latitude", "longitude")}
    )
    rows, faults = table.parse(["image", *names, *filter(table.has, ["down"])])
    paths = [table.image_path(cell) for cell in rows.image]
    files = inspect_images(paths)
    images = []
    for row, path, repeated in zip(rows.itertuples(), paths, rows.image.duplicated(), strict=True):
        if repeated:
            faults.append((row.Index, f"{row.image} is listed twice; delete one row"))
        elif "latitude" in names and not (abs(row.latitude) <= 90 and -180 <= row.longitude <= 360):
            faults.append((row.Index, f"{row.latitude:g}, {row.longitude:g} is no place in degrees; correct it"))
        elif isinstance(file := files[path], ImageFile):
            position = {ours: getattr(row, name) for name, ours in names.items()} | {"z_m": getattr(row, "down", 0.0)}
            images.append(LocatedImage(row.image, position, path, file))
        else:
            faults.append((row.Index, f"{file}"))
    table.refuse(faults)
    return images


def cut_located_images(images: Sequence[LocatedImage], settings: IngestSettings) -> Iterator[Cut]:
    """The central square of each image."""

    def cut(located: LocatedImage) -> Cut:
        assert settings.patch_px
        (width, height), side = located.file.size, min(located.file.size)
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
        patches = resample(load_image(located.image), box, (settings.patch_px, settings.patch_px))[None]
        patches = patches[has_picture(patches), ..., :3]
        source: dict[str, object] = {
            "fingerprint": located.fingerprint,
            "places": located.identities,
            "image": located.name,
        }
        source |= located.position
        return Cut(source, np.zeros((len(patches), 2), np.int32), np.ascontiguousarray(patches))

    return map_images(cut, images, max(math.prod(image.file.size) for image in images))
