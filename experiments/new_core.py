"""Accuracy and confidence of `corejax predict` on a new well, and on scans that are dimmer, warmer or softer.

    python -m experiments.new_core [--sections S --labels L]

With several holes, each is predicted by a run on the others, pretraining included. A run's own core is then predicted
again with its images altered. Every labelled patch is scored, even if its class is new to the run.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

import corejax
from corejax.classifier import macro_f1
from corejax.core import match_labels
from corejax.io import load_image, write_table
from experiments import core_study
from experiments.core_study import Study
from experiments.results import write_markdown

Alter = Callable[[Image.Image], Image.Image]


def _with_gain(*gain: float) -> Alter:
    return lambda image: image.point([min(round(level * g), 255) for g in gain for level in range(256)])


ALTERATIONS: dict[str, Alter] = {
    "unchanged": lambda image: image,
    "20 % dimmer": _with_gain(0.8, 0.8, 0.8),
    "40 % dimmer": _with_gain(0.6, 0.6, 0.6),
    "warmer": _with_gain(1.12, 1, 0.82),
    "blurred by 1.5 px": lambda image: image.filter(ImageFilter.GaussianBlur(1.5)),
    "at a quarter of the resolution": lambda image: image.reduce(4).resize(image.size, Image.Resampling.BILINEAR),
}


def _table(rows: pd.DataFrame, folder: Path, alter: Alter = ALTERATIONS["unchanged"]) -> Path:
    """A SECTIONS table of these rows, with altered copies of their images."""
    folder.mkdir(parents=True, exist_ok=True)
    names = {path: f"{i}.png" for i, path in enumerate(rows.image.unique())}
    for path, name in names.items():
        alter(load_image(path).convert("RGB")).save(folder / name, compress_level=1)
    write_table(folder / "sections.csv", rows.assign(image=rows.image.map(names)))
    return folder / "sections.csv"


def _scores(study: Study, run: Path, sections: Path) -> dict[str, float]:
    out = sections.parent / "predicted"
    corejax.predict(run, sections, out)
    truth = match_labels(study.label_rows, corejax.load_store(out).layout, least_classes=1)
    found = pd.read_csv(out / "predictions.csv", dtype={"label": str}).iloc[truth.patch_ids]
    predicted = pd.Index(truth.classes).get_indexer(found.label)
    return {
        "Accuracy": np.mean(predicted == truth.class_ids),
        "Macro F1": macro_f1(truth.class_ids, predicted),
        "Mean confidence": found.confidence.mean(),
    }


def experiment(study: Study) -> None:
    """Write new_core.csv and .md."""
    rows = pd.read_csv(study.sections, dtype=str)
    rows["image"] = [study.sections.parent / name for name in rows.image]
    results, holes = {}, list(rows.hole.unique())
    for number, hole in enumerate(holes if len(holes) > 1 else [None]):
        folder, seen = study.out / f"without-{number}", rows[rows.hole != hole]
        labels = study.generated.labels if study.generated else folder / "labels.csv"
        if not study.generated:
            write_table(labels, study.label_rows[study.label_rows.hole != hole])
        corejax.run(_table(seen, folder), labels, folder / "run", **study.store.settings.values())
        if hole:
            results[f"{hole}, as a new well"] = _scores(
                study, folder / "run", _table(rows[rows.hole == hole], folder / "new")
            )
        for i, (name, alter) in enumerate(ALTERATIONS.items() if number == 0 else ()):
            results[f"Its own core, {name}"] = _scores(
                study, folder / "run", _table(seen, folder / f"altered-{i}", alter)
            )
    table = pd.DataFrame(results).T.sort_index(key=lambda names: names.str.startswith("Its own"), kind="stable")
    table.round(4).to_csv(study.out / "new_core.csv")
    write_markdown(
        study.out / "new_core.md", {"**`corejax predict`, on every labelled patch.**": table.map("{:.2f}".format)}
    )


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__, of_the_paper=False)
    options.set_defaults(length_m=6, out=Path("runs/new-core"))
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
