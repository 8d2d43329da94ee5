"""A generated 360° hole with the 12 classes of Grant et al. 2024 and known truth.

It proves the plumbing, not the geology: the rocks are thresholded noise.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from corejax import hosts
from corejax.errors import CorejaxError
from corejax.io.files import PathLike, replacing
from corejax.io.images import map_images
from corejax.io.tables import write_table
from corejax.progress import progress

GABBROS = ["gabbro", "olivine-bearing gabbro", "olivine gabbro", "mela-olivine gabbro"]
LINEAR = ["fracture", "vein A", "vein B"]
NOISE = ["crayon", "tape", "foam", "empty space"]
CLASSES = [*GABBROS, "alteration zone", *LINEAR, *NOISE]
LOG_GROUPS = {"altered": ["alteration zone"], "fresh": GABBROS, "linear": LINEAR, "not rock": NOISE}

_HOLE, _CIRCUMFERENCE_MM, _CELL_MM = "generated-1", 200, 10
_DARK_SHARE = np.array([0.0, 0.05, 0.25, 0.62])  # of each gabbro
_THIN_SHARE = 0.14  # a thin feature names a cell that it covers this much of
_COLOURS = {
    "alteration zone": (128, 160, 128), "fracture": (28, 24, 22), "vein A": (236, 236, 226), "vein B": (150, 178, 84),
    "crayon": (200, 48, 44), "tape": (214, 190, 120), "foam": (120, 170, 214), "empty space": (16, 16, 20),
}  # fmt: skip


@dataclass(frozen=True)
class GeneratedHole:
    """The tables of a generated hole."""

    sections: Path
    labels: Path  # some points of each class
    truth: Path  # a point in every square centimetre
    expert: Path  # the true percentages of altered and fresh rock, in half-metre intervals
    classes: list[str]  # those that occur in it


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], grain_px: float) -> np.ndarray:
    """A smooth field with about unit variance, which wraps from side to side."""
    coarse = rng.standard_normal([max(2, round(size / max(grain_px, 1))) for size in shape], np.float32)
    wrapped, box = np.pad(coarse, ((0, 0), (2, 2)), "wrap"), (2, 0, coarse.shape[1] + 2, len(coarse))
    field = np.asarray(Image.fromarray(wrapped).resize(shape[::-1], Image.Resampling.BICUBIC, box))
    return field / field.std()


def _rock(rng: np.random.Generator, layers: np.ndarray, px_per_mm: float) -> np.ndarray:
    """Plagioclase and pyroxene, with each layer's share of dark olivine."""
    pyroxene, olivine = (smooth_noise(rng, layers.shape, grain_mm * px_per_mm) for grain_mm in (2.0, 1.3))
    thresholds = np.quantile(olivine[::3, ::3], 1 - _DARK_SHARE) + (_DARK_SHARE == 0)
    minerals = np.where(olivine > thresholds[layers], 2, pyroxene > 0.2)
    return np.array([(178, 178, 172), (126, 128, 120), (52, 56, 50)], np.float32)[minerals]


