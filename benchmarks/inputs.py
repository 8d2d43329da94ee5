"""The inputs that both sides are given. All are generated, and files are written once for a whole run."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd
from PIL import Image

import corejax
from benchmarks.rows import CLASSES, FRAME, INGESTED_M
from corejax.data.store import Store

SCRATCH = "COREJAX_BENCHMARK_SCRATCH"  # the environment variable that names the run's folder


def scratch(name: str) -> Path:
    """A place in the run's folder."""
    return Path(os.environ[SCRATCH], name)


def _made(name: str, write: Callable[..., Any], *arguments: Any) -> Path:
    """A folder, written by another process so that it does not count towards this one's memory."""
    with filelock.FileLock(scratch(f"{name}.lock")):  # several sides may start together
        if not (folder := scratch(name)).exists():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(write, folder, *arguments).result()
    return folder


def _write_store(folder: Path, px: int, length_m: float) -> None:
    corejax.ingest(corejax.generate_hole(folder, length_m, min(px / 10, 10)).sections, folder / "run", patch_px=px)


def store(px: int, length_m: float = 2) -> Store:
    """A hole with 2,000 patches a metre, memory-mapped."""
    return Store.open(_made(f"store-{px}-{length_m}", _write_store, px, length_m) / "run" / "store")


def _write_scans(folder: Path, suffix: str) -> None:
    sections = pd.read_csv(corejax.generate_hole(folder, INGESTED_M, 10).sections)
    names = sections.image.str.replace("jpg", suffix)
    for jpeg, name in zip(sections.image, names, strict=True):
        if jpeg != name:
            Image.open(folder / jpeg).save(folder / name, compression="tiff_lzw")
    sections.assign(image=names).to_csv(folder / "sections.csv", index=False)


def scans(suffix: str) -> tuple[Path, list[Path]]:
    """A SECTIONS table of 2,000 x 10,000 px scans in this format (TIFF with LZW), and their files."""
    folder = _made(f"scans-{suffix}", _write_scans, suffix)
    return folder / "sections.csv", sorted(folder.glob(f"*.{suffix}"))


def _write_photos(folder: Path, count: int) -> None:
    corejax.generate_hole(folder, 1, 10)
    scan, (width, height) = Image.open(next(folder.glob("*.jpg"))), FRAME
    for i in range(count):
        top = 8640 * i // count
        scan.crop((0, top, 2 * width, top + 2 * height)).save(folder / f"photo-{i}.jpg", quality=92)


def photos(count: int) -> list[Path]:
    """JPEG files of twice the frame's size."""
    return sorted(_made(f"photos-{count}", _write_photos, count).glob("photo-*"))


def images(count: int, px: int) -> np.ndarray:
    """uint8 [count, px, px, 3]."""
    return np.random.default_rng(0).integers(0, 256, (count, px, px, 3), np.uint8)


def labels(count: int) -> np.ndarray:
    """int32 [count]."""
    return np.arange(count, dtype=np.int32) % CLASSES


def normal(*shape: int) -> np.ndarray:
    """float32."""
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def positions(pairs: int) -> np.ndarray:
    """float32 [2 * pairs, 4]: anchors scattered down a hole, each followed by a neighbour."""
    anchors = np.random.default_rng(0).uniform(0, [6, 6, 40_000, 0], (pairs, 4))
    return np.stack([anchors, anchors + [0, 0, 1, 0]], 1).reshape(-1, 4).astype(np.float32)


def features(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """4,000 labelled points of 128 values, their six overlapping classes, and `count` more to classify."""
    classes = np.arange(4000 + count) % 6
    points = (normal(len(classes), 128) + 0.2 * normal(6, 128)[classes]) / np.float32(128**0.5)
    return points[:4000], classes[:4000], points[4000:]
