"""The inputs that both sides are given."""

import tempfile
from pathlib import Path

import numpy as np

import corejax
from corejax.data.store import Store

_scratch = tempfile.TemporaryDirectory()  # lasts as long as the process that times one side


def store(px: int) -> Store:
    """A generated hole of 4,000 patches, memory-mapped."""
    hole = corejax.generate_hole(Path(_scratch.name, "hole"), 2, min(px / 10, 10))
    return corejax.ingest(hole.sections, Path(_scratch.name, "run"), patch_px=px)


def images(batch: int, px: int) -> np.ndarray:
    """uint8 [batch, px, px, 3]."""
    return np.random.default_rng(0).integers(0, 256, (batch, px, px, 3), np.uint8)


def projections(pairs: int, width: int) -> np.ndarray:
    """float32 [2, pairs, width]."""
    return np.random.default_rng(0).standard_normal((2, pairs, width), np.float32)