def _section(
    seed: int, index: int, length_mm: int, px_per_mm: float, beds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One section's pixels, and the class of each of its square centimetres."""
    rng = np.random.default_rng([seed, 1, index])
    shape = round(length_mm * px_per_mm), round(_CIRCUMFERENCE_MM * px_per_mm)
    down, across = (np.arange(shape[0])[:, None] + 0.5) / px_per_mm, (np.arange(shape[1]) + 0.5) / px_per_mm
    angle = 2 * np.pi * across / _CIRCUMFERENCE_MM
    classes = beds[(index * 1000 + down + 15 * (1 + np.sin(angle))).astype(int)]
    pixels, texture = _rock(rng, classes, px_per_mm), smooth_noise(rng, shape, 0.8 * px_per_mm)

    def paint(name: str, mask: np.ndarray, opacity: float | np.ndarray, roughness: float) -> None:
        colour = np.array(_COLOURS[name]) + roughness * texture[mask][:, None]
        pixels[mask] += opacity * (colour - pixels[mask])
        classes[mask] = CLASSES.index(name)

    def plane(thickness_mm: float) -> np.ndarray:  # a dipping plane unrolls to a sine wave
        rise_mm, phase = rng.uniform(5, 45), rng.uniform(0, 2 * np.pi)
        slope = rise_mm * np.cos(angle + phase) * 2 * np.pi / _CIRCUMFERENCE_MM
        return np.abs(down - rng.uniform(0, length_mm) - rise_mm * np.sin(angle + phase)) < thickness_mm / 2 * np.hypot(
            1, slope
        )

    altered = smooth_noise(rng, shape, 70 * px_per_mm) + 0.15 * texture > 1.1 + 0.9 * math.sin(index * 0.9 + seed)
    paint("alteration zone", altered, rng.uniform(0.35, 0.6), 8)
    for name in LINEAR:
        for _ in range(rng.integers(1, 3)):
            paint(name, plane(rng.uniform(1.8, 3.5)), 0.85, 8)
    for _ in range(2):
        ring = np.hypot(down - rng.uniform(0, length_mm), across - rng.uniform(30, 170)) - rng.uniform(12, 25)
        paint("crayon", np.abs(ring) < 1.4, 0.7, 25)
    for name, opacity, roughness, (shortest, longest) in [
        ("tape", 0.75, 2, (15, 25)),
        ("foam", 1, 14, (20, 50)),
        ("empty space", 1, 3, (20, 50)),
    ]:
        if (index + CLASSES.index(name)) % 3:
            band = np.abs(down - rng.uniform(0, length_mm) + 2 * np.sin(angle)) < rng.uniform(shortest, longest) / 2
            paint(name, band, opacity, roughness)
    light = rng.uniform(0.92, 1.08) * (1 + 0.04 * smooth_noise(rng, shape, 120 * px_per_mm))
    pixels = pixels * light[..., None] + 4 * rng.standard_normal((*shape, 1), np.float32)

    rows, columns = length_mm // _CELL_MM, _CIRCUMFERENCE_MM // _CELL_MM
    cells = np.minimum(down // _CELL_MM, rows - 1).astype(int) * columns + np.minimum(
        across // _CELL_MM, columns - 1
    ).astype(int)
    counts = np.bincount((cells * len(CLASSES) + classes).ravel(), minlength=rows * columns * len(CLASSES))
    shares = counts.reshape(rows, columns, -1) / counts.reshape(rows, columns, -1).sum(-1, keepdims=True)
    thin = np.isin(CLASSES, [*LINEAR, "crayon"]) & (shares >= _THIN_SHARE)
    return pixels.clip(0, 255).astype(np.uint8), (shares + thin).argmax(-1)


def _beds(seed: int, length_mm: int) -> np.ndarray:
    """The gabbro at each millimetre. Every four beds hold each kind once."""
    rng = np.random.default_rng([seed, 0])
    cycles = [np.repeat(rng.permutation(4), rng.integers(120, 420, 4)) for _ in range(length_mm // 480 + 2)]
    return np.concatenate(cycles)


def _write_scans(out: Path, length_mm: int, px_per_mm: float, seed: int) -> np.ndarray:
    """Write the scans and sections.csv. Returns the class of each square centimetre, [rows, columns]."""
    beds, lengths_mm = _beds(seed, length_mm), [min(1000, length_mm - top) for top in range(0, length_mm, 1000)]

    def write(index: int) -> np.ndarray:
        pixels, classes = _section(seed, index, lengths_mm[index], px_per_mm, beds)
        with replacing(out / f"section-{index:04}.jpg") as file:
            Image.fromarray(pixels).save(file, "JPEG", quality=92)
        return classes

    grids = []
    with progress("generate", len(lengths_mm), "sections") as advance:
        for grid in map_images(write, range(len(lengths_mm)), round(2e6 * px_per_mm**2)):
            grids.append(grid)
            advance(1)
    write_table(out / "sections.csv", pd.DataFrame([
        {"hole": _HOLE, "image": f"section-{i:04}.jpg", "top_m": i, "bottom_m": i + mm / 1000, "geometry": "cylinder"}
        for i, mm in enumerate(lengths_mm)
    ]))  # fmt: skip
    return np.concatenate(grids)


def _write_truth(out: Path, grid: np.ndarray, labels_per_class: int, seed: int) -> list[str]:
    """Write truth.csv, labels.csv and expert.csv. Returns the classes that occur."""
    row, column = np.indices(grid.shape).reshape(2, -1)
    truth = pd.DataFrame({"hole": _HOLE, "depth_m": ((row + 0.5) / 100).round(3), "x_mm": (column + 0.5) * _CELL_MM})
    truth["label"] = pd.Categorical.from_codes(grid.ravel(), CLASSES)
    write_table(out / "truth.csv", truth)
    shuffled = truth.sample(frac=1, random_state=seed)
    write_table(out / "labels.csv", shuffled.groupby("label", observed=True).head(labels_per_class).sort_index())
    in_group = pd.DataFrame({group: truth.label.isin(LOG_GROUPS[group]) * 100 for group in ("altered", "fresh")})
    percent = in_group.groupby(row // 50).mean()
    percent = 100 * percent.div(percent.sum(axis=1), axis=0)  # of the rock, as an expert would log it
    top_m = percent.index / 2
    intervals = pd.DataFrame({"hole": _HOLE, "top_m": top_m, "bottom_m": np.minimum(top_m + 0.5, len(grid) / 100)})
    write_table(out / "expert.csv", intervals.join(percent.round(1)))
    return [CLASSES[i] for i in np.unique(grid)]


def generate_hole(
    out: PathLike, length_m: float = 10.0, px_per_mm: float = 3.2, labels_per_class: int = 100, seed: int = 0
) -> GeneratedHole:
    """Write a hole of 1 m scans, 200 mm round, with its tables, into the folder `out`."""
    if not (0.1 <= length_m <= 5000 and 0.4 <= px_per_mm <= 20):
        raise CorejaxError("a generated hole is 0.1 to 5,000 m long, at 0.4 to 20 px/mm; choose within these")
    folder, length_mm = Path(out), round(length_m * 100) * 10
    classes = hosts.on_first(
        lambda: _write_truth(folder, _write_scans(folder, length_mm, px_per_mm, seed), labels_per_class, seed)
    )
    sections, labels, truth, expert = (folder / f"{name}.csv" for name in ("sections", "labels", "truth", "expert"))
    return GeneratedHole(sections, labels, truth, expert, classes)
