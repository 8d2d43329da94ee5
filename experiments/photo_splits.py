"""The thin-section paper's split of photographs, which takes no notice of slides."""

from pathlib import Path

import numpy as np
import pandas as pd

import corejax
from corejax.io import file_fingerprint, write_table

SPLITS = {"slides": "Whole slides", "photographs": "20 photographs a class"}
_TESTED_PER_CLASS = 20  # Pires de Lima & Duarte 2021, section 2.1


def split_by_photograph(images: str, seed: int, out: Path) -> Path:
    """Write a table in which each photograph is its own group, and a random 20 of each class are the test set.

    A class with few photographs gives a fifth. A file that has a copy is never tested.
    """
    photos = corejax.petro.find_photos(images)
    rows = pd.DataFrame(
        {
            "image": [str(Path(source).resolve()) for source in photos.sources],
            "label": np.array(photos.classes)[photos.class_ids],
            "group": [file_fingerprint(source) for source in photos.sources],
        }
    )
    shuffled = rows.drop_duplicates("group", keep=False).sample(frac=1, random_state=seed).groupby("label")
    most = shuffled.label.transform(lambda same: _TESTED_PER_CLASS if len(same) > 60 else len(same) // 5)
    tested = most.index[shuffled.cumcount() < most]
    write_table(out, rows.assign(split=np.where(rows.index.isin(tested), "test", "train")))
    return out


def images_for(split: str, images: str, seed: int, folder: Path) -> str | Path:
    """What to give `corejax petro train` for one of the `SPLITS`."""
    return images if split == "slides" else split_by_photograph(images, seed, folder / f"split-{seed}.csv")
