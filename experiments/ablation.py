"""What each part of the default adds, and what was tried and left out.

    python -m experiments.ablation [--sections S --labels L] [--rows PATTERN ...]

Scores are of every labelled patch in every other block, so classes count at their true abundance. Labels are drawn
at random from the other blocks, or bunched: each class's labels lie together in one place.
"""

import argparse
import dataclasses
import fnmatch
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from corejax.classifier import PatchFeatures, fit_model, score
from corejax.core import LINEAR, group_f1
from corejax.data import Labels
from corejax.settings import ClassifySettings
from experiments import core_study, variants
from experiments.core_study import Study
from experiments.results import mean_and_sd, remembered, write_markdown


@dataclasses.dataclass(frozen=True)
class Row:
    """The default, with some parts changed."""

    pretrain: dict[str, Any] = dataclasses.field(default_factory=dict)
    embed: Callable[[Study, dict[str, Any]], np.ndarray] = variants.embeddings
    classify: dict[str, Any] = dataclasses.field(default_factory=dict)
    self_training: bool = False
    depth: bool = True  # whether the labels speak for the depths near them


DEPTH_ALONE = "No images: the nearest label"
ROWS = {
    "Default": Row(),
    DEPTH_ALONE: Row(),
    "The paper's recipe, for as many steps": Row(
        {"recipe": "paper", "input_px": 32, "batch_size": 128, "epochs": None}, classify={"recipe": "paper"}
    ),
    "Classifier: without depth": Row(depth=False),
    "Classifier: without context or depth": Row(classify={"context": False}),
    "Classifier: without the abundance correction": Row(classify={"abundance": False}),
    "Classifier: the plain SVM": Row(classify={"recipe": "paper", "svm_gamma": 0.5}),
    "Classifier: with self-training": Row(self_training=True),
    "Features: last stage only": Row(embed=variants.last_stage),
    "Features: with the last stage": Row(embed=variants.every_stage),
    "Features: mean over four flips": Row(embed=variants.over_flips),
    "Features: centred in each hole": Row(embed=functools.partial(variants.centred, by="hole")),
    "Features: centred in each section": Row(embed=functools.partial(variants.centred, by="section")),
    "Features: with DINOv2": Row({"join_dinov2": True}),
    "Frozen: ImageNet ResNet-18": Row({"steps": 0, "join_dinov2": False}),
    "Features: without DINOv2": Row({"join_dinov2": False}),
    "Pretraining: SimCLR, which knows no place": Row({"method": "simclr"}),
    "Pretraining: shuffled positions": Row({"shuffle_positions": True}),
    "Frozen: DINOv2-small": Row({"arch": "dinov2"}),
    "Pretraining: in float32": Row(embed=variants.in_float32),
    "Pretraining: 1 epoch": Row({"epochs": 1}),
    "Pretraining: 10 epochs": Row({"epochs": 10}),
    "Pretraining: every layer, for 10 epochs": Row({"frozen_stages": 0}),
    "Pretraining: SimCLR's augmentation": Row({"augmentation": "simclr"}),
    "Pretraining: temperature 0.1": Row({"temperature": 0.1}),
    "Pretraining: radius 3": Row({"radius": 3}),
    "Pretraining: every layer, with three positives an anchor": Row(
        {"frozen_stages": 0}, embed=variants.several_positives
    ),
}


def _features(study: Study, row: Row) -> PatchFeatures:
    steps = {"steps": variants.default_steps(study)} if row.pretrain.get("recipe") == "paper" else {}
    return study.features_of(row.embed(study, row.pretrain | steps))


def _predict(study: Study, row: Row, features: PatchFeatures, known: Labels, clear: np.ndarray) -> np.ndarray:
    settings = ClassifySettings(**row.classify)
    model = fit_model(features, known, settings)
    if row.self_training:
        model = fit_model(features, variants.with_pseudo_labels(known, clear, *model.predict(features)), settings)
    return (model if row.depth else model.for_new_core()).predict(features)[0]


def _results(study: Study, name: str, _: Path) -> list[dict[str, Any]]:
    args, block_coordinates_m, results = study.args, study.store.layout.block_coordinates_m, []
    features = None if name == DEPTH_ALONE else _features(study, ROWS[name])
    for draw in range(args.first_draw, args.first_draw + args.draws):
        clear, scored = study.split(draw)
        for per_class, bunched in [*((count, False) for count in args.per_class), (max(args.per_class), True)]:
            known = study.some_labels(clear, per_class, draw, bunched)
            if features:
                predicted = _predict(study, ROWS[name], features, known, clear)[scored.patch_ids]
            else:
                predicted = known.class_ids[
                    KDTree(block_coordinates_m[known.patch_ids]).query(block_coordinates_m[scored.patch_ids])[1]
                ]
            result = {"row": name, "draw": draw, "labels": f"{per_class} {'bunched' if bunched else 'a class'}"}
            metrics = score(scored.class_ids, predicted, study.blocks.ids[scored.patch_ids], scored.classes)
            if study.generated:
                linear = np.isin(scored.classes, LINEAR)
                result |= group_f1(metrics, {"linear": LINEAR}) | {
                    "excess": float(linear[predicted].sum() / linear[scored.class_ids].sum())
                }
            results.append(result | {"macro_f1": metrics["macro_f1"]})
    return results


def experiment(study: Study) -> None:
    """Write ablation.csv and .md."""
    args = study.args
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in args.rows)]
    key = [study.key, args.first_draw, args.draws, args.per_class]
    results = pd.DataFrame(
        [r for name in names for r in remembered(study.out, [*key, name], functools.partial(_results, study, name))]
    )
    results.round(4).to_csv(study.out / "ablation.csv", index=False)
    table = results.groupby(["row", "labels"]).macro_f1.agg(mean_and_sd).unstack().add_prefix("Macro F1, ")
    most = results[results.labels == f"{max(args.per_class)} a class"].groupby("row")
    if study.generated:
        table["F1 of veins and fractures"], table["Their logged over true share"] = (
            most.linear.agg(mean_and_sd),
            most.excess.agg(mean_and_sd),
        )
    write_markdown(
        study.out / "ablation.md",
        {f"**Mean ± SD over {args.draws} draws of blocks and labels.**": table.loc[names].rename_axis(None)},
    )


def parser() -> argparse.ArgumentParser:
    """The experiment's options."""
    options = core_study.parser(__doc__, of_the_paper=False)
    options.add_argument("--rows", nargs="+", default=["*"], metavar="PATTERN", help="such as 'Classifier*'")
    options.add_argument("--per-class", type=int, nargs="+", default=[10, 30])
    options.add_argument(
        "--first-draw", type=int, default=0, help="tune on draws from 100 up, and publish those from 0"
    )
    options.set_defaults(draws=12, out=Path("runs/default"))
    return options


if __name__ == "__main__":
    core_study.main(experiment, parser())
