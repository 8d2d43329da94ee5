"""Small inputs, and helpers that several test modules use."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import corejax

TINY = {"init": "random", "steps": 6, "batch_size": 8, "input_px": 16}
ROOT = Path(__file__).parents[1]


def flags(options):
    return [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def smooth(height, width):
    """Red rises across and green rises down."""
    across, down = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return np.stack([across, down, np.full_like(down, 90)], -1).round().astype(np.uint8)


def sections_table(folder, *rows):
    """Rows are dicts. An `image` that is an array is saved as a PNG."""
    folder.mkdir(exist_ok=True)
    written = []
    for i, row in enumerate(rows):
        row = {"hole": "A", "image": noise(200, 60, i), "top_m": 0, "bottom_m": 0.2} | row
        if isinstance(row["image"], np.ndarray):
            Image.fromarray(row["image"]).save(folder / f"{i}.png")
            row["image"] = f"{i}.png"
        written.append(row)
    pd.DataFrame(written).to_csv(folder / "sections.csv", index=False)
    return folder / "sections.csv"


def ingested(folder, *rows, **options):
    return corejax.ingest(sections_table(folder, *rows), folder / "run", **options)


def snapshot(folder):
    """Every file's bytes."""
    return {
        str(p.relative_to(folder)): p.read_bytes()
        for p in folder.rglob("*")
        if p.is_file() and not p.name.endswith(".lock")
    }


def python(*arguments, devices=1, **options):
    """Run Python in the repository, with this many CPU devices."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **{"cwd": ROOT} | options)


def overlaps(found, truth):
    """The intersection over union of each row's crop box with that of the same row in another table."""
    a, b = (table.filter(regex="crop_(left|top|right|bottom)").to_numpy(float) for table in (found, truth))
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(1)
    return shared / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - shared)
